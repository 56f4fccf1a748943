"""From raw prediction maps to boxes. Written once, for NumPy arrays and torch tensors alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nas_mask.data.shape import InputShape

Array = Any  # a NumPy array or a torch tensor; `xp` is its module
_LARGEST_LOG = 8


def sigmoid(xp: Any, x: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(0.5 * x)


def _anchor_free(xp: Any, shift: Array, size: Array) -> tuple[Array, Array]:
    return shift, xp.exp(size.clip(max=_LARGEST_LOG))


def _yolov4(xp: Any, shift: Array, size: Array) -> tuple[Array, Array]:
    return sigmoid(xp, shift) - 0.5, xp.exp(size.clip(max=_LARGEST_LOG))


def _yolov5(xp: Any, shift: Array, size: Array) -> tuple[Array, Array]:
    return 2 * sigmoid(xp, shift) - 1, (2 * sigmoid(xp, size)) ** 2


class HeadKind(NamedTuple):
    anchored: bool  # three anchors a cell
    objectness: bool  # a logit after the box, by which every class's score is multiplied
    # Raw values -> the centre's shift in cells, and the size as a multiple of the prior's.
    unpack: Callable[[Any, Array, Array], tuple[Array, Array]]
    formula: str  # the same in words, for those who decode an export themselves

    @property
    def priors_per_cell(self) -> int:
        return 3 if self.anchored else 1

    @property
    def first_class(self) -> int:
        return 5 if self.objectness else 4


_ANCHOR_FREE = "shift = (tx, ty) and factor = exp(tw, th)."
HEADS = {
    "anchor_free": HeadKind(False, False, _anchor_free, _ANCHOR_FREE),
    "objectness": HeadKind(False, True, _anchor_free, _ANCHOR_FREE),
    "yolov4": HeadKind(
        True, True, _yolov4, "shift = sigmoid(tx, ty) - 0.5 and factor = exp(tw, th)."
    ),
    "yolov5": HeadKind(
        True, True, _yolov5, "shift = 2 sigmoid(tx, ty) - 1 and factor = (2 sigmoid(tw, th))^2."
    ),
}


def prior_table(
    strides: Sequence[int], shapes: Sequence[Sequence[float]], size: InputShape
) -> np.ndarray:
    """[priors, 5] cell centre, stride and prior size, in the order of `flatten`."""
    levels = []
    for stride, level_shapes in zip(
        strides, np.reshape(shapes, (len(strides), -1, 2)), strict=True
    ):
        xs, ys = ((np.arange(side // stride) + 0.5) * stride for side in size)
        level = np.empty((len(ys), len(xs), len(level_shapes), 5), np.float32)
        level[..., 0], level[..., 1] = xs[:, None], ys[:, None, None]
        level[..., 2], level[..., 3:] = stride, level_shapes
        levels.append(level.reshape(-1, 5))
    return np.concatenate(levels)


def flatten(xp: Any, maps: Sequence[Array], head: HeadKind) -> Array:
    """Fine-to-coarse maps of [batch, channels, height, width] as [batch, priors, values]."""
    batch, values = len(maps[0]), maps[0].shape[1] // head.priors_per_cell
    cells = [level.reshape(batch, level.shape[1], -1).swapaxes(1, 2) for level in maps]
    return xp.concatenate([level.reshape(batch, -1, values) for level in cells], axis=1)


def decode_boxes(xp: Any, raw: Array, priors: Array, head: HeadKind) -> Array:
    """Corners in the input's pixels, from [..., values] predictions and their [..., 5] priors."""
    shift, size = head.unpack(xp, raw[..., :2], raw[..., 2:4])
    centre, half = priors[..., :2] + shift * priors[..., 2:3], 0.5 * size * priors[..., 3:]
    return xp.concatenate([centre - half, centre + half], axis=-1)
