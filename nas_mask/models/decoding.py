"""From raw prediction maps to boxes. Written once, for NumPy arrays and torch tensors alike."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nas_mask.data.shape import InputShape
from nas_mask.data.tiles import Tiling

Array = Any  # a NumPy array or a torch tensor; `xp` is its module
BINS = 12
PRIOR_CELLS = 2.5  # the side of a prior that is no anchor
_LARGEST_LOG, _LEAST_CELLS = 8, 0.05


def sigmoid(xp: Any, x: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(0.5 * x)


def _anchor_free(xp: Any, box: Array) -> tuple[Array, Array]:
    return box[..., :2], xp.exp(box[..., 2:].clip(max=_LARGEST_LOG))


def _yolov4(xp: Any, box: Array) -> tuple[Array, Array]:
    return sigmoid(xp, box[..., :2]) - 0.5, xp.exp(box[..., 2:].clip(max=_LARGEST_LOG))


def _yolov5(xp: Any, box: Array) -> tuple[Array, Array]:
    doubled = 2 * sigmoid(xp, box)
    return doubled[..., :2] - 1, doubled[..., 2:] ** 2


def bin_distances(xp: Any, like: Array) -> Array:
    """In cells. They spread out for large boxes; a tiny box may lie beside its cell's centre."""
    return (4 / 3) ** xp.arange(BINS, dtype=like.dtype, device=like.device) - 1.75


def _distribution(xp: Any, box: Array) -> tuple[Array, Array]:
    """Each edge is the mean of a distribution over distances (GFL, Li et al. 2020)."""
    logits = box.reshape(*box.shape[:-1], 4, BINS)
    chances = xp.exp(logits - xp.amax(logits, -1)[..., None])
    edges = (chances * bin_distances(xp, box)).sum(-1) / chances.sum(-1)
    before, after = edges[..., :2], edges[..., 2:]
    return (after - before) / 2, (after + before).clip(min=_LEAST_CELLS) / PRIOR_CELLS


class HeadKind(NamedTuple):
    anchored: bool  # three anchors a cell
    objectness: bool  # a logit after the box, by which every class's score is multiplied
    # A box's raw values -> the centre's shift in cells, and the size as a multiple of the prior's.
    unpack: Callable[[Any, Array], tuple[Array, Array]]
    formula: str  # the same in words, for those who decode an export themselves
    binned: bool = False  # logits over `BINS` distances for each edge, in place of four numbers

    @property
    def priors_per_cell(self) -> int:
        return 3 if self.anchored else 1

    @property
    def first_score(self) -> int:
        return 4 * BINS if self.binned else 4

    @property
    def first_class(self) -> int:
        return self.first_score + self.objectness


_ANCHOR_FREE = "shift = (tx, ty) and factor = exp(tw, th)."
_DISTRIBUTION = (
    "An edge's distance is the mean of (4/3)^k - 1.75 under the softmax of its logits k. "
    "shift = (right - left, bottom - top) / 2 and "
    f"factor = max({_LEAST_CELLS}, (left + right, top + bottom)) / {PRIOR_CELLS}."
)
HEADS = {
    "anchor_free": HeadKind(False, False, _anchor_free, _ANCHOR_FREE),
    "objectness": HeadKind(False, True, _anchor_free, _ANCHOR_FREE),
    "distribution": HeadKind(False, True, _distribution, _DISTRIBUTION, binned=True),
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


def joined(
    outputs: Iterable[Sequence[np.ndarray]], tiling: Tiling, strides: Sequence[int], head: HeadKind
) -> np.ndarray:
    """[priors, values] of one input, from the maps of [1, channels, rows, columns] of its tiles."""
    rest = iter(outputs)
    first = next(rest)
    if tiling.is_whole:
        return flatten(np, first, head)[0]
    ends = np.cumsum([tiling.size.area // stride**2 for stride in strides])
    raw = np.empty((ends[-1], first[0].shape[1]), np.float32)
    levels = [
        rows.reshape(tiling.size.height // stride, -1, raw.shape[1])
        for stride, rows in zip(strides, np.split(raw, ends[:-1]), strict=True)
    ]
    for tile, maps in zip(tiling.tiles, chain([first], rest), strict=True):
        left, top, (x, y, right, bottom) = tile
        for s, level, own in zip(strides, levels, maps, strict=True):
            cells = own[0].transpose(1, 2, 0)[(y - top) // s :, (x - left) // s :]
            part = level[y // s : bottom // s, x // s : right // s]
            part[:] = cells[: part.shape[0], : part.shape[1]]
    return raw.reshape(-1, raw.shape[1] // head.priors_per_cell)


def decode_boxes(xp: Any, raw: Array, priors: Array, head: HeadKind) -> Array:
    """Corners in the input's pixels, from [..., values] predictions and their [..., 5] priors."""
    shift, size = head.unpack(xp, raw[..., : head.first_score])
    centre, half = priors[..., :2] + shift * priors[..., 2:3], 0.5 * size * priors[..., 3:]
    return xp.concatenate([centre - half, centre + half], axis=-1)
