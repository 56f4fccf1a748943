"""A model's errors as a page's data, and the page of `eval --report`. It needs no torch."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas_mask.analysis.errors import BACKGROUND, Errors, Mistake
from nas_mask.analysis.page import write_page
from nas_mask.analysis.photos import Window, take_photos
from nas_mask.base.errors import UserError
from nas_mask.base.outputs import OutputFile
from nas_mask.data.dataset import Dataset
from nas_mask.models.detections import Detections

_DETAILED_CLASSES = 20  # the weakest get curves, examples and a row in the matrix
_DOUBTS, _PICTURED_DOUBTS = 50, 8
_GRID = np.arange(1, 50) / 50


class Gallery:
    """Gathers the errors of several models, which share one budget of photographs."""

    def __init__(self, examples: int) -> None:
        self._examples = examples  # of each class and kind
        self._wanted: list[tuple[int, Window]] = []

    def describe(self, errors: Errors, weight: int = 1) -> dict[str, Any]:
        """A model of a greater `weight` waits longer for its photographs."""
        classes, accuracy = errors.dataset.classes, errors.accuracy
        boxes, matrix = errors.matches.objects.sum(axis=0), errors.confusion_matrix()
        detections: Counter[int] = Counter()
        for (_, guess), count in matrix.items():
            detections[guess] += count
        scores = {n: accuracy.per_class.get(name) for n, name in enumerate(classes)}
        seen = [n for n in scores if boxes[n] or detections[n]]
        seen.sort(key=lambda n: own.map if (own := scores[n]) else 2)
        detailed, points = seen[:_DETAILED_CLASSES], errors.operating_points(_GRID)
        shown = {n: place for place, n in enumerate(detailed)} | {BACKGROUND: len(detailed) + 1}
        cells = np.zeros((len(detailed) + 2,) * 2, int)  # then all other classes, then background
        for (label, guess), count in matrix.items():
            cells[shown.get(label, -2), shown.get(guess, -2)] += count
        ranks: Counter[tuple[str, int]] = Counter()

        def example(mistake: Mistake, pictured: bool = True) -> dict[str, Any]:
            owner = mistake.guess if mistake.kind == "false alarm" else mistake.label
            group = mistake.kind, BACKGROUND if mistake.kind == "label" else owner
            ranks[group] += 1
            window = Window.around(mistake, errors.dataset)
            if pictured:
                self._wanted.append((ranks[group] * weight, window))
            place = {"file": errors.dataset.files[mistake.image], "window": window}
            return mistake._asdict() | place | {"owner": owner, "score": _round(mistake.score)}

        doubts = errors.doubtful_labels(_DOUBTS)
        return accuracy.model_dump(exclude={"per_class"}) | {
            "split": errors.split,
            "classes": [
                [n, int(boxes[n]), detections[n], matrix[n, n]]
                + ([_round(own.map50), _round(own.map)] if (own := scores[n]) else [None, None])
                for n in seen
            ],
            "detailed": detailed,
            "matrix": cells.tolist(),
            "sizes": errors.by_size(),
            "thresholds": _GRID.tolist(),
            "mean": [own[:, boxes > 0].mean(axis=1).round(3).tolist() for own in points],
            "points": {n: [own[:, n].round(3).tolist() for own in points] for n in detailed},
            "curves": {n: own.precisions for n in detailed if (own := scores[n])},
            "worst": [example(own) for own in errors.worst(detailed, self._examples)],
            "doubts": [example(own, n < _PICTURED_DOUBTS) for n, own in enumerate(doubts)],
        }

    def shared(self, dataset: Dataset, photos: bool) -> dict[str, Any]:
        """What the page needs once, for all models."""
        windows = [window for _, window in sorted(self._wanted, key=lambda own: own[0])]
        taken, problem = take_photos(dataset, windows if photos else [])
        lacking = "Photographs were left out of this page." if not photos else None
        return {
            "classes": dataset.classes,
            "photos": taken,
            "noPhotos": lacking or (problem and f"Photographs are missing: {problem}"),
        }


def check_error_report(path: Path | str) -> OutputFile:
    """Raises if the page cannot be written there."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{path}: name a .html file")
    return OutputFile(path, "page")


def write_error_report(
    dataset: Dataset,
    split: str,
    found: Sequence[Detections],
    threshold: float | None,
    path: Path | str,
    model: str,
    photos: bool = True,
) -> None:
    """`found` has all detections in each image of the split, also those under `threshold`."""
    output, gallery = check_error_report(path), Gallery(examples=4)
    errors = gallery.describe(Errors(dataset, split, found, threshold))
    data = gallery.shared(dataset, photos) | {"errors": errors}
    write_page(output, "eval.html.j2", data, name=model, dataset=dataset, tuned=threshold is None)


def _round(value: float | None) -> float | None:
    return value and round(value, 3)
