"""JSON files of detections on a dataset: ours, by names, and COCO's, by ids."""

import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.data.readers.coco import coco_ids
from nas_mask.deploy.evaluation import class_numbers, renumbered
from nas_mask.models.detections import Detections, as_records

_FORM = (
    "a list of {file_name, category, bbox, score}, or of COCO's "
    "{image_id, category_id, bbox, score}, with the box as x, y, width, height in pixels"
)


def split_records(dataset: Dataset, split: str, found: Sequence[Detections]) -> list[Any]:
    """In both forms at once, if the dataset has COCO's ids."""
    images = dataset.split(split)
    files = [dataset.files[image] for image in images]
    names = [Path(file).name for file in files]
    names = names if len(set(names)) == len(names) else files
    image_ids, category_ids = coco_ids(dataset, images) or ([], {})
    records = []
    for place, own in enumerate(found):
        for record in as_records(own, dataset.classes, file_name=names[place]):
            if image_ids and record["category"] in category_ids:
                record.update(
                    image_id=image_ids[place], category_id=category_ids[record["category"]]
                )
            records.append(record)
    return records


def read_detections(path: Path, dataset: Dataset, split: str) -> list[Detections]:
    """For each image of the split, with the dataset's class numbers."""
    content, images = read_json(path), dataset.split(split)
    try:
        records = _named(content) if isinstance(content, dict) else content
        if not isinstance(records, list) or not all(isinstance(own, dict) for own in records):
            raise ValueError("it is no list of detections")
        matcher = _Matcher(path, dataset, images, records)
        rows: list[Any]
        rows = [(matcher.image(own), matcher.category(own), *_numbers(own)) for own in records]
    except (KeyError, TypeError, ValueError) as error:
        cause = f"an entry lacks the key {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path}: {cause}; it must be {_FORM}") from error
    if strays := [own for own, row in zip(records, rows, strict=True) if row[0] is None]:
        example = strays[0].get("file_name", strays[0].get("image_id"))
        if len(strays) == len(records):
            raise UserError(f"{path}: names no image of the {split} split (its first is {example})")
        log.warning("%d detections are not in the %s split, as on %s.", len(strays), split, example)
    names = {name: label for label, name in enumerate(dict.fromkeys(row[1] for row in rows))}
    numbers = class_numbers(list(names), dataset) if names else np.empty(0, int)
    by_image: dict[int, list[Any]] = defaultdict(list)
    for place, name, *values in rows:
        by_image[place].append([*values, names[name]])
    tables = (np.array(by_image[place]).reshape(-1, 6) for place in range(len(images)))
    return [renumbered(_detections(table), numbers) for table in tables]


def _named(document: dict[str, Any]) -> list[Any]:
    """The annotations of a whole COCO file, whose ids are its own."""
    files = {str(own["id"]): own["file_name"] for own in document["images"]}
    names = {str(own["id"]): own["name"] for own in document["categories"]}
    return [
        own | {"file_name": files[str(own["image_id"])], "category": names[str(own["category_id"])]}
        for own in document["annotations"]
    ]


def _numbers(record: dict[str, Any]) -> tuple[float, ...]:
    if len(record["bbox"]) != 4:
        raise ValueError(f"the box {str(record['bbox'])[:60]} does not have four numbers")
    try:
        values = *map(float, record["bbox"]), float(record["score"])
    except (TypeError, ValueError):
        given = f"{record['bbox']} or its score {record['score']!r}"
        raise ValueError(f"the box {given[:100]} is not numbers") from None
    if not all(map(math.isfinite, values)) or min(values[2:4]) < 0 or not 0 <= values[4] <= 1:
        raise ValueError(f"the box {values[:4]} or its score of {values[4]} is out of range")
    return values


def _detections(table: np.ndarray) -> Detections:
    table = table[np.argsort(-table[:, 4], kind="stable")]
    boxes = np.concatenate([table[:, :2], table[:, :2] + table[:, 2:4]], axis=1)
    return Detections(boxes.astype("f4"), table[:, 4].astype("f4"), table[:, 5].astype(int))


class _Matcher:
    """Finds a record's place in the split, and its class's name. Names go before ids."""

    def __init__(self, path: Path, dataset: Dataset, images: np.ndarray, records: list[Any]):
        self._path = path
        self._by_name: dict[str, list[tuple[list[str], int]]] = defaultdict(list)
        for place, image in enumerate(images):
            parts = dataset.files[image].split("/")
            self._by_name[parts[-1]].append((parts, place))
        self._places: dict[str, int] = {}
        self._names: dict[str, str] = {}
        if all("file_name" in own and "category" in own for own in records):
            return
        if not (ids := coco_ids(dataset, images)):
            if all(own.keys() & {"file_name", "image_id"} for own in records):
                raise UserError(
                    f"{path}: has ids in place of names, but the dataset is not COCO's and has "
                    "none; give each detection a file_name and a category"
                )
            return
        self._places = {str(own): place for place, own in enumerate(ids[0])}
        self._names = {str(own): name for name, own in ids[1].items()}
        self._repeated = {own for own, count in Counter(map(str, ids[0])).items() if count > 1}

    def image(self, record: dict[str, Any]) -> int | None:
        if "file_name" not in record and self._places:
            if (given := str(record["image_id"])) in self._repeated:
                raise UserError(f"{self._path}: several images have the id {given}; name a --split")
            return self._places.get(given)
        parts = posixpath.normpath(str(record["file_name"]).replace("\\", "/")).split("/")
        namesakes = self._by_name.get(parts[-1], [])
        if len(namesakes) > 1:  # then one path must end with the other
            namesakes = [own for own in namesakes if own[0][-len(parts) :] == parts[-len(own[0]) :]]
        if len(namesakes) > 1:
            raise UserError(f"{self._path}: several images are called {parts[-1]}; give its folder")
        return namesakes[0][1] if namesakes else None

    def category(self, record: dict[str, Any]) -> str:
        if "category" in record or not self._places:
            return str(record["category"])
        if (given := str(record["category_id"])) not in self._names:
            known = ", ".join(list(self._names)[:12])
            raise UserError(f"{self._path}: category_id {given} is none of the dataset's: {known}")
        return self._names[given]
