"""COCO: one JSON file per split."""

import re
from collections import defaultdict
from typing import Any

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json
from nas_mask.data.dataset import COUNTED, CROWD
from nas_mask.data.readers.layout import folder_split
from nas_mask.data.readers.listing import Box, Entry, Listing, split_named
from nas_mask.data.readers.paths import listed_images
from nas_mask.data.readers.tree import Tree, folder_of, stem

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")
_COCO_KEY = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def coco_files(tree: Tree) -> list[str]:
    def looks_like_coco(path: str) -> bool:
        with open(tree.witness(path), "rb") as file:
            start = file.read(65536).replace(b"\0", b"")
        # An empty one is a failed export, and must not pass for a missing split.
        return bool(_COCO_KEY.search(start)) or not start.strip()

    paths = [path for path in tree.ending(".json") if not stem(path).startswith(_OTHER_TASKS)]
    return list(filter(looks_like_coco, paths))


def read_coco(tree: Tree, paths: list[str]) -> Listing:
    roles = {p: split_named(stem(p)) or folder_split(tree, folder_of(p)) for p in paths}
    if any(roles.values()):
        for path in [path for path, role in roles.items() if role is None]:
            tree.report(path, "in no split", "not read")
            del roles[path]
    splits: dict[str, list[Entry]] = defaultdict(list)
    sources: dict[tuple[str | None, str], str] = {}
    for path, role in roles.items():
        try:
            entries = _entries(tree, path, read_json(tree.witness(path)))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{path}: is not a COCO detection file: {cause}") from error
        if not any(entry.boxes for entry in entries):
            tree.report(path, "split without labels", "not read")
            continue
        for entry in entries:
            if (other := sources.setdefault((role, entry.image), path)) != path:
                raise UserError(f"{other} and {path} label the same images; name one of them")
        splits[role or "all"] += entries
    names = {box.name for entries in splits.values() for entry in entries for box in entry.boxes}
    return Listing("coco", sorted(names), dict(splits))


def _entries(tree: Tree, path: str, content: dict[str, Any]) -> list[Entry]:
    names = {str(kind["id"]): str(kind["name"]).strip() for kind in content["categories"]}
    records = content["images"]
    boxes: dict[str, list[Box]] = {str(record["id"]): [] for record in records}
    if len(boxes) != len(records):
        raise ValueError("two images share an id")
    for annotation in content.get("annotations", []):
        image, category = str(annotation["image_id"]), str(annotation["category_id"])
        if category not in names:
            raise ValueError(f"a box has category {category}, which is not among the categories")
        if image not in boxes:
            tree.report(path, "label without image", f"no image has the id {image}")
        elif not annotation["bbox"]:
            tree.report(path, "box dropped", f"an annotation of image {image} has no box")
        else:
            x, y, width, height = map(float, annotation["bbox"])
            standing = CROWD if int(annotation.get("iscrowd") or 0) else COUNTED
            boxes[image].append(Box(names[category], (x, y, x + width, y + height), standing))
    entries = []
    found = listed_images(tree, [record["file_name"].strip() for record in records], path)
    for record, place in zip(records, found, strict=True):
        if place is None:
            tree.report(path, "missing image", f"'{record['file_name']}' is not on disk")
            continue
        size = float(record.get("width") or 0), float(record.get("height") or 0)
        entries.append(Entry(place, path, boxes[str(record["id"])], size))
    return entries
