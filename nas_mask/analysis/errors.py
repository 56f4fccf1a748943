"""Where a model goes wrong on a split: counts by class and size, and each single mistake."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from nas_mask.data.dataset import COUNTED, CROWD, DIFFICULT, Dataset
from nas_mask.metrics.accuracy import (
    THRESHOLDS,
    OperatingPoints,
    accuracy_of,
    check_scorable,
    judged,
)
from nas_mask.metrics.matching import LEAST_IOU, Boxes, Pairs, assign, overlapping
from nas_mask.metrics.resampling import Matches, limit_for
from nas_mask.models.detections import Detections

BACKGROUND = -1
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's areas
_HIT_IOU, _NEAR_IOU, _SAME_IOU = 0.5, 0.1, 0.9
# For a model's word to count against a label:
_FEWEST_HITS, _LEAST_PRECISION, _LEAST_SCORE = 3, 0.5, 0.5

Kind = Literal["miss", "false alarm", "confusion", "label"]


class Mistake(NamedTuple):
    kind: Kind
    cause: str
    image: int  # in the dataset
    label: int  # the labelled class, or BACKGROUND
    labelled: list[float] | None  # its box
    guess: int  # the detected class, or BACKGROUND
    detected: list[float] | None
    score: float | None


class SizeAccuracy(NamedTuple):
    size: str
    boxes: int
    map50: float | None
    map: float | None


class Errors:
    """Detections that reach `threshold` are matched at IoU 0.5, first within their own class.

    So hits are the evaluator's. One that is left over and lies on a missed box of another class
    is a confusion; any other is a false alarm.
    """

    def __init__(
        self, dataset: Dataset, split: str, found: Sequence[Detections], threshold: float | None
    ) -> None:
        self.dataset, self.split, self.images = dataset, split, dataset.split(split)
        truths, found = judged(dataset, self.images, found)
        check_scorable(truths)
        self._labelled = labelled = Boxes.labelled(truths)
        self._detected = detected = Boxes.detected(found, limit := limit_for(truths))
        self._pairs = overlapping(detected, labelled, _NEAR_IOU, any_class=True)
        own, theirs, _ = self._pairs
        self._alike = detected.labels[own] == labelled.labels[theirs]
        self._close = self._pairs.take(self._alike & (self._pairs.ious >= LEAST_IOU))
        self.matches = self._match(labelled, detected, self._close)
        self.accuracy = accuracy_of(
            self.matches, detected.scores, dataset.classes, limit, threshold
        )
        self._passed = detected.scores >= self.accuracy.threshold
        counted = labelled.standing == COUNTED
        taken = self._assign(self._alike & self._passed[own])
        self._hits = np.flatnonzero(np.append(counted, False)[taken])
        spare, missed = self._passed & (taken < 0), counted.copy()
        missed[taken[self._hits]] = False
        self._mistaken_for = self._assign(spare[own] & missed[theirs])
        self._confusions = np.flatnonzero(self._mistaken_for >= 0)
        missed[self._mistaken_for[self._confusions]] = False
        self._misses = np.flatnonzero(missed)
        self._alarms = np.flatnonzero(spare & (self._mistaken_for < 0))

    def confusion_matrix(self) -> Counter[tuple[int, int]]:
        """Counts by (labelled class, detected class); either may be BACKGROUND."""
        labels, guesses = self._labelled.labels, self._detected.labels
        confused = labels[self._mistaken_for[self._confusions]], guesses[self._confusions]
        return Counter(
            [
                *((label, label) for label in guesses[self._hits].tolist()),
                *zip(*(own.tolist() for own in confused), strict=True),
                *((label, BACKGROUND) for label in labels[self._misses].tolist()),
                *((BACKGROUND, guess) for guess in guesses[self._alarms].tolist()),
            ]
        )

    def operating_points(self, thresholds: np.ndarray = THRESHOLDS) -> OperatingPoints:
        return OperatingPoints.of(self.matches, self._detected.scores, thresholds)

    def by_size(self) -> list[SizeAccuracy]:
        """As COCO does it: by a box's area in the image's own pixels."""
        rows = []
        for size, (least, most) in SIZES.items():
            labelled = _counting_only(self._labelled, least, most)
            detected = _counting_only(self._detected, least, most)
            # One of another size that is near no box would be ignored at every IoU.
            matters = detected.standing == COUNTED
            matters[self._close.detections] = True
            pairs = self._close._replace(detections=matters.cumsum()[self._close.detections] - 1)
            matches = self._match(labelled, detected.take(np.flatnonzero(matters)), pairs)
            if curves := list(matches.curves().values()):
                by_iou, boxes = np.mean(curves, axis=(0, 2)), int(matches.objects.sum())
                rows.append(SizeAccuracy(size, boxes, float(by_iou[0]), float(by_iou.mean())))
            else:
                rows.append(SizeAccuracy(size, 0, None, None))
        return rows

    def worst(self, labels: Sequence[int], count: int) -> list[Mistake]:
        """For each class, its `count` worst of each kind: the surest, or the largest unseen."""
        labelled, detected = self._labelled, self._detected
        sides = labelled.areas**0.5 / self.dataset.sizes[self.images[labelled.images]].max(axis=1)
        weak = self._weak_detections()
        badness = sides * (
            1 - np.append(detected.scores, 0)[weak] / max(self.accuracy.threshold, 1e-9)
        )
        misses = self._misses[np.argsort(-badness[self._misses], kind="stable")]
        confused, worst = self._mistaken_for[self._confusions], []
        for label in labels:
            worst += [
                self._miss(row, weak[row])
                for row in misses[labelled.labels[misses] == label][:count]
            ]
            for row in self._alarms[detected.labels[self._alarms] == label][:count]:
                worst.append(self._mistake("false alarm", *self._alarm_cause(row), row))
            for row in self._confusions[labelled.labels[confused] == label][:count]:
                worst.append(
                    self._mistake("confusion", "wrong class", self._mistaken_for[row], row)
                )
        return worst

    def doubtful_labels(self, count: int) -> list[Mistake]:
        """Boxes labelled twice, then mistakes made more surely than half of the class's hits."""
        labelled, detected = self._labelled, self._detected
        counted = np.flatnonzero(labelled.standing == COUNTED)
        twins = overlapping(labelled.take(counted), labelled.take(counted), _SAME_IOU, True)
        doubts = [
            self._mistake("label", "labelled twice", row, -1)
            for row in counted[np.unique(twins.truths[twins.detections < twins.truths])][:count]
        ]
        precision = self.operating_points(np.array([self.accuracy.threshold])).precision[0]
        sure = np.full(len(precision), np.inf)
        for label in np.flatnonzero(precision >= _LEAST_PRECISION):
            scores = detected.scores[self._hits[detected.labels[self._hits] == label]]
            if len(scores) >= _FEWEST_HITS:
                sure[label] = max(np.median(scores), _LEAST_SCORE)
        wrong = np.union1d(self._alarms, self._confusions)
        for row in wrong[detected.scores[wrong] >= sure[detected.labels[wrong]]]:
            if len(doubts) == count:
                break
            cause, truth = self._alarm_cause(row)
            if self._mistaken_for[row] >= 0:
                doubts.append(self._mistake("label", "wrong class?", self._mistaken_for[row], row))
            elif cause == "no label here":
                doubts.append(self._mistake("label", "label missing?", -1, row))
            elif cause == "poorly placed" and truth in self._misses:
                doubts.append(self._mistake("label", "box out of place?", truth, row))
        return doubts

    def _match(self, labelled: Boxes, detected: Boxes, pairs: Pairs) -> Matches:
        images, classes = len(self.images), len(self.dataset.classes)
        return Matches.between(labelled, detected, pairs, images, classes)

    def _assign(self, allowed: np.ndarray) -> np.ndarray:
        pairs, count = self._pairs.take(allowed), len(self._passed)
        return assign(pairs, self._labelled.standing, count, np.array([_HIT_IOU]))[:, 0]

    def _weak_detections(self) -> np.ndarray:
        """For each labelled box, the best that would find it at a lower threshold, or -1."""
        own, theirs, ious = self._pairs
        fits, best = self._alike & (ious >= _HIT_IOU) & ~self._passed[own], len(self._passed)
        rows = np.full(len(self._labelled.labels), best)
        np.minimum.at(rows, theirs[fits], own[fits])
        return np.where(rows < best, rows, -1)

    def _miss(self, row: int, weak: int) -> Mistake:
        if weak >= 0:
            return self._mistake("miss", "scored under the threshold", row, weak)
        own, theirs, _ = self._pairs
        near = self._pairs.take((theirs == row) & self._alike & self._passed[own])
        if not len(near.ious):
            return self._mistake("miss", "not seen", row, -1)
        closest = near.ious.argmax()
        cause = "merged with a neighbour" if near.ious[closest] >= _HIT_IOU else "poorly placed"
        return self._mistake("miss", cause, row, near.detections[closest])

    def _alarm_cause(self, row: int) -> tuple[str, int]:
        """Also the labelled box that it lies on, or -1."""
        near = self._pairs.take(slice(*np.searchsorted(self._pairs.detections, [row, row + 1])))
        alike = self._labelled.labels[near.truths] == self._detected.labels[row]
        on_it = (near.ious >= _HIT_IOU) & (self._labelled.standing[near.truths] != CROWD)
        causes = {
            "found twice": on_it & alike,
            "a second class": on_it,
            "poorly placed": alike,
            "near another class": near.ious > 0,
        }
        for cause, applies in causes.items():
            if applies.any():
                return cause, near.truths[(near.ious * applies).argmax()]
        return "no label here", -1

    def _mistake(self, kind: Kind, cause: str, truth: int, detection: int) -> Mistake:
        """From rows of the labelled boxes and of the detections; -1 is none."""

        def part(own: Boxes, row: int) -> tuple[int, list[float] | None]:
            return (
                (int(own.labels[row]), own.boxes[row].round(1).tolist())
                if row >= 0
                else (BACKGROUND, None)
            )

        place = self._labelled.images[truth] if truth >= 0 else self._detected.images[detection]
        return Mistake(
            kind,
            cause,
            int(self.images[place]),
            *part(self._labelled, truth),
            *part(self._detected, detection),
            float(self._detected.scores[detection]) if detection >= 0 else None,
        )


def _counting_only(boxes: Boxes, least_area: float, most_area: float) -> Boxes:
    areas = boxes.areas
    outside = ((areas < least_area) | (areas > most_area)) & (boxes.standing == COUNTED)
    return boxes._replace(standing=np.where(outside, DIFFICULT, boxes.standing))
