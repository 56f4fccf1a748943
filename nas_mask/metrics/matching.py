"""Pairs detections with labelled boxes by COCO's rule, a whole split at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_mask.data.dataset import COUNTED, CROWD, Truth
from nas_mask.models.detections import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_PAIRS_AT_ONCE = 2**20


class Boxes(NamedTuple):
    """The labelled boxes of a split, or its detections, in columns."""

    images: np.ndarray  # places in the split
    boxes: np.ndarray
    labels: np.ndarray
    standing: np.ndarray
    scores: np.ndarray

    @classmethod
    def labelled(cls, truths: Sequence[Truth]) -> "Boxes":
        images, (boxes, labels, standing) = _joined(truths, "boxes", "labels", "standing")
        return cls(images, boxes.astype(float), labels, standing, np.ones(len(images)))

    @classmethod
    def detected(cls, found: Sequence[Detections], limit: int) -> "Boxes":
        """From the highest score down, with at most `limit` of a class in an image."""
        images, (boxes, labels, scores) = _joined(found, "boxes", "labels", "scores")
        every = cls(images, boxes.astype(float), labels, np.full(len(images), COUNTED), scores)
        every = every.take(np.argsort(-scores, kind="stable"))
        if max(len(own.scores) for own in found) <= limit:
            return every
        groups = every.images * (labels.max() + 1) + every.labels
        order = np.argsort(groups, kind="stable")
        ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return every.take(np.sort(order[ranks < limit]))

    def take(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(column[rows] for column in self))

    @property
    def areas(self) -> np.ndarray:
        return (self.boxes[:, 2] - self.boxes[:, 0]) * (self.boxes[:, 3] - self.boxes[:, 1])


class Pairs(NamedTuple):
    """Rows of detections and of labelled boxes that overlap."""

    detections: np.ndarray
    truths: np.ndarray
    ious: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


def overlapping(detected: Boxes, labelled: Boxes, least: float, any_class: bool = False) -> Pairs:
    """The pairs with an IoU of `least` or more, in order of detection.

    With a crowd box, the IoU is the detection's share that lies inside it.
    """
    # Each image and class gets its own stretch of one line, so that one sweep finds the
    # boxes that overlap from left to right, and a crowded image costs no n-by-n table.
    stretch = 2 * np.abs(labelled.boxes).max(initial=0) + 2
    classes = 1 + max(own.labels.max(initial=0) for own in (detected, labelled))

    def on_line(own: Boxes) -> np.ndarray:
        group = own.images if any_class else own.images * classes + own.labels
        return group * stretch + own.boxes[:, ::2].T.clip(-stretch / 2, stretch / 2)

    (starts, ends), (lefts, rights) = on_line(detected), on_line(labelled)
    order = np.argsort(lefts)
    first = np.asarray(np.searchsorted(np.maximum.accumulate(rights[order]), starts))
    counts = (np.searchsorted(lefts[order], ends, "right") - first).clip(min=0)
    cuts = np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1
    own_areas, their_areas, parts = detected.areas, labelled.areas, []
    for rows in np.split(np.arange(len(counts)), cuts):
        own = np.repeat(rows, counts[rows])
        theirs = order[first[own] + np.arange(len(own)) - np.searchsorted(own, own)]
        a, b = detected.boxes[own], labelled.boxes[theirs]
        sides = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(min=0)
        shared = sides[:, 0] * sides[:, 1]
        beyond = np.where(labelled.standing[theirs] == CROWD, 0, their_areas[theirs] - shared)
        ious = shared / np.maximum(own_areas[own] + beyond, 1e-12)
        parts.append(Pairs(own, theirs, ious).take(ious >= least))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def assign(
    pairs: Pairs, standing: np.ndarray, detections: int, thresholds: np.ndarray = IOU_THRESHOLDS
) -> np.ndarray:
    """[detections, thresholds]: the labelled box that each detection takes, or -1.

    From the highest score down, each takes the free box that it overlaps most, and one that counts
    before one that does not. A crowd box is always free. Deferred acceptance gives that same
    result in a few rounds over all detections, in place of a loop over each.
    """
    ignored = standing[pairs.truths] != COUNTED
    pairs = pairs.take(np.lexsort((-pairs.truths, -pairs.ious, ignored, pairs.detections)))
    taken = np.full((detections, len(thresholds)), -1, np.int32)
    for column, threshold in enumerate(thresholds):
        own, theirs, _ = pairs.take(pairs.ious >= threshold)
        holders = np.full(len(standing), detections)
        while True:
            wanted = np.flatnonzero(np.diff(own, prepend=-1))
            np.minimum.at(holders, theirs[wanted], own[wanted])
            possible = (own <= holders[theirs]) | (standing[theirs] == CROWD)
            if possible[wanted].all():
                break
            own, theirs = own[possible], theirs[possible]
        taken[own[wanted], column] = theirs[wanted]
    return taken


def _joined(
    images: Sequence[Truth | Detections], *names: str
) -> tuple[np.ndarray, list[np.ndarray]]:
    owners = np.repeat(np.arange(len(images)), [len(own.labels) for own in images])
    return owners, [np.concatenate([getattr(own, name) for own in images]) for name in names]
