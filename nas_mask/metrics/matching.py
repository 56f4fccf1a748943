"""Pairs detections with labelled boxes by COCO's rule, many images at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_mask.data.dataset import COUNTED, CROWD, Truth
from nas_mask.models.detections import Detections

LEAST_IOU = 0.5
IOU_THRESHOLDS = np.linspace(LEAST_IOU, 0.95, 10)
_PAIRS_AT_ONCE = 2**16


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
        order, standing = falling(scores), np.full(len(images), COUNTED, np.int8)
        boxes = boxes.take(order, axis=0).astype(float)
        every = cls(images[order], boxes, labels[order], standing, scores[order])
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

    def groups(own: Boxes) -> np.ndarray:
        return own.images if any_class else own.images * classes + own.labels

    def on_line(group: np.ndarray, xs: np.ndarray) -> np.ndarray:
        return group * stretch + xs.clip(-stretch / 2, stretch / 2)

    # Taken in order along the line, so that memory is read in order too.
    lefts, rights = on_line(groups(labelled), labelled.boxes.T[::2])
    order = np.argsort(lefts)
    lefts, reach = lefts[order], np.maximum.accumulate(rights[order])
    near = np.flatnonzero(np.isin(own_groups := groups(detected), groups(labelled)))
    boxes = detected.boxes.take(near, axis=0)
    # A box must reach this far into a detection, from either side, to share enough of it.
    depth = 0.999 * least * (boxes[:, 2] - boxes[:, 0])
    starts, ends = on_line(own_groups[near], np.array([boxes[:, 0] + depth, boxes[:, 2] - depth]))
    along = np.argsort(starts)
    first = np.asarray(np.searchsorted(reach, starts[along]))
    counts = (np.searchsorted(lefts, ends[along], "right") - first).clip(min=0)
    ours, others = boxes.take(along, axis=0).T.copy(), labelled.boxes.take(order, axis=0).T.copy()
    crowds, parts = labelled.standing[order] == CROWD, []
    cuts = np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1
    for rows in np.split(np.arange(len(counts)), cuts):
        own = np.repeat(rows, each := counts[rows])
        theirs = np.repeat(first[rows] - each.cumsum() + each, each) + np.arange(len(own))
        if least > 0:
            level = (ours[1][own] < others[3][theirs]) & (ours[3][own] > others[1][theirs])
            own, theirs = own[level], theirs[level]
        a, b = ours.take(own, axis=1), others.take(theirs, axis=1)
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod(axis=0)
        beyond = np.where(crowds[theirs], 0, (b[2:] - b[:2]).prod(axis=0) - shared)
        ious = shared / np.maximum((a[2:] - a[:2]).prod(axis=0) + beyond, 1e-12)
        parts.append(Pairs(own, theirs, ious).take(ious >= least))
    own, theirs, ious = map(np.concatenate, zip(*parts, strict=True))
    pairs = Pairs(near[along[own]], order[theirs], ious)
    return pairs.take(np.argsort(pairs.detections, kind="stable"))


def contending(pairs: Pairs, standing: np.ndarray) -> Pairs:
    """Without the pairs that `assign` can choose at none of IOU_THRESHOLDS.

    A box is lost to a detection if a surer one, which has no other box, overlaps it as well.
    """
    own, theirs, ious = pairs
    levels = np.searchsorted(IOU_THRESHOLDS, ious, "right")
    cells = theirs * (width := len(IOU_THRESHOLDS) + 1) + levels
    certain = (np.bincount(own)[own] == 1) & (standing[theirs] != CROWD)
    surest = np.full(len(standing) * width, np.iinfo(own.dtype).max)
    np.minimum.at(surest, cells[certain], own[certain])
    surest = np.minimum.accumulate(surest.reshape(-1, width)[:, ::-1], axis=1)[:, ::-1].ravel()
    return pairs.take(own <= surest[cells])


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


def falling(scores: np.ndarray) -> np.ndarray:
    """A stable order. Sorting each score's bits together with its place is five times faster."""
    if scores.dtype != np.float32 or np.signbit(scores).any():
        return np.argsort(-scores, kind="stable")
    keys = (~scores.view(np.uint32)).astype(np.uint64) << 32
    keys |= np.arange(len(scores), dtype=np.uint64)
    keys.sort()
    return keys.astype(np.uint32).astype(np.intp)


def _joined(
    images: Sequence[Truth | Detections], *names: str
) -> tuple[np.ndarray, list[np.ndarray]]:
    owners = np.repeat(np.arange(len(images)), [len(own.labels) for own in images])
    return owners, [np.concatenate([getattr(own, name) for own in images]) for name in names]
