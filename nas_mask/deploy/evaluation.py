"""Scores any detector on a dataset's original image files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.base.values import plain
from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.pipeline import ordered_map
from nas_mask.deploy.targets import load_on
from nas_mask.deploy.timing import COMMAND_PREFIX, Target
from nas_mask.metrics.accuracy import score_images
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.detections import SCORING_THRESHOLD, Detections, detection_cap

if TYPE_CHECKING:
    from nas_mask.models.checkpoint import Model

_READERS = 2


def class_numbers(names: Sequence[str], dataset: Dataset) -> np.ndarray:
    """The dataset's number for each of a model's classes, or -1. They are matched by name."""
    theirs = dataset.classes
    # `With Mask` is `with_mask`, unless the data tells such spellings apart.
    loosely = {plain(name): number for number, name in enumerate(theirs)}
    loosely = loosely if len(loosely) == len(theirs) else {}
    exactly = {name: number for number, name in enumerate(theirs)}
    numbers = np.array([exactly.get(name, loosely.get(plain(name), -1)) for name in names], int)
    if (numbers < 0).all():
        raise UserError(
            f"{dataset.root}: its classes ({_some(theirs)}) include none of the model's "
            f"({_some(names)}); match them with `rename` in an experiment file"
        )
    unmatched = {
        "model": [name for name, number in zip(names, numbers, strict=True) if number < 0],
        "data": [name for number, name in enumerate(theirs) if number not in numbers],
    }
    for side, alone in unmatched.items():
        if alone:
            log.warning("Classes that are only in the %s: %s.", side, _some(alone))
    return numbers


def renumbered(found: Detections, numbers: np.ndarray) -> Detections:
    found = found._replace(labels=numbers[found.labels])
    return found.select(found.labels >= 0)


def detect_images(
    detector: Detector, dataset: Dataset, images: np.ndarray, threshold: float = SCORING_THRESHOLD
) -> list[Detections]:
    """What mAP scores, with the dataset's class numbers."""
    numbers = class_numbers(detector.signature.classes, dataset)
    detector = detector.with_cap(detection_cap(dataset))
    decoded = ordered_map(
        lambda image: load_image(dataset.path(image), dataset.digests[image]), images, _READERS
    )
    return [renumbered(detector.candidates(image, threshold), numbers) for image in decoded]


def detect_split(detector: Detector, dataset: Dataset, split: str) -> list[Detections]:
    return detect_images(detector, dataset, dataset.split(split))


def detect_quantised(
    target: str | None, model: "Model", dataset: Dataset, split: str
) -> list[Detections] | None:
    """What the model's export would find, if `target` is in INT8; otherwise None."""
    if not target or target.startswith(COMMAND_PREFIX):
        return None
    if not Target.parse(target).backend.calibrated:
        return None
    detector = Detector(load_on(target, model.network, dataset), model.signature)
    return detect_split(detector, dataset, split)


def score_split(
    found: list[Detections], dataset: Dataset, split: str, threshold: float | None = None
) -> Accuracy:
    return score_images(dataset, dataset.split(split), found, threshold)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
