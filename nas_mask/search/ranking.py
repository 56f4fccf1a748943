"""A steadier score than mAP, for choosing between models on a small selection split.

mAP counts every class alike, so a class with a handful of boxes supplies most of its noise.
"""

from collections.abc import Mapping

import numpy as np

from nas_mask.metrics.scores import Accuracy

# A class counts in proportion to its boxes, as if it had no fewer and no more than these.
_FEWEST_BOXES, _ENOUGH_BOXES = 20, 100


def ranking_score(accuracy: Accuracy, measure: str, boxes: Mapping[str, int]) -> float:
    """`measure`, with less weight on the classes that have few `boxes` in the split."""
    plain: float = getattr(accuracy, measure)
    counts = np.clip([boxes.get(n, 0) for n in accuracy.per_class], _FEWEST_BOXES, _ENOUGH_BOXES)
    if len(set(counts)) < 2:
        return plain
    scores = [getattr(own, measure) for own in accuracy.per_class.values()]
    return plain + float((counts / counts.sum() - 1 / len(counts)) @ scores)
