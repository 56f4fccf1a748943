"""The one image loader: by content, upright, as 8-bit RGB."""

import hashlib
import io
import struct
import warnings
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB, read_bytes
from nas_mask.data.dataset import THUMBNAIL_SIDE

HEIF_SUFFIXES = (".heic", ".heif", ".hif", ".avif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"),
    *HEIF_SUFFIXES,
)
MAX_IMAGE_BYTES = 512 * MIB
MAX_PIXELS = 150_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
_NO_DATA = -9999  # float rasters mark gaps with this or less
# A JPEG gives the means of blocks of these sides without being decoded in full.
_REDUCED = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4}
_ENOUGH = 24  # blocks a side, for a thumbnail that copies of the image agree on

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


class DamagedImageError(UserError):
    """The file is no image, or is cut short."""


class Probe(NamedTuple):
    width: int
    height: int
    orientation: int
    digest: int
    thumbnail: np.ndarray
    stretched: bool  # its values were spread over 8 bits


def content_digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def load_image(path: Path | str, digest: int | None = None) -> np.ndarray:
    """Decodes an image file to upright, 8-bit RGB, as training sees it.

    Args:
        path: A JPEG, PNG, WebP, BMP, TIFF, HEIC or AVIF file.
        digest: If given, the file's bytes must still be those that were indexed.

    Example:
        >>> height, width, _ = api.load_image("photo.heic").shape
    """
    content = read_bytes(path, MAX_IMAGE_BYTES)
    if digest is not None and content_digest(content) != digest:
        raise UserError(f"{path}: the data changed: this image differs from the one in the run")
    return _pixels(content, path, _header(content, path))[0]


def probe_image(path: str) -> Probe:
    """Checks a file and measures it. A JPEG is decoded at a fraction of its size, for speed."""
    content = read_bytes(path, MAX_IMAGE_BYTES)
    header, orientation, stretched = _header(content, path), 1, False
    if header and "exif" in header.info:
        stored = header.info.get("original_orientation")  # HEIC is turned as it is opened
        orientation = stored or header.getexif().get(ExifTags.Base.Orientation, 1)
    step = next((n for n in _REDUCED if header and min(header.size) >= n * _ENOUGH), 1)
    if header and header.format in ("JPEG", "MPO") and step > 1:
        width, height = header.size[::-1] if orientation in (5, 6, 7, 8) else header.size
        grey = _decode(content, path, _REDUCED[step])
    else:
        pixels, stretched = _pixels(content, path, header)
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        height, width = grey.shape
        if step > 1:
            grey = cv2.resize(grey, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
    rows, columns = _cells(len(grey), height / step), _cells(grey.shape[1], width / step)
    thumbnail = (rows @ grey @ columns.T + 0.5).astype(np.uint8).ravel()
    return Probe(width, height, orientation, content_digest(content), thumbnail, stretched)


@lru_cache(maxsize=1024)
def _cells(count: int, extent: float) -> np.ndarray:
    """[thumbnail side, count] weights that average pixels by area. The last may be partial."""
    edges = np.linspace(0, extent, THUMBNAIL_SIDE + 1, dtype=np.float32)
    weights = np.diff(np.clip(edges[:, None] - np.arange(count, dtype=np.float32), 0, 1), axis=0)
    return weights / weights.sum(axis=1, keepdims=True)


def _header(content: bytes, path: Path | str) -> Image.Image | None:
    """The opened file, within the limit on pixels. None for a TIFF that OpenCV alone reads."""
    too_large = f"{path}: has more pixels than the limit of {MAX_PIXELS:,}"
    try:
        header = Image.open(io.BytesIO(content), formats=_FORMATS)
        pixels = header.width * header.height
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        header = None
        if not (pixels := _tiff_pixels(content)):
            raise DamagedImageError(f"{path}: is not a {', '.join(_FORMATS)} image") from error
    if pixels > MAX_PIXELS:
        raise UserError(too_large)
    return header


def _tiff_pixels(content: bytes) -> int:
    """Pillow has no mode for colour in floats, but can still read the tags."""
    try:
        tags, file = TiffImagePlugin.ImageFileDirectory_v2(content[:8]), io.BytesIO(content)
        file.seek(tags.next)
        with warnings.catch_warnings(action="ignore"):
            tags.load(file)
        return int(tags[TiffImagePlugin.IMAGEWIDTH] * tags[TiffImagePlugin.IMAGELENGTH])
    except (SyntaxError, KeyError, TypeError, ValueError, struct.error):
        return 0


def _pixels(
    content: bytes, path: Path | str, header: Image.Image | None
) -> tuple[np.ndarray, bool]:
    """8-bit RGB, and whether the values were stretched to get it."""
    if header and header.format in ("AVIF", "HEIF"):
        try:
            return np.array(ImageOps.exif_transpose(header).convert("RGB")), False
        except (OSError, ValueError, RuntimeError, EOFError, SyntaxError) as error:
            raise DamagedImageError(f"{path}: is truncated or damaged") from error
    if header and header.format not in ("PNG", "TIFF"):
        return _decode(content, path, cv2.IMREAD_COLOR_RGB), False
    pixels, stretched = _decode(content, path, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR), False
    if pixels.dtype != np.uint8:
        pixels, stretched = _eight_bits(pixels)
    conversion = cv2.COLOR_GRAY2RGB if pixels.ndim == 2 else cv2.COLOR_BGR2RGB
    return cv2.cvtColor(pixels, conversion), stretched


def _eight_bits(pixels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Keeps the high byte of a picture that fills 16 bits, and stretches any other.

    Hot pixels, saturation and areas without data do not count towards the range.
    """
    values = np.nan_to_num(pixels.astype(np.float32), nan=_NO_DATA, posinf=_NO_DATA)
    smooth = cv2.medianBlur(values, 3)
    is_short = pixels.dtype == np.uint16
    valid = smooth[(smooth > 0) & (smooth < 65535) if is_short else smooth > _NO_DATA]
    if not valid.size or valid.min() == valid.max():
        valid = values[values > _NO_DATA]
    low, high = (float(valid.min()), float(valid.max())) if valid.size else (0, 0)
    if is_short and (high - low >= 2**15 or high == low):
        return (pixels >> 8).astype(np.uint8), False
    scaled = (np.clip(values, low, high) - low) * (255 / ((high - low) or 1))
    return scaled.round().astype(np.uint8), True


def _decode(content: bytes, path: Path | str, flags: int) -> np.ndarray:
    image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if image is None:
        raise DamagedImageError(f"{path}: is truncated or damaged")
    return image
