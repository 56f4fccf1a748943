"""Anchor boxes fitted to a dataset, by k-means on 1 - IoU."""

import numpy as np

ANCHOR_METHODS = ("kmeans", "kmeans++", "stock")
# Darknet's anchors for COCO at input 416, by their number.
STOCK_ANCHORS = {
    6: [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)],
    9: [
        (10, 13),
        (16, 30),
        (33, 23),
        (30, 61),
        (62, 45),
        (59, 119),
        (116, 90),
        (156, 198),
        (373, 326),
    ],
}
_MAX_BOXES = 3000
_RUNS = 5


def shape_iou(shapes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """[shapes, anchors] IoU of boxes that share a centre."""
    overlap = np.minimum(shapes[:, :1], anchors[:, 0]) * np.minimum(shapes[:, 1:], anchors[:, 1])
    return overlap / (shapes.prod(axis=1)[:, None] + anchors.prod(axis=1) - overlap)


def mean_iou(shapes: np.ndarray, anchors: np.ndarray) -> float:
    return float(shape_iou(shapes, anchors).max(axis=1).mean())


def fit_anchors(shapes: np.ndarray, count: int, method: str) -> np.ndarray:
    """The best of several seeded runs, as [count, 2] from small to large."""
    random = np.random.default_rng(0)
    shapes = random.permutation(shapes.astype(np.float32))[:_MAX_BOXES]
    runs = [_refine(shapes, _seeds(shapes, count, method, random)) for _ in range(_RUNS)]
    best = max(runs, key=lambda anchors: mean_iou(shapes, anchors))
    return best[np.argsort(best.prod(axis=1))]


def _seeds(shapes: np.ndarray, count: int, method: str, random: np.random.Generator) -> np.ndarray:
    if method == "kmeans":
        return random.choice(shapes, count, replace=len(shapes) < count)
    chosen = random.choice(shapes, 1)
    while len(chosen) < count:
        chance = (1 - shape_iou(shapes, chosen).max(axis=1).astype(float)) ** 2 + 1e-12
        chosen = np.concatenate([chosen, random.choice(shapes, 1, p=chance / chance.sum())])
    return chosen


def _refine(shapes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    logs = np.log(shapes)
    for _ in range(25):
        nearest = shape_iou(shapes, anchors).argmax(axis=1)
        members = np.bincount(nearest, minlength=len(anchors))
        # A geometric mean, because IoU cares about ratios.
        sums = np.stack([np.bincount(nearest, side, len(anchors)) for side in logs.T], axis=1)
        anchors[members > 0] = np.exp(sums[members > 0] / members[members > 0, None])
    return anchors
