"""The one way from an image to a network's input."""

import cv2
import numpy as np

GREY = 114
PIXEL_SCALE = 1 / 64  # inputs are (RGB - GREY) * PIXEL_SCALE, so that padding is zero


def fitted_sizes(sizes: np.ndarray, side: int) -> np.ndarray:
    """Widths and heights once the longer edge is `side`."""
    return np.maximum(1, np.rint(sizes * side / sizes.max(axis=-1, keepdims=True))).astype(int)


def fit(image: np.ndarray, side: int) -> np.ndarray:
    width, height = fitted_sizes(np.array(image.shape[1::-1]), side).tolist()
    # Exact halvings are cheap, and keep the last, bilinear step from skipping pixels.
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, (width, height))


def to_input(fitted: np.ndarray, side: int) -> np.ndarray:
    """Places a fitted image in the top left of a [3, side, side] input."""
    height, width = fitted.shape[:2]
    planes = np.full((3, side, side), GREY, np.uint8)
    planes[:, :height, :width] = cv2.split(fitted)[:3]
    canvas = planes.astype(np.float32)
    canvas -= GREY
    canvas *= PIXEL_SCALE
    return canvas


def letterbox(image: np.ndarray, side: int) -> np.ndarray:
    return to_input(fit(image, side), side)


def to_image(boxes: np.ndarray, image_size: np.ndarray, side: int) -> np.ndarray:
    """Maps corners from the network's input to the pixels of an image of (width, height)."""
    scale = (image_size / fitted_sizes(image_size, side)).astype(np.float32)
    corners = np.clip(boxes.reshape(-1, 2, 2) * scale, 0, image_size.astype(np.float32))
    return corners.reshape(-1, 4)
