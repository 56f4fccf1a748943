"""Frames from images, videos, cameras and streams."""

import math
import os
import threading
import time
from collections.abc import Generator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.images import DamagedImageError, load_image
from nas_mask.data.readers.tree import VIDEO_SUFFIXES, Tree, is_image
from nas_mask.deploy.pipeline import ordered_map, worker_count

STREAM_NAME = "camera"  # a stream's address may hold a password, so it is never shown
STALL_SECONDS = 2.0  # without a frame, after which a live signal counts as lost
_RETRY_SECONDS = 0.5
_TIMEOUTS = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5000]
_USUAL_FPS = 30.0

# FFmpeg would print its own errors, with the address in them.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


class Frame(NamedTuple):
    name: str  # a file's path within the source
    number: int
    image: np.ndarray | None  # RGB; None stands for a lost signal
    fps: float | None = None  # None for a still image
    seconds: float | None = None  # into a video, or since a live source was opened


Frames = Generator[Frame, None, None]


class Source:
    """Something to iterate for frames."""

    live = False
    folder: Path | None = None
    length: int | None = None  # in frames, if that is known
    files: dict[str, Path]  # by the name that their frames get

    def __iter__(self) -> Frames:
        raise NotImplementedError


class Files(Source):
    """An image, a video, or all of both below a folder."""

    def __init__(self, path: Path) -> None:
        alone = not path.is_dir()
        self.folder = None if alone else path
        root = path.absolute().parent if alone else path.absolute()
        found = [str(path.absolute())] if alone else Tree(root).files
        self.files = {
            os.path.relpath(file, root): Path(file)
            for file in found
            if alone or is_image(file) or file.lower().endswith(VIDEO_SUFFIXES)
        }
        if not self.files:
            raise UserError(f"{path}: holds no images or videos")
        self.length = len(self.files) if all(map(is_image, self.files)) else None
        if alone and not self.length:
            self.length = _frame_count(_open(str(path), str(path)))

    def __iter__(self) -> Frames:
        for still, group in groupby(enumerate(self.files), lambda pair: is_image(pair[1])):
            if still:
                yield from filter(None, ordered_map(self._still, group, worker_count()))
                continue
            for _, name in group:
                address = str(self.files[name])
                try:
                    yield from _recorded(_open(address, address), name, address)
                except UserError as error:
                    self._skip(error)

    def _still(self, numbered: tuple[int, str]) -> Frame | None:
        number, name = numbered
        try:
            return Frame(name, number, load_image(self.files[name]))
        except DamagedImageError as error:
            self._skip(error)
            return None

    def _skip(self, error: UserError) -> None:
        if len(self.files) == 1:
            raise error
        log.warning("%s; skipped.", error)


class RemoteVideo(Source):
    """A URL with an end, of which no frame may be dropped."""

    def __init__(self, capture: cv2.VideoCapture) -> None:
        self._capture, self.length, self.files = capture, _frame_count(capture), {}

    def __iter__(self) -> Frames:
        return _recorded(self._capture, STREAM_NAME, "the stream")


class Live(Source):
    """A camera or stream. A thread keeps up with it, and the caller gets the newest frame.

    While the signal is lost it reconnects, and yields a frame without an image now and then.
    It ends only when the signal has been lost for `patience` seconds.
    """

    live = True

    def __init__(self, address: str | int, capture: cv2.VideoCapture, patience: float) -> None:
        self._address, self._capture, self._patience = address, capture, patience
        self._fps, self.files = _frame_rate(capture), {}
        self._changed, self._done = threading.Condition(), threading.Event()
        self._newest: np.ndarray | None = None
        self._count, self._dropped = 0, False

    def __iter__(self) -> Frames:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        started = last_seen = time.monotonic()
        try:
            while time.monotonic() - last_seen < self._patience:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._newest is not None or self._dropped, STALL_SECONDS
                    )
                    image, count = self._newest, self._count
                    self._newest, self._dropped = None, self._dropped and image is not None
                now = time.monotonic()
                if image is not None:
                    image, last_seen = cv2.cvtColor(image, cv2.COLOR_BGR2RGB), now
                number = count - (image is not None)
                yield Frame(STREAM_NAME, number, image, self._fps, round(now - started, 3))
            log.warning("No signal for %.0f s; stopped.", self._patience)
        finally:
            self._done.set()
            reader.join(1)

    def _read(self) -> None:
        capture = self._capture
        while not self._done.is_set():
            read, image = capture.read()
            with self._changed:
                if read:
                    self._newest, self._count = image, self._count + 1
                self._dropped |= not read
                self._changed.notify()
            if not read:
                capture.release()
                if not self._done.wait(_RETRY_SECONDS):
                    capture = _capture(self._address)
        capture.release()


def open_source(source: str | Path | int, patience: float = math.inf) -> Source:
    """`patience` is how many seconds a live source may be lost before it ends."""
    text, path = str(source), Path(str(source))
    if path.is_dir() or path.is_file():
        return Files(path)
    if not (path.exists() or text.isdigit() or "://" in text):
        raise UserError(f"{text}: no such file or folder")
    address = int(text) if text.isdigit() else text
    capture = _open(address, "the stream" if "://" in text else text)
    # A camera's protocol may report a length that means nothing.
    if text.lower().startswith(("http:", "https:", "ftp:", "file:")) and _frame_count(capture):
        return RemoteVideo(capture)
    return Live(address, capture, patience)


def video_path(path: Path | str) -> str:
    """OpenCV crashes on a name that is not UTF-8."""
    if (text := str(path)) != (legible := text.encode(errors="replace").decode()):
        raise UserError(f"{legible}: a video's path must be UTF-8; rename it")
    return text


def _capture(address: str | int) -> cv2.VideoCapture:
    if isinstance(address, str) and "://" in address:
        return cv2.VideoCapture(address, cv2.CAP_FFMPEG, _TIMEOUTS)
    return cv2.VideoCapture(video_path(address) if isinstance(address, str) else address)


def _open(address: str | int, shown: str) -> cv2.VideoCapture:
    capture = _capture(address)
    if not capture.isOpened():
        raise UserError(f"{shown}: cannot be opened as a video or a camera")
    return capture


def _frame_rate(capture: cv2.VideoCapture) -> float:
    fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps <= 1000 else _USUAL_FPS


def _frame_count(capture: cv2.VideoCapture) -> int | None:
    return max(0, int(capture.get(cv2.CAP_PROP_FRAME_COUNT))) or None


def _recorded(capture: cv2.VideoCapture, name: str, shown: str) -> Frames:
    """Every frame of a video. One that is cut short ends with a lost signal."""
    fps, length, number = _frame_rate(capture), _frame_count(capture), 0
    try:
        while (read := capture.read())[0]:
            image = cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB, read[1])
            yield Frame(name, number, image, fps, number / fps)
            number += 1
    finally:
        capture.release()
    if not number:
        raise UserError(f"{shown}: has no frame that can be decoded")
    if length and number < 0.95 * length - 1:
        log.warning("%s ended after %d of its %d frames.", shown, number, length)
        yield Frame(name, number, None, fps, number / fps)
