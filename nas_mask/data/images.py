"""The one image loader: by content, upright, as 8-bit RGB."""

import hashlib
import io
import warnings
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB, read_bytes
from nas_mask.data.dataset import THUMBNAIL_SIDE

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
MAX_IMAGE_BYTES = 512 * MIB
MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class DamagedImageError(UserError):
    """The file is no image, or is cut short."""


class Probe(NamedTuple):
    width: int
    height: int
    orientation: int
    digest: int
    thumbnail: np.ndarray


def content_digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def load_image(path: Path | str, digest: int | None = None) -> np.ndarray:
    """Decodes a file; with `digest`, only if its bytes are still those that were indexed."""
    content = read_bytes(path, MAX_IMAGE_BYTES)
    if digest is not None and content_digest(content) != digest:
        raise UserError(f"{path}: the data changed: this image differs from the one in the run")
    _header(content, path)
    return _decode(content, path, cv2.IMREAD_COLOR_RGB)


def probe_image(path: str) -> Probe:
    """Checks a file and measures it. A JPEG is decoded at a fraction of its size, for speed."""
    content = read_bytes(path, MAX_IMAGE_BYTES)
    header = _header(content, path)
    orientation = header.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in header.info else 1
    if header.format in ("JPEG", "MPO") and min(header.size) >= 8 * THUMBNAIL_SIDE:
        width, height = header.size[::-1] if orientation in (5, 6, 7, 8) else header.size
        grey = _decode(content, path, cv2.IMREAD_REDUCED_GRAYSCALE_8)
        # The last row and column stand for part of a block; stretch back before shrinking.
        grey = cv2.resize(grey, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
        grey = grey[: height // 2, : width // 2]
    else:
        grey = _decode(content, path, cv2.IMREAD_GRAYSCALE)
        height, width = grey.shape
    grey = cv2.resize(grey, (THUMBNAIL_SIDE * 8,) * 2, interpolation=cv2.INTER_LINEAR)
    thumbnail = cv2.resize(grey, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    return Probe(width, height, orientation, content_digest(content), thumbnail.ravel())


def _header(content: bytes, path: Path | str) -> Image.Image:
    too_large = f"{path}: has more pixels than the limit of {MAX_PIXELS:,}"
    try:
        header = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, ValueError) as error:
        raise DamagedImageError(f"{path}: is not a {', '.join(_FORMATS)} image") from error
    if header.width * header.height > MAX_PIXELS:
        raise UserError(too_large)
    return header


def _decode(content: bytes, path: Path | str, flags: int) -> np.ndarray:
    image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if image is None:
        raise DamagedImageError(f"{path}: is truncated or damaged")
    return image
