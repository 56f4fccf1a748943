"""Boxes that shrink to nothing at the network's input size."""

import math
from typing import NamedTuple

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset, spans
from nas_mask.data.shape import LARGEST_SIDE, MAX_STRIDE, InputShape

MIN_BOX_SIDE = 2  # pixels of the input; a thinner box does not reach the loss
_REFUSED_SHARE, _WARNED_SHARE = 0.9, 0.1


class Vanishing(NamedTuple):
    share: float
    file: str  # one that has such a box
    advice: str


def vanishing_boxes(dataset: Dataset, images: np.ndarray, size: InputShape) -> Vanishing | None:
    """The boxes of `images` that are too thin at `size` to reach the loss, if there are any."""
    sides = dataset.box_shapes(images, size).min(axis=1)
    if not (lost := sides < MIN_BOX_SIDE).any():
        return None
    # Half as much again leaves room for the zooming of augmentation.
    zoom = 1.5 * MIN_BOX_SIDE / np.percentile(sides[lost], 10)
    enough = InputShape(*(MAX_STRIDE * math.ceil(side * zoom / MAX_STRIDE) for side in size))
    mend = "cut the images into smaller ones"
    if max(enough) <= LARGEST_SIDE:
        mend = f"use a size of {enough} or more"
    cause = f"{lost.sum():,} of {len(sides):,} boxes are under {MIN_BOX_SIDE} px at input {size}"
    example = images[spans(dataset.starts, images)[0][lost.argmax()]]
    advice = f"{cause}, so they are not trained on"
    if lost.mean() >= _WARNED_SHARE:
        advice += f"; {mend}"
    return Vanishing(float(lost.mean()), dataset.files[example], advice)


def check_visible(dataset: Dataset, split: str, size: InputShape) -> None:
    """Refuses to train if nearly no box would reach the loss, and warns if many would not."""
    tiny = vanishing_boxes(dataset, dataset.split(split), size)
    if tiny and tiny.share >= _REFUSED_SHARE:
        raise UserError(f"{dataset.root}: leaves next to nothing to learn from: {tiny.advice}")
    if tiny and tiny.share >= _WARNED_SHARE:
        log.warning("Data: %s.", tiny.advice)
