"""What scoring yields."""

import numpy as np

from nas_mask.base.values import Value

RECALLS = np.linspace(0, 1, 101)


class ClassAccuracy(Value):
    map50: float
    map: float
    precisions: tuple[float, ...]  # at IoU 0.5, for each of RECALLS


class Accuracy(Value):
    """Means over the classes that occur. Precision, recall and F1 are at `threshold`."""

    map50: float
    map: float
    precision: float
    recall: float
    f1: float
    threshold: float
    images: int
    max_detections: int
    per_class: dict[str, ClassAccuracy]
