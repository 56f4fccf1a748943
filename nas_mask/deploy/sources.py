"""Frames from an image, a folder, a video or a camera."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.images import DamagedImageError, load_image
from nas_mask.data.readers.tree import Tree, is_image

DETECTIONS_FILE = "detections.json"
_USUAL_FPS = 30.0


class Frame(NamedTuple):
    name: str  # a file's path within the source
    number: int
    image: np.ndarray  # RGB


class ImageSource:
    fps = None

    def __init__(self, path: Path) -> None:
        self.root = path.absolute() if path.is_dir() else path.absolute().parent
        self.files = (
            [Path(file) for file in Tree(self.root).images()]
            if path.is_dir()
            else [path.absolute()]
        )
        self.length: int | None = len(self.files)
        if not self.files:
            raise UserError(f"{path}: holds no images")

    def keep_clear_of(self, out: Path) -> None:
        """Refuses to draw over the originals, and passes over earlier drawings."""
        if out.resolve() == self.root.resolve():
            raise UserError(
                f"{out}: holds the originals, which would be drawn over; choose another --out"
            )
        inside = self.root / os.path.relpath(out.resolve(), self.root.resolve())
        if (inside / DETECTIONS_FILE).exists():
            self.files = [file for file in self.files if not file.is_relative_to(inside)]
        if any(file.is_relative_to(inside) for file in self.files):
            raise UserError(f"{out}: holds some of the originals; choose another --out")

    def __iter__(self) -> Iterator[Frame]:
        for number, file in enumerate(self.files):
            try:
                yield Frame(str(file.relative_to(self.root)), number, load_image(file))
            except DamagedImageError as error:
                if len(self.files) == 1:
                    raise
                log.warning("%s; skipped.", error)


class VideoSource:
    def __init__(self, address: str) -> None:
        is_file = Path(address).is_file()
        self._capture = cv2.VideoCapture(
            int(address) if address.isdigit() and not is_file else address
        )
        # A stream's address may hold a password.
        self.name = Path(address).name if is_file else "camera"
        self._file = Path(address) if is_file else None
        self._shown = address if is_file or address.isdigit() else "the stream"
        if not self._capture.isOpened():
            raise UserError(f"{self._shown}: cannot be opened as a video or a camera")
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT))) or None

    def keep_clear_of(self, out: Path) -> None:
        if self._file and self._file.resolve() == (out / f"{self._file.stem}.mp4").resolve():
            raise UserError(
                f"{out}: holds the original, which would be drawn over; choose another --out"
            )

    def __iter__(self) -> Iterator[Frame]:
        number = 0
        try:
            while (read := self._capture.read())[0]:
                yield Frame(self.name, number, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB))
                number += 1
        finally:
            self._capture.release()
        if not number:
            raise UserError(f"{self._shown}: has no frame that can be decoded")
        if self.length and number < 0.95 * self.length:
            log.warning("%s ended after %d of its %d frames.", self._shown, number, self.length)


def open_source(source: str | Path | int) -> ImageSource | VideoSource:
    address, path = str(source), Path(str(source))
    if path.is_dir() or (path.is_file() and is_image(address)):
        return ImageSource(path)
    if path.exists() or address.isdigit() or "://" in address:
        return VideoSource(address)
    raise UserError(f"{address}: no such file or folder")
