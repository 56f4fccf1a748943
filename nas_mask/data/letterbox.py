"""The one way from an image to a network's input."""

import cv2
import numpy as np

from nas_mask.data.shape import InputShape

GREY = 114
PIXEL_SCALE = 1 / 64  # inputs are (RGB - GREY) * PIXEL_SCALE, so that padding is zero


def fitted_sizes(sizes: np.ndarray, shape: InputShape) -> np.ndarray:
    """The largest widths and heights, in the proportions of `sizes`, that fit into `shape`."""
    # Whole numbers up to one division, so that a half rounds alike for every implementation.
    longest = (sizes * shape[::-1]).max(axis=-1, keepdims=True)
    return np.maximum(1, np.rint(sizes * shape.area / longest)).astype(int)


def fit(image: np.ndarray, shape: InputShape) -> np.ndarray:
    width, height = fitted_sizes(np.array(image.shape[1::-1]), shape).tolist()
    # Exact halvings are cheap, and keep the last, bilinear step from skipping pixels.
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, (width, height))


def to_input(fitted: np.ndarray, shape: InputShape) -> np.ndarray:
    """Places a fitted image in the top left of a [3, height, width] input."""
    height, width = fitted.shape[:2]
    canvas = np.empty(shape.chw, np.float32)
    canvas[:, height:] = canvas[:, :height, width:] = 0
    for plane, place in zip(cv2.split(fitted), canvas[:, :height, :width], strict=False):
        # One pass that converts, scales and shifts: twice as fast as NumPy's three.
        cv2.addWeighted(plane, PIXEL_SCALE, plane, 0, -GREY * PIXEL_SCALE, place, cv2.CV_32F)
    return canvas


def to_pixels(fitted: np.ndarray, shape: InputShape) -> np.ndarray:
    """The same as uint8 of [height, width, 3], for a runtime that normalises it itself."""
    below, right = shape.height - fitted.shape[0], shape.width - fitted.shape[1]
    return cv2.copyMakeBorder(fitted, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)


def letterbox(image: np.ndarray, shape: InputShape) -> np.ndarray:
    return to_input(fit(image, shape), shape)


def to_image(boxes: np.ndarray, image_size: np.ndarray, shape: InputShape) -> np.ndarray:
    """Maps corners from the network's input to the pixels of an image of (width, height)."""
    scale = (image_size / fitted_sizes(image_size, shape)).astype(np.float32)
    corners = np.clip(boxes.reshape(-1, 2, 2) * scale, 0, image_size.astype(np.float32))
    return corners.reshape(-1, 4)
