"""A dataset in figures."""

from contextlib import suppress
from itertools import compress

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.values import Value
from nas_mask.data.anchors import fit_anchors, mean_iou
from nas_mask.data.dataset import Dataset, Problem
from nas_mask.data.shape import InputShape, Size
from nas_mask.data.source import DataSource
from nas_mask.data.splits import make_splits, scarce_classes, untaught_classes
from nas_mask.data.visibility import vanishing_boxes

_PERCENTILES = (5, 25, 50, 75, 95)


class SplitSummary(Value):
    images: int
    boxes: dict[str, int]


class ProblemSummary(Value):
    file: str
    kind: str
    problem: str


class SourceSummary(Value):
    name: str  # its files are named "name/path"
    root: str
    images: int
    classes: tuple[str, ...]  # those that it labels


class DataSummary(Value):
    root: str
    format: str
    classes: tuple[str, ...]
    sources: list[SourceSummary]  # empty unless several datasets are read as one
    splits: dict[str, SplitSummary]  # as on disk, duplicates still in
    used: dict[str, SplitSummary]  # as `train` and `search` make them
    problems: list[ProblemSummary]
    size: Size
    box_sizes: dict[int, float]  # percentile -> the longer side, in pixels at input `size`
    anchors: list[tuple[float, float]]
    anchor_iou: float
    sheet: str | None = None


def summarise(source: DataSource, dataset: Dataset, size: InputShape) -> DataSummary:
    holdout = source.holdout(dataset)
    groups = holdout.copies
    problems = [problem._asdict() for problem in dataset.problems]
    used = {}
    with suppress(UserError):  # too small to split, but still worth describing
        prepared = make_splits(dataset, holdout)
        problems, used = [problem._asdict() for problem in prepared.problems], _count(prepared)
        problems += [
            {"file": ".", "kind": "scarce class", "problem": warning}
            for warning in untaught_classes(prepared, "fit" if "fit" in used else "train")
        ]
        for split in sorted({"selection", "val", "test"} & set(prepared.splits)):
            kind = "scarce class"
            problems += [
                {"file": ".", "kind": kind, "problem": w} for w in scarce_classes(prepared, split)
            ]
    named = {problem["file"] for problem in problems if problem["kind"] == "duplicate"}
    for image in np.flatnonzero(groups != np.arange(len(groups))):
        if not {file := dataset.files[image], first := dataset.files[groups[image]]} & named:
            problems.append(
                {"file": file, "kind": "duplicate", "problem": f"duplicate: of {first}"}
            )
    shapes = dataset.box_shapes(np.arange(len(dataset.files)), size)
    if not len(shapes):
        raise UserError(f"{dataset.root}: has no usable box")
    if tiny := vanishing_boxes(dataset, np.arange(len(dataset.files)), size):
        problems.append(Problem.of(tiny.file, "tiny boxes", tiny.advice)._asdict())
    anchors = fit_anchors(shapes, 9, "kmeans++")
    sides = np.percentile(shapes.max(axis=1), _PERCENTILES).round(1)
    return DataSummary(
        root=source.path if source.path.lower().endswith(".zip") else str(dataset.root),
        format=dataset.format,
        classes=dataset.classes,
        sources=[_source(dataset, number) for number in range(len(dataset.folders))],
        splits=_count(dataset),
        used=used,
        problems=problems,
        size=size.to_json(),
        box_sizes=dict(zip(_PERCENTILES, sides, strict=True)),
        anchors=anchors.astype(float).round(1).tolist(),
        anchor_iou=mean_iou(shapes, anchors),
    )


def _source(dataset: Dataset, number: int) -> SourceSummary:
    images = np.flatnonzero(dataset.sources == number)
    return SourceSummary(
        name=dataset.files[images[0]].partition("/")[0],
        root=dataset.folders[number],
        images=len(images),
        classes=tuple(compress(dataset.classes, dataset.source_classes[number])),
    )


def _count(dataset: Dataset) -> dict[str, SplitSummary]:
    return {
        name: SplitSummary(
            images=len(images),
            boxes=dict(zip(dataset.classes, dataset.class_counts(images).tolist(), strict=True)),
        )
        for name, images in dataset.splits.items()
    }
