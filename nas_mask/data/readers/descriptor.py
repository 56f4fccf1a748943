"""Files that declare a dataset: YOLO's `data.yaml` and Darknet's `.data`."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nas_mask.base.errors import UserError
from nas_mask.base.values import is_nothing
from nas_mask.base.yaml_files import read_yaml
from nas_mask.data.readers.listing import split_named
from nas_mask.data.readers.paths import locate, read_list, walk_with_labels
from nas_mask.data.readers.tree import Tree

DESCRIPTOR_SUFFIXES = (".yaml", ".yml", ".data")


@dataclass
class Descriptor:
    format: str = field(compare=False)
    classes: list[str] | None
    splits: dict[str, list[str]]


def find_descriptor(tree: Tree) -> Descriptor | None:
    """The descriptor nearest the root. Several may stand there if they say the same."""
    paths = [path for path in tree.ending(*DESCRIPTOR_SUFFIXES) if _declares_data(tree, path)]
    top = [path for path in paths if path.count("/") == min(p.count("/") for p in paths)]
    descriptors = [read_descriptor(tree, path) for path in top]
    if any(descriptor != descriptors[0] for descriptor in descriptors):
        raise UserError(f"{tree.root}: these descriptors disagree; name one: {', '.join(top)}")
    return descriptors[0] if descriptors else None


def _declares_data(tree: Tree, path: str) -> bool:
    try:
        return bool({"train", "names"} & set(_settings(tree, path)))
    except UserError:
        # A broken descriptor must not be passed over, but another tool's file may be anything.
        with open(path, "rb") as file:
            start = file.read(65536).replace(b"\0", b"").lower()
        if b"names" in start or b"train" in start:
            raise
        return False


def _settings(tree: Tree, path: str) -> dict[str, Any]:
    if path.lower().endswith(".data"):
        lines = [line for line in tree.lines(path) if not line.startswith("#")]
        given = {key: value.strip() for key, _, value in (line.partition("=") for line in lines)}
    else:
        given = read_yaml(Path(tree.witness(path)))
    return {key.strip().lower(): value for key, value in given.items() if not is_nothing(value)}


def read_descriptor(tree: Tree, path: str) -> Descriptor:
    settings = _settings(tree, path)
    splits: dict[str, list[str]] = {}
    for key, value in settings.items():
        if key.isalpha() and (split := split_named(key)):
            for written in value if isinstance(value, list) else [value]:
                images = _images(tree, path, str(settings.get("path", "")), str(written), split)
                splits.setdefault(split, []).extend(images)
    splits = {split: sorted(set(images)) for split, images in splits.items() if images}
    if not splits:
        raise UserError(f"{path}: names no images; give it a line such as 'train: images/train'")
    label_format = "darknet" if path.lower().endswith(".data") else "yolo"
    return Descriptor(label_format, _classes(tree, path, settings), splits)


def _images(tree: Tree, source: str, base: str, written: str, split: str) -> list[str]:
    place = locate(tree, os.path.join(base, written), source)
    if place is None:
        if split == "train":
            raise UserError(f"{source}: '{written}' is not in this folder or its parent")
        tree.report(source, "missing split", f"'{written}' is not on disk")
        return []
    if not os.path.isdir(place):
        return read_list(tree, place)
    walk_with_labels(tree, place)
    return [image for image in tree.images() if image.startswith(place + "/")]


def _classes(tree: Tree, source: str, settings: dict[str, Any]) -> list[str] | None:
    names = settings.get("names")
    if names is None:
        return None
    if isinstance(names, str):
        place = locate(tree, names, source)
        if place is None:
            raise UserError(f"{source}: names must be a list or a file, and '{names}' is neither")
        names = tree.lines(place)
    if isinstance(names, dict):
        if set(names) != {str(number) for number in range(len(names))}:
            raise UserError(f"{source}: names must be numbered from 0 without gaps")
        names = [names[str(number)] for number in range(len(names))]
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise UserError(f"{source}: each class name must be a piece of text")
    declared = str(settings.get("nc", settings.get("classes", len(names))))
    if declared.isdigit() and int(declared) != len(names):
        raise UserError(f"{source}: declares {declared} classes but names {len(names)}")
    return [name.strip() for name in names]
