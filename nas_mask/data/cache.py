"""Decoded images, written when a machine first needs them and mapped by all of its trials."""

import hashlib
import mmap
import os
import shutil
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from nas_mask.base.errors import DiskError, SurroundingsError, UserError
from nas_mask.base.files import replacing
from nas_mask.base.machine import cache_dir, total_memory, usable_cores
from nas_mask.base.values import DIGEST_GLOB
from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image
from nas_mask.data.letterbox import GREY, fit, fitted_sizes
from nas_mask.data.shape import InputShape

RESIDENT_LIMIT = total_memory() // 4
_KEEP_SECONDS = 7 * 86400
_DECODER_VERSION = b"2"  # changes when some file would decode to other pixels
_PAGE = 1024  # pixels


class ImageCache:
    """A dataset's images at one input size, as one flat array. `fetch` those to be read from it.

    Each is fitted to `shape`, framed by one grey pixel, and stored as RGBA on pages of its own.
    The file begins as zeros and alpha never is, so it shows by itself what has been written, even
    after a crash. Processes that write one image at once write the same bytes, and need no lock.
    """

    def __init__(
        self,
        dataset: Dataset,
        shape: InputShape,
        threads: int = 1,
        beside: Sequence[InputShape] = (),
    ) -> None:
        """Room is never made at the cost of the sizes `beside` it."""
        self.shape, self.sizes = shape, fitted_sizes(dataset.sizes, shape)
        self._dataset, self._threads, self._path = dataset, threads, _path(dataset, shape)
        self._lengths = (self.sizes + 2).prod(axis=1)
        self.offsets = np.concatenate([[0], np.cumsum(-(-self._lengths // _PAGE) * _PAGE)])
        # Interpolation reads, with weight zero, up to a row past the last image.
        self.byte_count = 4 * (int(self.offsets[-1]) + shape.width + 4)
        with FileLock(cache_dir() / "images.lock"):
            if not (self._path.exists() and self._path.stat().st_size == self.byte_count):
                _make_room(self.byte_count, [_path(dataset, other) for other in beside])
                with replacing(self._path) as scratch, open(scratch, "wb") as file:
                    os.posix_fallocate(file.fileno(), 0, self.byte_count)
            os.utime(self._path)
            self._descriptor = os.open(self._path, os.O_RDWR)
        weakref.finalize(self, os.close, self._descriptor)
        # Shared, since a private mapping larger than memory is refused. Nothing writes through it.
        self._mapping = mmap.mmap(self._descriptor, 0)
        self.pixels = np.frombuffer(self._mapping, np.int32)
        self._fetched = np.zeros(len(self.sizes), bool)

    def fetch(self, images: np.ndarray) -> None:
        _fetch_into([self], np.unique(images[~self._fetched[images]]), self._threads)

    def image(self, image: int) -> np.ndarray:
        """[height, width, 4], of which the first three channels are RGB."""
        self.fetch(np.array([image]))
        width, height = self.sizes[image]
        return self._framed(image).view(np.uint8).reshape(height + 2, width + 2, 4)[1:-1, 1:-1]

    def release(self) -> None:
        """Hands the pages read so far back to the system, if the cache is a large one."""
        if self.byte_count > RESIDENT_LIMIT:
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def _framed(self, image: int) -> np.ndarray:
        return self.pixels[self.offsets[image] :][: self._lengths[image]]

    def _holds(self, image: int) -> bool:
        # Asked of the file first: a fault in the mapping would read ahead through the zeros.
        last = 4 * (self.offsets[image] + self._lengths[image]) - 1
        if os.pread(self._descriptor, 1, last) == b"\0":
            return False
        whole = self._framed(image)[::_PAGE].all()
        self.release()
        return bool(whole)

    def _write(self, image: int, decoded: np.ndarray) -> None:
        fitted = fit(decoded, self.shape)
        framed = cv2.copyMakeBorder(fitted, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=[GREY] * 3)
        pixels = cv2.cvtColor(framed, cv2.COLOR_RGB2RGBA)
        with suppress(OSError):
            if os.pwrite(self._descriptor, pixels.data, 4 * self.offsets[image]) == pixels.nbytes:
                return
        raise DiskError(f"{self._path}: cannot be written; choose another disk with --cache-dir")


def prepare_cache(dataset: Dataset, shapes: Sequence[InputShape], whole: bool = False) -> None:
    """Sets room aside at each size. Images wait for their first use, unless `whole` is asked for.

    Large photos do not wait if there are several sizes, so as to be decoded once for all.
    """
    shapes = sorted(set(shapes))
    caches = [ImageCache(dataset, shape, beside=shapes) for shape in shapes]
    stored_pixels = sum(cache.byte_count for cache in caches) // 4
    if whole or (len(shapes) > 1 and dataset.sizes.prod(axis=1).sum() > stored_pixels):
        _fetch_into(caches, np.arange(len(dataset.files)), usable_cores())


def _fetch_into(caches: Sequence[ImageCache], images: np.ndarray, threads: int) -> None:
    dataset = caches[0]._dataset

    def store(image: int) -> None:
        if missing := [cache for cache in caches if not cache._holds(image)]:
            try:
                decoded = load_image(dataset.path(image), dataset.digests[image])
            except UserError as error:
                advice = "Put the dataset back or name its new place, and run the command again"
                raise SurroundingsError(f"{error}. {advice}") from error
            for cache in missing:
                cache._write(image, decoded)
        for cache in caches:
            cache._fetched[image] = True

    if len(images):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(store, images))


def _path(dataset: Dataset, shape: InputShape) -> Path:
    name = hashlib.sha256(_DECODER_VERSION + dataset.digests.tobytes()).hexdigest()[:16]
    return cache_dir() / f"images-{name}-{shape}.pixels"


def _make_room(needed: int, wanted: list[Path]) -> None:
    """Removes what killed writers left, what is a week unused, then the oldest until it fits."""
    folder = cache_dir()
    # The folder may be one of the user's. The features are a teacher's.
    ours = (f"images-{DIGEST_GLOB}-*.pixels", f"features-{DIGEST_GLOB}-*.pt")
    for leftover in folder.glob(f".*.{ours[0]}"):
        leftover.unlink()
    found = [path for pattern in ours for path in folder.glob(pattern)]
    for path in sorted(found, key=lambda path: path.stat().st_mtime):
        stale = path.stat().st_mtime < time.time() - _KEEP_SECONDS
        if path not in wanted and (stale or shutil.disk_usage(folder).free < needed):
            with suppress(PermissionError):
                path.unlink()
    if shutil.disk_usage(folder).free < needed:
        raise DiskError(
            f"{folder}: the decoded images need another {needed / 2**30:.1f} GiB, more than is "
            "free; choose another disk with --cache-dir"
        )
