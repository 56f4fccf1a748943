"""The one evaluator: COCO's mAP, and precision and recall at a threshold. It needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.data.dataset import COUNTED, Dataset, Truth
from nas_mask.metrics.resampling import HIT, MISS, Matches, limit_for, match
from nas_mask.metrics.scores import Accuracy, ClassAccuracy
from nas_mask.models.detections import Detections

THRESHOLDS = np.arange(5, 96) / 100  # among which the best is sought


class OperatingPoints(NamedTuple):
    """At IoU 0.5, for [score thresholds, classes]."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    @classmethod
    def of(cls, matches: Matches, scores: np.ndarray, thresholds: np.ndarray) -> "OperatingPoints":
        """`scores` are those of the matched detections, which fall; `thresholds` rise."""
        boxes = matches.objects.sum(axis=0)
        # In the scores' own precision, as a detector compares them.
        ends = np.searchsorted(-scores, -thresholds.astype(scores.dtype)[::-1], "right")
        lengths = np.diff(ends, prepend=0, append=len(scores))
        passed = np.repeat(np.arange(len(thresholds), -1, -1), lengths)
        shape = (3, len(thresholds) + 1, len(boxes))
        cells = np.ravel_multi_index((matches.outcomes[:, 0], passed, matches.labels), shape)
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        hits, alarms = counts[[HIT, MISS], :0:-1].cumsum(axis=1)[:, ::-1]
        return cls(
            hits / np.maximum(hits + alarms, 1),
            hits / np.maximum(boxes, 1),
            2 * hits / np.maximum(hits + alarms + boxes, 1),
        )


def score(
    truths: Sequence[Truth],
    found: Sequence[Detections],
    classes: Sequence[str],
    threshold: float | None = None,
) -> Accuracy:
    """Precision, recall and F1 are at `threshold`, or else at the one with the best mean F1."""
    check_scorable(truths)
    return accuracy_of(*match(truths, found, len(classes)), classes, limit_for(truths), threshold)


def check_scorable(truths: Sequence[Truth]) -> None:
    if not any((truth.standing == COUNTED).any() for truth in truths):
        raise UserError("there is no box to score against")


def accuracy_of(
    matches: Matches,
    scores: np.ndarray,
    classes: Sequence[str],
    max_detections: int,
    threshold: float | None,
) -> Accuracy:
    curves = matches.curves()
    thresholds = THRESHOLDS if threshold is None else np.array([threshold])
    points = OperatingPoints.of(matches, scores, thresholds)
    precision, recall, f1 = (own[:, list(curves)].mean(axis=1) for own in points)
    ties = np.flatnonzero(f1 == f1.max())
    best = ties[len(ties) // 2]
    return Accuracy(
        map50=np.mean([own[0].mean() for own in curves.values()]),
        map=np.mean([own.mean() for own in curves.values()]),
        precision=precision[best],
        recall=recall[best],
        f1=f1[best],
        threshold=thresholds[best],
        images=len(matches.objects),
        max_detections=max_detections,
        per_class={
            classes[label]: ClassAccuracy(
                map50=own[0].mean(), map=own.mean(), precisions=own[0].round(3).tolist()
            )
            for label, own in curves.items()
        },
    )


def score_images(
    dataset: Dataset,
    images: np.ndarray,
    found: Sequence[Detections],
    threshold: float | None = None,
) -> Accuracy:
    return score(*judged(dataset, images, found), dataset.classes, threshold)


def judged(
    dataset: Dataset, images: np.ndarray, found: Sequence[Detections]
) -> tuple[list[Truth], list[Detections]]:
    """The images' labels, and the detections that those can judge.

    Of joined datasets, one may not label a class. Its images then say nothing about that class.
    """
    kept = []
    for labelled, own in zip(dataset.labelled(images), found, strict=True):
        kept.append(own if labelled.all() else Detections(*(p[labelled[own.labels]] for p in own)))
    return [dataset.truth(image) for image in images], kept
