"""Matched detections, and the average precision that they give on any resample of the images."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_mask.base.files import write_bytes
from nas_mask.data.dataset import COUNTED, Truth
from nas_mask.metrics.matching import Boxes, assign, overlapping
from nas_mask.metrics.scores import RECALLS
from nas_mask.models.detections import Detections, detection_limit

MISS, HIT, IGNORED = 0, 1, 2
_CELLS_AT_ONCE = 2**18


class Matches(NamedTuple):
    """All detections of a split, from the highest score down."""

    images: np.ndarray  # [detections]
    labels: np.ndarray  # [detections]
    outcomes: np.ndarray  # [detections, IoU thresholds]
    objects: np.ndarray  # [images, classes] boxes that count

    @classmethod
    def of(cls, truths: Sequence[Truth], found: Sequence[Detections], classes: int) -> "Matches":
        return cls.between(*in_columns(truths, found), len(truths), classes)

    @classmethod
    def between(cls, labelled: Boxes, detected: Boxes, images: int, classes: int) -> "Matches":
        """A detection that does not count is ignored unless it finds a box that does."""
        pairs = overlapping(detected, labelled, 0.5)
        taken = assign(pairs, labelled.standing, len(detected.labels))
        counted = labelled.standing == COUNTED
        outcomes = np.append(np.where(counted, HIT, IGNORED), MISS).astype(np.int8)[taken]
        outcomes[(detected.standing != COUNTED)[:, None] & (taken < 0)] = IGNORED
        objects = np.zeros((images, classes), np.int32)
        np.add.at(objects, (labelled.images[counted], labelled.labels[counted]), 1)
        return cls(detected.images, detected.labels, outcomes, objects)

    def save(self, path: Path) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, *self)
        write_bytes(path, content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "Matches":
        with np.load(path) as stored:
            return cls(*stored.values())

    def curves(self) -> dict[int, np.ndarray]:
        """For each class that occurs: the precision at [IoU thresholds, RECALLS]."""
        curves = {}
        for label, _, heights, widths in self._steps(np.ones((1, len(self.objects)), int)):
            reached = np.arange(len(RECALLS)) < widths[0].sum(axis=1, keepdims=True)
            curves[label] = np.zeros(reached.shape)
            curves[label][reached] = np.repeat(heights, widths.ravel())
        return curves

    def mean_ap(self, repeats: np.ndarray) -> np.ndarray:
        """mAP50-95 for each row of [samples, images], which says how often an image is drawn."""
        sums, classes = np.zeros((2, len(repeats)))
        for _, samples, heights, widths in self._steps(repeats):
            sums[samples] += (heights * widths).sum(axis=2).mean(axis=1) / len(RECALLS)
            classes[samples] += 1
        return sums / np.maximum(classes, 1)

    def _steps(
        self, repeats: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Precision-recall curves as steps at [samples, IoU thresholds, detections].

        Yields a class, some samples in which it occurs, each step's precision, and how many of
        RECALLS the step spans.
        """
        totals = repeats.astype(float) @ self.objects
        order = np.argsort(self.labels, kind="stable")
        starts = np.searchsorted(self.labels[order], np.arange(totals.shape[1] + 1))
        for label in np.flatnonzero(totals.any(axis=0)).tolist():
            rows = order[starts[label] : starts[label + 1]]
            # Precision only rises at a hit, so other rows matter only through a running count.
            matter = np.flatnonzero(self.outcomes[rows].any(axis=1))
            hits, ignored = (
                np.equal(self.outcomes[rows[matter]].T, kind) for kind in (HIT, IGNORED)
            )
            images = self.images[rows[: matter.max(initial=-1) + 1]]
            occurs = np.flatnonzero(totals[:, label])
            step = max(1, _CELLS_AT_ONCE // max(hits.size, len(images), 1))
            for samples in np.split(occurs, range(step, len(occurs), step)):
                every = repeats[samples][:, None, images]
                weights = every[..., matter]
                found = (hits * weights).cumsum(axis=2)
                judged = every.cumsum(axis=2)[..., matter]
                if ignored.any():
                    judged = judged - (ignored * weights).cumsum(axis=2)
                precision = found / np.maximum(judged, 1)
                heights = np.maximum.accumulate(precision[..., ::-1], axis=2)[..., ::-1]
                reached = np.searchsorted(
                    RECALLS, found / totals[samples, label, None, None], "right"
                )
                yield label, samples, heights, np.diff(reached, axis=2, prepend=0)


def in_columns(truths: Sequence[Truth], found: Sequence[Detections]) -> tuple[Boxes, Boxes]:
    """The labelled boxes, and the detections that are scored against them."""
    if len(truths) != len(found):
        raise ValueError(f"{len(truths)} images have labels, but {len(found)} have detections")
    return Boxes.labelled(truths), Boxes.detected(found, limit_for(truths))


def limit_for(truths: Sequence[Truth]) -> int:
    return detection_limit(max(len(truth.labels) for truth in truths))
