"""From one image's raw predictions to its detections, through the one NMS."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from nas_mask.data.dataset import Dataset
from nas_mask.data.letterbox import ImageSize, to_image
from nas_mask.models.decoding import HEADS, decode_boxes, sigmoid
from nas_mask.models.signature import MAX_DETECTIONS, Signature

SCORING_THRESHOLD = 0.001
NMS_IOU = 0.6
_CANDIDATES_PER_DETECTION = 10
_VOTED_AT_ONCE = 32
_FEW_BOXES = 100  # up to which one call of NMS for all classes beats one for each


class Detections(NamedTuple):
    """From the highest score down."""

    boxes: np.ndarray  # [n, 4] corners in the image's pixels
    scores: np.ndarray
    labels: np.ndarray

    def select(self, rows: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows])


def detection_limit(most_boxes: int) -> int:
    """How many detections an image may have, in data whose fullest image has `most_boxes`."""
    return max(MAX_DETECTIONS, 2 * most_boxes)


def detection_cap(dataset: Dataset) -> int:
    """The `max_detections` of a model for this data."""
    return detection_limit(int(np.diff(dataset.starts).max(initial=0)))


def class_scores(raw: np.ndarray, signature: Signature) -> np.ndarray:
    """[priors, classes] from [priors, values]."""
    head = HEADS[signature.head]
    scores = sigmoid(np, raw[:, head.first_score :])
    return scores[:, 1:] * scores[:, :1] if head.objectness else scores


def detect(
    raw: np.ndarray, signature: Signature, image_size: ImageSize, threshold: float
) -> Detections:
    """Decodes the predictions that reach `threshold`. A box may be offered for several classes."""
    head, priors, cap = HEADS[signature.head], signature.prior_table, signature.max_detections
    if 0 < threshold < 1:  # the logits rule out nearly all priors, with no sigmoid to pay for
        least = math.log(threshold / (1 - threshold)) - 0.01
        logits = raw[:, head.first_score] if head.objectness else raw[:, 4:].max(axis=1)
        (likely,) = (logits >= least).nonzero()
        if not len(likely):
            return Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), likely)
        raw, priors = raw[likely], priors[likely]
    places, scores, labels = best_candidates(class_scores(raw, signature), threshold, cap)
    boxes = decode_boxes(np, raw[places], priors[places], head)
    found = Detections(to_image(boxes, image_size, signature.size), scores, labels)
    return survivors(found, cap, voting=signature.voting)


def best_candidates(
    scores: np.ndarray, threshold: float, cap: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, scores and classes that are worth NMS, from [rows, classes], the best first."""
    flat = scores.ravel()
    (chosen,) = (flat >= threshold).nonzero()
    chosen = chosen[(-flat[chosen]).argsort(kind="stable")[: _CANDIDATES_PER_DETECTION * cap]]
    rows, labels = np.divmod(chosen, scores.shape[1])
    return rows, flat[chosen], labels


def survivors(
    found: Detections, cap: int, iou: float = NMS_IOU, voting: bool = False
) -> Detections:
    """The best `cap` candidates that have an area and pass NMS within their class."""
    has_extent = found.boxes[:, 2:] > found.boxes[:, :2]
    if np.count_nonzero(has_extent) < has_extent.size:
        found = found.select(has_extent[:, 0] & has_extent[:, 1])
    kept = found.select(_first_survivors(found, cap, iou))
    if not voting or len(kept.scores) == len(found.scores):  # then each is its only voter
        return kept
    return Detections(voted_boxes(kept, found, iou), kept.scores, kept.labels)


def _first_survivors(found: Detections, cap: int, iou: float) -> np.ndarray:
    """No box is suppressed by a later one, so NMS may stop once it has kept `cap`."""
    reach = 2 * cap
    while 2 * reach < len(found.scores):
        if len(kept := suppress(*found.select(slice(reach)), iou)) >= cap:
            return kept[:cap]
        reach *= 2
    return suppress(*found, iou)[:cap]


def voted_boxes(kept: Detections, voters: Detections, iou: float) -> np.ndarray:
    """Box voting: the mean of the voters of a box's class that overlap it by more than `iou`.

    They are weighted by their scores squared. `kept` must be among them.
    """
    if len(kept.scores) <= _VOTED_AT_ONCE:
        return _vote(kept, voters, iou)
    # Neighbours of one class go together, so that each group meets few of the voters.
    boxes, order = np.empty_like(kept.boxes), np.lexsort((kept.boxes[:, 0], kept.labels))
    for start in range(0, len(order), _VOTED_AT_ONCE):
        group = kept.select(rows := order[start : start + _VOTED_AT_ONCE])
        near = (voters.labels >= group.labels[0]) & (voters.labels <= group.labels[-1])
        near &= voters.boxes[:, 0] < group.boxes[:, 2].max()
        near &= voters.boxes[:, 2] > group.boxes[:, 0].min()
        boxes[rows] = _vote(group, voters.select(near), iou)
    return boxes


def _vote(kept: Detections, voters: Detections, iou: float) -> np.ndarray:
    ours, theirs = kept.boxes.T[:, :, None], np.ascontiguousarray(voters.boxes.T)[:, None]
    shared = np.maximum(np.minimum(ours[2:], theirs[2:]) - np.maximum(ours[:2], theirs[:2]), 0)
    areas = _area(ours[2:] - ours[:2]) + _area(theirs[2:] - theirs[:2])
    agree = (_area(shared) > iou / (1 + iou) * areas) & (kept.labels[:, None] == voters.labels)
    weights = agree * (voters.scores * voters.scores)
    return weights @ voters.boxes / weights.sum(axis=1, keepdims=True)


def _area(sides: np.ndarray) -> np.ndarray:
    return sides[0] * sides[1]


def one_per_object(found: Detections, iou: float = NMS_IOU) -> Detections:
    """Of the classes offered for one object, the best. mAP wants them all; a count does not."""
    return found.select(_greedy(found.boxes, found.scores, iou)) if len(found.scores) > 1 else found


def suppress(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, iou: float = NMS_IOU
) -> np.ndarray:
    """Greedy NMS within each class. `scores` must be falling; so are those of the result."""
    if len(boxes) <= _FEW_BOXES:
        return _greedy(boxes, scores, iou, labels)
    kept = np.zeros(len(boxes), bool)
    for label in set(labels.tolist()):
        own = np.flatnonzero(labels == label)
        kept[own[_greedy(boxes[own], scores[own], iou)]] = True
    return np.flatnonzero(kept)


def _greedy(boxes: np.ndarray, scores: np.ndarray, iou: float, labels: Any = None) -> np.ndarray:
    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    given: tuple[Any, Any] = rectangles, scores  # the stubs ask for lists, but arrays are faster
    if labels is None:
        return np.asarray(cv2.dnn.NMSBoxes(*given, 0, iou), int)
    return np.asarray(cv2.dnn.NMSBoxesBatched(*given, labels.tolist(), 0, iou), int)


def as_records(found: Detections, classes: Sequence[str], **source: object) -> list[dict[str, Any]]:
    """For JSON: the class by name, the box as x, y, width, height."""
    return [
        {
            **source,
            "category": classes[label],
            "bbox": [x, y, right - x, bottom - y],
            "score": score,
        }
        for (x, y, right, bottom), score, label in zip(
            *(part.tolist() for part in found), strict=True
        )
    ]
