"""Scores any detector on a dataset's original image files."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image
from nas_mask.deploy.detector import Detector
from nas_mask.metrics.accuracy import score_images
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.detections import SCORING_THRESHOLD, Detections

_READ_AHEAD = 16


def detect_split(detector: Detector, dataset: Dataset, split: str) -> list[Detections]:
    """Detections with the dataset's class numbers; classes are matched by name."""
    own, theirs = detector.signature.classes, dataset.classes
    numbers = np.array([theirs.index(name) if name in theirs else -1 for name in own])
    if (numbers < 0).all():
        raise UserError(f"{dataset.root}: its classes {theirs} include none of the model's {own}")
    for name in sorted(set(own) ^ set(theirs)):
        log.warning("Class '%s' is only in the %s.", name, "model" if name in own else "data")
    images, found = dataset.split(split), []
    with ThreadPoolExecutor(2) as readers:
        for start in range(0, len(images), _READ_AHEAD):
            chosen = images[start : start + _READ_AHEAD]
            for image in readers.map(
                load_image, map(dataset.path, chosen), dataset.digests[chosen]
            ):
                boxes, scores, labels = detector(image, SCORING_THRESHOLD)
                known = numbers[labels] >= 0
                found.append(Detections(boxes[known], scores[known], numbers[labels][known]))
    return found


def score_split(found: list[Detections], dataset: Dataset, split: str) -> Accuracy:
    return score_images(dataset, dataset.split(split), found)
