"""mAP over resampled images, for confidence intervals.

The evaluator takes a second a pass and a bootstrap needs hundreds, so detections are matched once
here, by COCO's rule, and only the counting is repeated. Tests hold this to the evaluator.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nas_mask.base.files import write_bytes
from nas_mask.data.dataset import COUNTED, CROWD, Truth
from nas_mask.models.detections import Detections

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MISS, HIT, IGNORED = 0, 1, 2


class Matches(NamedTuple):
    """All detections of a split, from the highest score down."""

    images: np.ndarray  # [detections]
    labels: np.ndarray  # [detections]
    outcomes: np.ndarray  # [detections, IoU thresholds]
    objects: np.ndarray  # [images, classes] boxes that count

    @classmethod
    def of(cls, truths: Sequence[Truth], found: Sequence[Detections], classes: int) -> "Matches":
        order = np.argsort(-np.concatenate([own.scores for own in found]), kind="stable")
        return cls(
            np.repeat(np.arange(len(found)), [len(own.scores) for own in found])[order],
            np.concatenate([own.labels for own in found])[order],
            np.concatenate([_outcomes(*pair) for pair in zip(truths, found, strict=True)])[order],
            np.array(
                [np.bincount(t.labels[t.standing == COUNTED], minlength=classes) for t in truths]
            ),
        )

    def save(self, path: Path) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, *self)
        write_bytes(path, content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "Matches":
        with np.load(path) as stored:
            return cls(*stored.values())

    def mean_ap(self, repeats: np.ndarray) -> np.ndarray:
        """mAP50-95 for each row of [samples, images], which says how often an image is drawn."""
        totals = repeats @ self.objects
        scores = np.zeros(totals.shape)
        for label in np.flatnonzero(totals.any(axis=0)):
            own = self.labels == label
            images, outcomes = self.images[own], self.outcomes[own]
            # Precision only rises at a hit, so other rows matter only through a running count.
            matter = np.flatnonzero(outcomes.any(axis=1))
            hits, ignored = (kind == outcomes[matter].T for kind in (HIT, IGNORED))
            for sample in np.flatnonzero(totals[:, label]) if len(matter) else ():
                weights = repeats[sample, images]
                found = (hits * weights[matter]).cumsum(axis=1)
                judged = weights.cumsum()[matter] - (ignored * weights[matter]).cumsum(axis=1)
                precision = found / np.maximum(judged, 1)
                envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
                recalls = np.diff(100 * found // totals[sample, label], axis=1, prepend=-1)
                scores[sample, label] = (envelope * recalls).sum(axis=1).mean() / 101
        return scores.sum(axis=1) / np.maximum((totals > 0).sum(axis=1), 1)


def _outcomes(truth: Truth, found: Detections) -> np.ndarray:
    outcomes = np.zeros((len(found.scores), len(_THRESHOLDS)), np.int8)
    boxes, wanted = found.boxes[:, None].astype(float), truth.boxes.astype(float)
    sides = np.minimum(boxes[..., 2:], wanted[:, 2:]) - np.maximum(boxes[..., :2], wanted[:, :2])
    shared = sides.clip(min=0).prod(axis=2)
    own, theirs = ((b[..., 2:] - b[..., :2]).prod(axis=-1) for b in (boxes, wanted))
    crowd, counted = truth.standing == CROWD, truth.standing == COUNTED
    overlaps = shared / np.where(crowd, own, own + theirs - shared)
    overlaps *= found.labels[:, None] == truth.labels
    free = np.ones((len(_THRESHOLDS), len(wanted)), bool)
    for row in np.flatnonzero((overlaps >= _THRESHOLDS[0]).any(axis=1)):
        possible = free & (overlaps[row] >= _THRESHOLDS[:, None])
        best = (possible * (overlaps[row] + counted)).argmax(
            axis=1
        )  # a box that counts comes first
        matched = np.flatnonzero(possible.any(axis=1))
        outcomes[row, matched] = np.where(counted[best[matched]], HIT, IGNORED)
        free[matched, best[matched]] = crowd[best[matched]]
    return outcomes
