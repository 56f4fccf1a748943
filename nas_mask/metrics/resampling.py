"""Matched detections, and the average precision that they give on any resample of the images."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_mask.base.files import write_bytes
from nas_mask.data.dataset import COUNTED, Truth
from nas_mask.metrics.matching import (
    LEAST_IOU,
    Boxes,
    Pairs,
    assign,
    contending,
    falling,
    overlapping,
)
from nas_mask.metrics.scores import RECALLS
from nas_mask.models.detections import Detections, detection_limit

MISS, HIT, IGNORED = 0, 1, 2
_CELLS_AT_ONCE, _IMAGES_AT_ONCE = 2**18, 128


class Matches(NamedTuple):
    """All detections of a split, from the highest score down."""

    images: np.ndarray  # [detections]
    labels: np.ndarray  # [detections]
    outcomes: np.ndarray  # [detections, IoU thresholds]
    objects: np.ndarray  # [images, classes] boxes that count

    @classmethod
    def of(cls, truths: Sequence[Truth], found: Sequence[Detections], classes: int) -> "Matches":
        return match(truths, found, classes)[0]

    @classmethod
    def between(
        cls, labelled: Boxes, detected: Boxes, pairs: Pairs, images: int, classes: int
    ) -> "Matches":
        """A detection that does not count is ignored unless it finds a box that does.

        `pairs` are those of one class that overlap by LEAST_IOU.
        """
        pairs = contending(pairs, labelled.standing)
        # Most detections can take no box, and take no part in the assignment.
        rows, places = np.unique(pairs.detections, return_inverse=True)
        taken = assign(pairs._replace(detections=places), labelled.standing, len(rows))
        counted = labelled.standing == COUNTED
        outcomes = np.zeros((len(detected.labels), taken.shape[1]), np.int8)
        outcomes[detected.standing != COUNTED] = IGNORED
        kinds = np.append(np.where(counted, HIT, IGNORED), MISS).astype(np.int8)
        outcomes[rows] = np.where(taken < 0, outcomes[rows], kinds.take(taken))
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
        once, classes = np.ones((1, len(self.objects)), int), self.objects.shape[1]
        curves = np.zeros((self.outcomes.shape[1], classes, len(RECALLS)))
        for _, column, labels, heights, widths in self._steps(once, self._totals(once)):
            reached = np.arange(len(RECALLS)) < np.bincount(labels, widths[0], classes)[:, None]
            curves[column][reached] = np.repeat(heights, widths[0])
        return {n: curves[:, n] for n in np.flatnonzero(self.objects.any(axis=0)).tolist()}

    def mean_ap(self, repeats: np.ndarray) -> np.ndarray:
        """mAP50-95 for each row of [samples, images], which says how often an image is drawn."""
        sums, totals = np.zeros(len(repeats)), self._totals(repeats)
        for samples, _, _, heights, widths in self._steps(repeats, totals):
            sums[samples] += np.einsum("ij,ij->i", heights, widths)
        points = self.outcomes.shape[1] * len(RECALLS)
        return sums / points / np.maximum(np.count_nonzero(totals, axis=1), 1)

    def _totals(self, repeats: np.ndarray) -> np.ndarray:
        """[samples, classes] boxes that count."""
        return np.asarray(repeats.astype(float) @ self.objects)

    def _steps(
        self, repeats: np.ndarray, totals: np.ndarray
    ) -> Iterator[tuple[slice, int, np.ndarray, np.ndarray, np.ndarray]]:
        """Precision-recall curves as steps, one at each hit, with the classes laid end to end.

        Yields some samples, an IoU threshold's column, each hit's class, and at [samples, hits]
        each step's precision and how many of RECALLS it spans.
        """
        classes = totals.shape[1]
        order = np.argsort(self.labels.astype(np.min_scalar_type(classes)), kind="stable")
        starts = np.append(0, np.bincount(self.labels, minlength=classes).cumsum())
        images, outcomes = self.images[order], self.outcomes.take(order, axis=0)
        # Precision only rises at a hit, so misses matter only through a running count.
        rows, columns = np.divmod(np.flatnonzero(outcomes), outcomes.shape[1])
        is_hit = outcomes[rows, columns] == HIT
        layouts = [
            _Layout.of(rows[(columns == n) & is_hit], rows[(columns == n) & ~is_hit], starts)
            for n in range(outcomes.shape[1])
        ]
        repeats, totals = repeats.astype(np.int32), np.maximum(totals, 1)
        step = max(1, _CELLS_AT_ONCE // max(len(images), 1))
        for first in range(0, len(repeats), step):
            samples = slice(first, first + step)
            weights = repeats[samples].take(images, axis=1)
            seen = _running(weights)
            for column, own in enumerate(layouts):
                if len(own.hits):
                    yield samples, column, own.labels, *own.steps(weights, seen, totals[samples])


class _Layout(NamedTuple):
    """Where one IoU threshold's hits and ignored detections lie, among rows sorted by class."""

    hits: np.ndarray
    labels: np.ndarray  # of the hits
    ignored: np.ndarray
    starts: np.ndarray  # [hits] the first row of its class
    first_hits: np.ndarray  # [hits] the place of its class's first hit
    ignored_spans: np.ndarray  # [2, hits] the ignored rows before its class, and before it

    @classmethod
    def of(cls, hits: np.ndarray, ignored: np.ndarray, starts: np.ndarray) -> "_Layout":
        labels = np.searchsorted(starts, hits, "right") - 1
        spans = np.searchsorted(ignored, [starts[labels], hits])
        return cls(
            hits, labels, ignored, starts[labels], np.searchsorted(hits, starts)[labels], spans
        )

    def steps(
        self, weights: np.ndarray, seen: np.ndarray, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        found = _running(weights.take(self.hits, axis=1))
        found = found[:, 1:] - found.take(self.first_hits, axis=1)
        judged = seen.take(self.hits + 1, axis=1) - seen.take(self.starts, axis=1)
        if len(self.ignored):
            skipped = _running(weights.take(self.ignored, axis=1))
            before, now = (skipped.take(own, axis=1) for own in self.ignored_spans)
            judged -= now - before
        # Each class lies 2 below the last, so that one running maximum never crosses classes.
        drop = 2.0 * self.labels
        heights = found / np.maximum(judged, 1) - drop
        heights = np.maximum.accumulate(heights[:, ::-1], axis=1)[:, ::-1] + drop
        recalls = found / totals.take(self.labels, axis=1)
        reached = (recalls * (len(RECALLS) - 1) + 0.5).astype(np.intp)
        reached += RECALLS.take(reached) <= recalls
        reached[:, 1:] -= reached[:, :-1] * (self.labels[1:] == self.labels[:-1])
        return heights, reached


def _running(weights: np.ndarray) -> np.ndarray:
    """The sums of each row's first 0, 1, 2, ... entries."""
    sums = np.zeros((len(weights), weights.shape[1] + 1), np.int32)
    np.cumsum(weights, axis=1, out=sums[:, 1:])
    return sums


def match(
    truths: Sequence[Truth], found: Sequence[Detections], classes: int
) -> tuple[Matches, np.ndarray]:
    """Also gives their scores. Few images go at a time, whose arrays stay in the CPU's cache."""
    if len(truths) != len(found):
        raise ValueError(f"{len(truths)} images have labels, but {len(found)} have detections")
    limit, parts = limit_for(truths), []
    for start in range(0, len(truths), _IMAGES_AT_ONCE):
        own = truths[start : start + _IMAGES_AT_ONCE]
        detected = Boxes.detected(found[start : start + _IMAGES_AT_ONCE], limit)
        pairs = overlapping(detected, labelled := Boxes.labelled(own), LEAST_IOU)
        images, *rest = Matches.between(labelled, detected, pairs, len(own), classes)
        parts.append((detected.scores, images + start, *rest))
    *columns, objects = map(np.concatenate, zip(*parts, strict=True))
    order = falling(columns[0])
    scores, images, labels, outcomes = (column.take(order, axis=0) for column in columns)
    return Matches(images, labels, outcomes, objects), scores


def limit_for(truths: Sequence[Truth]) -> int:
    return detection_limit(max(len(truth.labels) for truth in truths))
