"""From one image's raw predictions to its detections, through the one NMS."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from nas_mask.data.letterbox import to_image
from nas_mask.models.decoding import HEADS, decode_boxes, sigmoid
from nas_mask.models.signature import Signature

MAX_DETECTIONS = 300
SCORING_THRESHOLD = 0.001
NMS_IOU = 0.6
_MAX_CANDIDATES = 3000


class Detections(NamedTuple):
    """From the highest score down."""

    boxes: np.ndarray  # [n, 4] corners in the image's pixels
    scores: np.ndarray
    labels: np.ndarray


def class_scores(raw: np.ndarray, signature: Signature) -> np.ndarray:
    """[priors, classes] from [priors, values]."""
    scores = sigmoid(np, raw[:, 4:])
    return scores[:, 1:] * scores[:, :1] if HEADS[signature.head].objectness else scores


def detect(
    raw: np.ndarray, signature: Signature, image_size: np.ndarray, threshold: float
) -> Detections:
    """Decodes the predictions that reach `threshold`. A box may be offered for several classes."""
    head, priors = HEADS[signature.head], signature.prior_table
    if head.objectness:  # it bounds every class's score, and rules out nearly all priors
        likely = np.flatnonzero(sigmoid(np, raw[:, 4]) >= threshold)
        raw, priors = raw[likely], priors[likely]
    scores = class_scores(raw, signature).ravel()
    candidates = np.flatnonzero(scores >= threshold)
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")[:_MAX_CANDIDATES]]
    places, labels = np.divmod(candidates, len(signature.classes))
    boxes = decode_boxes(np, raw[places], priors[places], head)
    boxes = to_image(boxes, image_size, signature.size)
    visible = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
    scores = scores[candidates]
    kept = visible[suppress(boxes[visible], scores[visible], labels[visible])]
    return Detections(boxes[kept], scores[kept], labels[kept])


def suppress(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Greedy NMS within each class. `scores` must be falling; so are those of the result."""
    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    kept = [np.empty(0, int)]
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        # Its stubs ask for lists, but arrays work and are faster.
        chosen = cv2.dnn.NMSBoxes(rectangles[own], scores[own], 0, NMS_IOU)  # type: ignore[arg-type]
        kept.append(own[chosen])
    return np.sort(np.concatenate(kept))[:MAX_DETECTIONS]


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
