"""Decoded images, written once per machine and mapped by all of its trials."""

import hashlib
import mmap
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from nas_mask.base.errors import DiskError
from nas_mask.base.files import replacing
from nas_mask.base.machine import cache_dir, total_memory, usable_cores
from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image
from nas_mask.data.letterbox import GREY, fit, fitted_sizes

RESIDENT_LIMIT = total_memory() // 4
_KEEP_SECONDS = 7 * 86400


class _Layout:
    """Each image is fitted to `side`, framed by one grey pixel, and stored as RGBA."""

    def __init__(self, dataset: Dataset, side: int) -> None:
        self.side = side
        self.sizes = fitted_sizes(dataset.sizes, side)
        self.offsets = np.concatenate([[0], np.cumsum((self.sizes + 2).prod(axis=1))])
        # Interpolation reads, with weight zero, up to a row past the last image.
        self.byte_count = 4 * (int(self.offsets[-1]) + side + 4)
        name = hashlib.sha256(dataset.digests.tobytes()).hexdigest()[:16]
        self.path = cache_dir() / f"images-{name}-{side}.rgba"

    def is_written(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self.byte_count


class ImageCache(_Layout):
    """A dataset's images at one input size, as one flat array."""

    def __init__(self, dataset: Dataset, side: int) -> None:
        super().__init__(dataset, side)
        fill_cache(dataset, [side])
        with open(self.path, "r+b") as file:
            os.utime(self.path)
            # Shared, since a private mapping larger than memory is refused. Nothing writes to it.
            self._mapping = mmap.mmap(file.fileno(), 0)
        self.pixels = np.frombuffer(self._mapping, np.int32)

    @property
    def streams(self) -> bool:
        return self.byte_count > RESIDENT_LIMIT

    def image(self, image: int) -> np.ndarray:
        """[height, width, 4], of which the first three channels are RGB."""
        width, height = self.sizes[image]
        framed = self.pixels[self.offsets[image] : self.offsets[image + 1]].view(np.uint8)
        return framed.reshape(height + 2, width + 2, 4)[1:-1, 1:-1]

    def release(self) -> None:
        """Hands the pages read so far back to the system, if the cache is a large one."""
        if self.streams:
            self._mapping.madvise(mmap.MADV_DONTNEED)


def fill_cache(dataset: Dataset, sides: Sequence[int]) -> None:
    """Decodes each image once, for all of the input sizes that are not yet stored."""
    layouts = [_Layout(dataset, side) for side in sorted(set(sides))]
    if all(layout.is_written() for layout in layouts):
        return
    with FileLock(cache_dir() / "images.lock"), ExitStack() as stack:
        missing = [layout for layout in layouts if not layout.is_written()]
        if not missing:
            return
        _make_room(sum(layout.byte_count for layout in missing), [own.path for own in layouts])
        files = []
        for layout in missing:
            file = stack.enter_context(open(stack.enter_context(replacing(layout.path)), "wb"))
            file.truncate(layout.byte_count)
            files.append(file.fileno())

        def store(image: int) -> None:
            decoded = load_image(dataset.path(image), dataset.digests[image])
            for layout, descriptor in zip(missing, files, strict=True):
                fitted = fit(decoded, layout.side)
                framed = cv2.copyMakeBorder(
                    fitted, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=[GREY] * 3
                )
                pixels = cv2.cvtColor(framed, cv2.COLOR_RGB2RGBA)
                if os.pwrite(descriptor, pixels.data, 4 * layout.offsets[image]) < pixels.nbytes:
                    raise DiskError(f"{layout.path}: cannot be written (the disk is full)")

        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(store, range(len(dataset.files))))


def _make_room(needed: int, wanted: list[Path]) -> None:
    """Removes what killed writers left, what is a week unused, then the oldest until it fits."""
    folder = cache_dir()
    for leftover in folder.glob(".*.images-*.rgba"):
        leftover.unlink()
    for path in sorted(folder.glob("images-*.rgba"), key=lambda path: path.stat().st_mtime):
        stale = path.stat().st_mtime < time.time() - _KEEP_SECONDS
        if path not in wanted and (stale or shutil.disk_usage(folder).free < needed):
            with suppress(PermissionError):
                path.unlink()
    if shutil.disk_usage(folder).free < needed:
        raise DiskError(
            f"{folder}: the decoded images need {needed / 2**30:.1f} GiB, more than is free; "
            "choose another disk with --cache-dir"
        )
