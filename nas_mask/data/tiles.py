"""Cuts a large input into overlapping tiles, so that the network's own input stays small.

Each place of the input belongs to one tile, which sees it with some surroundings. So the tiles'
predictions join into those of one input, and no object is found twice for lying in an overlap.
Exports and checkpoints rely on this layout: it is part of their format.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nas_mask.data.letterbox import GREY
from nas_mask.data.shape import MAX_STRIDE, InputShape

SMALLEST_TILE, LARGEST_TILE = 256, 4096  # an input up to the largest tile is run whole
USUAL_TILE = 1024
_LEAST_OVERLAP = 128  # with 64, objects at the seams cost 0.002 to 0.01 mAP50-95
_PADDING = np.full((1, 1, 3), GREY, np.uint8)  # for a tile that the image does not reach


class Tile(NamedTuple):
    """In the input's pixels."""

    left: int
    top: int
    part: tuple[int, int, int, int]  # the corners of what it predicts for


class Tiling(NamedTuple):
    """An input that is run whole is its own single tile."""

    size: InputShape  # of the whole input
    shape: InputShape  # of a tile, which is what the network takes
    tiles: tuple[Tile, ...]

    @staticmethod
    @lru_cache(maxsize=64)
    def of(size: InputShape, tile: InputShape | None = None) -> "Tiling":
        if tile:
            shape = InputShape(*map(min, size, tile))
        else:
            shape = size if max(size) <= LARGEST_TILE else InputShape(*map(_snug_side, size))
        across, down = map(_spans, size, shape)
        tiles = (
            Tile(left, top, (x, y, right, bottom))
            for top, y, bottom in down
            for left, x, right in across
        )
        return Tiling(size, shape, tuple(tiles))

    @property
    def is_whole(self) -> bool:
        return len(self.tiles) == 1

    @property
    def tile(self) -> InputShape | None:
        return None if self.is_whole else self.shape

    def cut(self, fitted: np.ndarray) -> Iterator[np.ndarray]:
        """The pixels of each tile, from an image that has been fitted to the input."""
        for left, top, _ in self.tiles:
            pixels = fitted[top : top + self.shape.height, left : left + self.shape.width]
            yield pixels if pixels.size else _PADDING

    def fullest(self, boxes: np.ndarray) -> int:
        """The number of the tile whose part holds the centres of most boxes."""
        parts = np.array([own.part for own in self.tiles])[:, None]
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = ((parts[..., :2] <= centres) & (centres < parts[..., 2:])).all(axis=-1)
        return int(inside.sum(axis=1).argmax())


def overlap(side: int) -> int:
    """Between tiles of this side, at the least: an eighth, in whole cells for each of the two."""
    return max(_LEAST_OVERLAP, 2 * MAX_STRIDE * (side // (16 * MAX_STRIDE)))


def _count(length: int, side: int) -> int:
    return 1 if side >= length else -((overlap(side) - length) // (side - overlap(side)))


def _snug_side(length: int) -> int:
    """The smallest side that needs no more tiles than the usual one, and overlaps as much."""
    count = _count(length, USUAL_TILE)
    covered = length + (count - 1) * overlap(USUAL_TILE)
    return MAX_STRIDE * -(-covered // (count * MAX_STRIDE))


def _spans(length: int, side: int) -> list[tuple[int, int, int]]:
    """Along one axis: where each tile starts, and where its part starts and ends."""
    gaps, spare = _count(length, side) - 1, (length - side) // MAX_STRIDE
    starts = [MAX_STRIDE * (spare * number // max(1, gaps)) for number in range(gaps + 1)]
    seams = [MAX_STRIDE * ((a + side + b) // (2 * MAX_STRIDE)) for a, b in pairwise(starts)]
    return list(zip(starts, [0, *seams], [*seams, length], strict=True))
