"""Splits of a dataset without a descriptor: from lists, else from folder names."""

import os
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from nas_mask.data.readers.listing import split_named
from nas_mask.data.readers.paths import read_list
from nas_mask.data.readers.tree import Tree, folder_of, stem

DEFAULT_SUBSET = "default"  # CVAT's name for what was given no subset
_OTHER_VOC_TASKS = ("/imagesets/layout", "/imagesets/segmentation", "/imagesets/action")


def folder_split(tree: Tree, folder: str) -> str | None:
    return _split_of(tree.root, folder)


@lru_cache(maxsize=65536)
def _split_of(root: str, folder: str) -> str | None:
    parts = os.path.relpath(folder or "/", root).split("/")
    return next(filter(None, map(split_named, reversed(parts))), None)


def find_splits(tree: Tree, labelled: dict[str, str]) -> dict[str, list[str]]:
    """Images per split, from the folders that hold labelled images."""
    folders = {folder_of(image) for image in labelled}
    images = [image for image in tree.images() if folder_of(image) in folders]
    splits = _from_lists(tree, set(labelled.values())) or _from_folders(tree, images, folders)
    if not splits:
        return {"all": images}
    placed = {image for members in splits.values() for image in members}
    if default := [image for image in _default_subset(tree, images) if image not in placed]:
        tree.report(default[0], "default subset", f"its {len(default)} images are read as train")
        splits.setdefault("train", []).extend(default)
        placed.update(default)
        tree.reread.update(default)
    if left := [image for image in labelled if image not in placed]:
        tree.report(left[0], "in no split", f"this image and {len(left) - 1} more are not read")
    return splits


def _default_subset(tree: Tree, images: list[str]) -> list[str]:
    lists = tree.ending(f"/imagesets/main/{DEFAULT_SUBSET}.txt")
    listed = [image for path in lists for image in read_list(tree, path)]
    return listed or [i for i in images if f"/{DEFAULT_SUBSET}/" in f"/{tree.relative(i)}"]


def _from_lists(tree: Tree, label_files: Collection[str]) -> dict[str, list[str]]:
    per_folder: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for path in tree.ending(".txt"):
        if path in label_files or folder_of(path).lower().endswith(_OTHER_VOC_TASKS):
            continue
        name = stem(path).lower().lstrip("0123456789_")
        role = name if name == "trainval" else split_named(name)
        if role and name.isalpha() and (images := read_list(tree, path)):
            per_folder[folder_of(path)].setdefault(role, []).extend(images)
    splits: dict[str, list[str]] = defaultdict(list)
    for lists in per_folder.values():
        both, held_out = lists.pop("trainval", []), set(lists.get("val", []))
        lists.setdefault("train", [image for image in both if image not in held_out])
        for role, images in lists.items():
            splits[role] += images
    return {role: list(dict.fromkeys(images)) for role, images in splits.items() if images}


def _from_folders(tree: Tree, images: list[str], folders: set[str]) -> dict[str, list[str]]:
    roles = {folder: folder_split(tree, folder) for folder in folders}
    splits: dict[str, list[str]] = {}
    for image in images:
        if role := roles[folder_of(image)]:
            splits.setdefault(role, []).append(image)
    return splits
