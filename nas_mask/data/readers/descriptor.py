"""Files that declare a dataset: YOLO's `data.yaml` and Darknet's `.data`."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nas_mask.base.errors import UserError
from nas_mask.base.values import is_nothing
from nas_mask.base.yaml_files import read_yaml
from nas_mask.data.readers.listing import split_named
from nas_mask.data.readers.paths import find_file, locate, read_list, walk_with_labels
from nas_mask.data.readers.tree import Tree, is_image

DESCRIPTOR_SUFFIXES = (".yaml", ".yml", ".data")


@dataclass
class Descriptor:
    format: str = field(compare=False)
    classes: list[str] | None
    splits: dict[str, list[str]]  # none if it names only the classes
    keypoint_values: int | None = None  # after each box; None if it does not say


def find_descriptor(tree: Tree) -> Descriptor | None:
    """The descriptor nearest the root. Several may stand there if they say the same."""
    paths = [path for path in tree.ending(*DESCRIPTOR_SUFFIXES) if _declares_data(tree, path)]
    # A list of class names must not hide a full descriptor further down.
    paths = [path for path in paths if _split_lines(_settings(tree, path))] or paths
    top = [path for path in paths if path.count("/") == min(p.count("/") for p in paths)]
    descriptors = [read_descriptor(tree, path) for path in top]
    descriptors = [descriptor for descriptor in descriptors if descriptor.splits] or descriptors
    if any(descriptor != descriptors[0] for descriptor in descriptors):
        raise UserError(f"{tree.root}: these descriptors disagree; name one: {', '.join(top)}")
    return descriptors[0] if descriptors else None


def _declares_data(tree: Tree, path: str) -> bool:
    try:
        return bool({"train", "names"} & set(_settings(tree, path)))
    except UserError:
        # A broken descriptor must not be passed over, but another tool's file may be anything.
        start = tree.head(path).lower()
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
    base = str(settings.get("path", ""))
    for split, lines in _split_lines(settings).items():
        images = [os.path.join(base, line) for line in lines if is_image(line)]
        splits[split] = read_list(tree, path, images, split)
        for line in lines:
            splits[split] += [] if is_image(line) else _images(tree, path, base, line, split)
    had_splits = bool(splits)
    splits = {split: sorted(set(images)) for split, images in splits.items() if images}
    if not splits and (had_splits or "names" not in settings):
        raise UserError(f"{path}: names no images; give it a line such as 'train: images/train'")
    label_format = "darknet" if path.lower().endswith(".data") else "yolo"
    classes = _classes(tree, path, settings)
    return Descriptor(label_format, classes, splits, _keypoint_values(path, settings))


def _split_lines(settings: dict[str, Any]) -> dict[str, list[str]]:
    """Each split's folders, lists and images."""
    lines: dict[str, list[str]] = {}
    for key, value in settings.items():
        if key.isalpha() and (split := split_named(key)):
            lines.setdefault(split, []).extend(
                map(str, value if isinstance(value, list) else [value])
            )
    return lines


def _keypoint_values(source: str, settings: dict[str, Any]) -> int | None:
    if "kpt_shape" not in settings:
        return 0 if str(settings.get("task")).lower() in ("segment", "obb") else None
    shape = re.fullmatch(r"\D*(\d{1,6})\D+([23])\D*", str(settings["kpt_shape"]))
    if not shape:
        raise UserError(f"{source}: kpt_shape must be like [17, 3] or [17, 2]")
    return int(shape[1]) * int(shape[2])


def _images(tree: Tree, source: str, base: str, written: str, split: str) -> list[str]:
    place = locate(tree, os.path.join(base, written), source) or find_file(tree, written, source)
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
        place = locate(tree, names, source) or find_file(tree, names, source)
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
