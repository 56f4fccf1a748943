"""The images that a `Detector` takes from Python."""

import os
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from nas_mask.base.errors import UserError
from nas_mask.data.images import load_image

ImageLike = np.ndarray | Image.Image | str | os.PathLike[str]
_WANTED = (
    "give a path, a PIL image, or an RGB array of [height, width, 3], "
    "as uint8 or as floats from 0 to 1"
)


def is_batch(given: Any) -> bool:
    return isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 4)


def as_rgb(given: Any) -> np.ndarray:
    """As uint8 of [height, width, 3]."""
    if isinstance(given, str | os.PathLike):
        return load_image(os.fspath(given))
    if isinstance(given, Image.Image):
        deep = given.mode.startswith(("I", "F"))  # converting would clip it to white
        given = np.asarray(given if deep else ImageOps.exif_transpose(given).convert("RGB"))
    if not isinstance(given, np.ndarray):
        raise UserError(f"a {type(given).__name__} is not an image; {_WANTED}")
    image = given[..., None] if given.ndim == 2 else given
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.size:
        raise UserError(f"an array of {list(given.shape)} is not an image; {_WANTED}")
    if image.dtype != np.uint8:
        image = _eight_bits(image)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.shape[2] == 1 else image[..., :3]


def _eight_bits(image: np.ndarray) -> np.ndarray:
    if image.dtype.kind not in "fiu" or not 0 <= image.min() <= image.max() <= 255:
        raise UserError(f"this {image.dtype} image has values outside 0 to 255; {_WANTED}")
    # Resampling overshoots 1 a little, and no real image of 0 to 255 stays under 2.
    scale = 255 if image.dtype.kind == "f" and image.max() < 2 else 1
    return np.rint(image.astype(np.float32) * scale).clip(max=255).astype(np.uint8)
