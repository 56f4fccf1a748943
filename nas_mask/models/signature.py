"""All that is needed, beside the network, to turn an image into detections."""

from functools import cached_property

import numpy as np
from pydantic import PositiveInt

from nas_mask.base.values import Share, Value
from nas_mask.data.provenance import Provenance
from nas_mask.data.shape import InputShape
from nas_mask.data.tiles import Tiling
from nas_mask.models.decoding import prior_table

DEFAULT_THRESHOLD = 0.25
MAX_DETECTIONS = 300  # in an image, unless the data is more crowded


class Signature(Value):
    classes: tuple[str, ...]
    size: InputShape
    tile: InputShape | None = None  # what the network takes, if not the whole of `size`
    head: str
    strides: tuple[int, ...]
    priors: tuple[tuple[float, float], ...]  # anchors, or one size a level; fine to coarse
    threshold: Share = DEFAULT_THRESHOLD  # the score with the best F1 on training images
    steps: int | None = None  # of the training behind the weights
    max_detections: PositiveInt = MAX_DETECTIONS
    voting: bool = False  # boxes are refined by those that NMS removes
    provenance: Provenance | None = None  # None in files of releases up to 0.3.0

    @property
    def tiling(self) -> Tiling:
        return Tiling.of(self.size, self.tile)

    @cached_property
    def prior_table(self) -> np.ndarray:
        return prior_table(self.strides, self.priors, self.size)
