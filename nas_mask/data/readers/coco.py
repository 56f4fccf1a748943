"""COCO: one JSON file per split."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from nas_mask.base.files import read_json
from nas_mask.data.dataset import COUNTED, CROWD, Dataset
from nas_mask.data.readers.listing import (
    HEAD_BYTES,
    Box,
    Corners,
    Entry,
    Listing,
    Reader,
    class_name,
    listing_of,
)
from nas_mask.data.readers.manifests import Record, named_split, read_manifests
from nas_mask.data.readers.outlines import around, turned
from nas_mask.data.readers.tree import Tree, folder_of, stem

_OTHER_TASKS = re.compile("^(?:captions|panoptic|stuff|image_info|labels)(?![a-z])|keypoints")
_ALWAYS_OTHER = re.compile("captions|person_keypoints|panoptic|stuff|image_info")
_KEY = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')

Ids = dict[str, int | str]


def coco_ids(dataset: Dataset, images: np.ndarray) -> tuple[list[int | str], Ids] | None:
    """The label files' own id of each image, and of each class name. None unless it is COCO."""
    written = [json.loads(text) for text in dataset.coco_ids[images] if text]
    if len(written) < len(images):
        return None
    tables = [dataset.coco_categories[table] for table in sorted({table for _, table in written})]
    return [image for image, _ in written], {n: i for table in tables for n, i in table.items()}


def _claims(head: bytes) -> bool:
    # An empty one is a failed export, and must not pass for a missing split.
    if not head:
        return True
    keys = set(_KEY.findall(head))
    # Label Studio's notes.json holds categories alone.
    is_notes = keys == {b"categories"} and len(head) < HEAD_BYTES // 2
    return bool(keys) and not is_notes and not head.startswith(b"[")


def _read(tree: Tree, paths: list[str]) -> Listing:
    categories: dict[str, Ids] = {}

    def parse(tree: Tree, path: str) -> Iterator[Record]:
        content = read_json(tree.witness(path))
        categories[path] = {class_name(kind["name"]): kind["id"] for kind in content["categories"]}
        return _records(tree, path, content)

    first = _for_detection(tree, paths)
    keypoints = [path for path in paths if "keypoints" in stem(path) and path not in first]
    splits = read_manifests(tree, first, COCO.title, parse, split_by_folders=False)
    splits = splits or read_manifests(tree, keypoints, COCO.title, parse, split_by_folders=False)
    listing = listing_of("coco", splits)
    listing.coco_categories = categories
    return listing


def _for_detection(tree: Tree, paths: list[str]) -> list[str]:
    """Files for other tasks label the same images, so these are left out where there are others."""
    plain = [path for path in paths if not _OTHER_TASKS.search(stem(path).lower())]
    covered = {(folder_of(path), named_split(tree, path)) for path in plain}
    rest = [
        path
        for path in paths
        if path not in plain
        and not _ALWAYS_OTHER.match(stem(path))
        and (folder_of(path), named_split(tree, path)) not in covered
    ]
    return plain + rest or [path for path in paths if "keypoints" not in stem(path)]


def _records(tree: Tree, path: str, content: dict[str, Any]) -> Iterator[Record]:
    names = {str(kind["id"]): class_name(kind["name"]) for kind in content["categories"]}
    records = content["images"]
    boxes: dict[str, list[Box]] = {str(record["id"]): [] for record in records}
    if len(boxes) != len(records):
        raise ValueError("two images share an id")
    reread, boxless = set(), []
    for annotation in content.get("annotations", []):
        image = str(annotation["image_id"])
        if (corners := _corners(annotation)) is None:
            boxless.append(image)
        elif (category := str(annotation["category_id"])) not in names:
            raise ValueError(f"a box has category {category}, which is not among the categories")
        elif image not in boxes:
            tree.report(path, "label without image", f"no image has the id {image}")
        else:
            attributes = annotation.get("attributes")  # CVAT keeps a box's rotation there
            degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
            if degrees or not annotation.get("bbox"):
                reread.add(image)
            standing = CROWD if int(annotation.get("iscrowd") or 0) else COUNTED
            boxes[image].append(Box(names[category], turned(corners, degrees), standing))
    for image in boxless if any(boxes.values()) else ():
        tree.report(path, "box dropped", f"an annotation of image {image} has no box")
    for record in records:
        image, size = str(record["id"]), None
        if record.get("width") is not None and record.get("height") is not None:
            size = float(record["width"] or 0), float(record["height"] or 0)
        name = record.get("file_name") or record.get("coco_url") or record["file_name"]
        yield Record(Entry(name, path, boxes[image], size, False, image in reread, record["id"]))


def _corners(annotation: dict[str, Any]) -> Corners | None:
    if box := annotation.get("bbox"):
        if len(box) != 4:
            raise ValueError(f"a bbox needs four numbers, not {box}")
        x, y, width, height = map(float, box)
        return x, y, x + width, y + height
    polygons = annotation.get("segmentation")
    if polygons and isinstance(polygons, list) and any(polygons):
        return around(pair for p in polygons for pair in zip(p[::2], p[1::2], strict=False))
    return None


COCO = Reader("COCO JSON", ".json", _claims, _read)
