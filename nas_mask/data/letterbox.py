"""The one way from an image to a network's input."""

import threading
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from nas_mask.data.shape import InputShape

GREY = 114
PIXEL_SCALE = 1 / 64  # inputs are (RGB - GREY) * PIXEL_SCALE, so that padding is zero

ImageSize = tuple[int, ...] | np.ndarray  # width and height


def fitted_sizes(sizes: np.ndarray, shape: InputShape) -> np.ndarray:
    """The largest widths and heights, in the proportions of `sizes`, that fit into `shape`."""
    # Whole numbers up to one division, so that a half rounds alike for every implementation.
    longest = (sizes * shape[::-1]).max(axis=-1, keepdims=True)
    return np.maximum(1, np.rint(sizes * shape.area / longest)).astype(int)


class _Placement(NamedTuple):
    size: tuple[int, int]  # fitted
    zoom: np.ndarray  # [4], from corners in the input to corners in the image
    limit: np.ndarray  # [4], the image's far edges


@lru_cache(maxsize=256)  # a video's frames are all of one size
def _placement(width: int, height: int, shape: InputShape) -> _Placement:
    extent = np.array([width, height])
    fitted = fitted_sizes(extent, shape)
    zoom, limit = np.tile([extent / fitted, extent], 2).astype(np.float32)
    return _Placement(tuple(fitted.tolist()), zoom, limit)


def fit(image: np.ndarray, shape: InputShape) -> np.ndarray:
    width, height = _placement(*image.shape[1::-1], shape).size
    # Exact halvings keep the last, bilinear step from skipping pixels.
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, (width, height))


def normalised(pixels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    # One pass that converts, scales and shifts: twice as fast as NumPy's three.
    return cv2.addWeighted(pixels, PIXEL_SCALE, pixels, 0, -GREY * PIXEL_SCALE, out, cv2.CV_32F)


class Canvas(threading.local):
    """An input that is used again, so its padding is written once. Each thread has its own."""

    _layout: tuple[tuple[int, ...], InputShape] | None = None

    def __call__(self, fitted: np.ndarray, shape: InputShape) -> np.ndarray:
        """Places a fitted image in the top left. The next call overwrites the result."""
        if self._layout != (fitted.shape, shape):
            height, width = fitted.shape[:2]
            self._input = canvas = np.empty(shape.chw, np.float32)
            canvas[:, height:] = canvas[:, :height, width:] = 0
            self._places = list(canvas[:, :height, :width])
            self._planes = list(np.empty((3, height, width), np.uint8))
            self._layout = fitted.shape, shape
        for plane, place in zip(cv2.split(fitted, self._planes), self._places, strict=False):
            normalised(plane, place)
        return self._input


def to_input(fitted: np.ndarray, shape: InputShape) -> np.ndarray:
    """Places a fitted image in the top left of a new [3, height, width] input."""
    return Canvas()(fitted, shape)


def to_pixels(fitted: np.ndarray, shape: InputShape) -> np.ndarray:
    """The same as uint8 of [height, width, 3], for a runtime that normalises it itself."""
    below, right = shape.height - fitted.shape[0], shape.width - fitted.shape[1]
    return cv2.copyMakeBorder(fitted, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def to_image(boxes: np.ndarray, image_size: ImageSize, shape: InputShape) -> np.ndarray:
    """Maps corners from the network's input to the pixels of an image of (width, height)."""
    _, zoom, limit = _placement(*image_size, shape)
    return np.minimum(np.maximum(boxes * zoom, 0), limit)
