"""Writes a detector's findings: drawn images or video, heat maps and JSON."""

import json
import os
from contextlib import ExitStack, closing
from itertools import count, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.outputs import Output
from nas_mask.base.progress import Progress, Watcher
from nas_mask.base.signals import StopRequest
from nas_mask.base.values import Value
from nas_mask.data.drawing import draw_boxes, draw_heat, encode_image
from nas_mask.data.letterbox import fitted_sizes
from nas_mask.data.readers.tree import is_image
from nas_mask.deploy.pipeline import DetectorPool, ordered_map
from nas_mask.deploy.sources import STREAM_NAME, Frame, Source, video_path
from nas_mask.models.detections import Detections, as_records, class_scores, one_per_object
from nas_mask.models.signature import Signature

DETECTIONS_FILE = "detections.json"
_KIND = "predict"


class Predicted(Value):
    frames: int
    detections: int
    file: str


def confidence_map(raw: np.ndarray, signature: Signature, image: np.ndarray) -> np.ndarray:
    """The best score of any level at each place, over the part of the input that is image."""
    scores, start = class_scores(raw, signature).max(axis=1), 0
    size = signature.size
    heat = np.zeros((size.height, size.width), np.float32)
    per_cell = len(signature.priors) // len(signature.strides)
    for stride in signature.strides:
        level = scores[start : (start := start + size.area // stride**2 * per_cell)]
        level = level.reshape(size.height // stride, size.width // stride, -1)
        heat = np.maximum(heat, cv2.resize(level.max(axis=2), size))
    width, height = fitted_sizes(np.array(image.shape[1::-1]), signature.size)
    return heat[:height, :width]


def drawing_names(names: list[str], heatmap: bool) -> dict[str, list[str]]:
    """For each file of a source, the names of its drawing and its heat map. No two are alike."""
    usual = (".jpg", ".jpeg", ".png", ".mp4")
    taken = {name.lower() for name in names if name.lower().endswith(usual)}

    def free(stem: str, suffix: str) -> str:
        options = (f"{stem}{f'.{number}' * (number > 1)}{suffix}" for number in count(1))
        taken.add((chosen := next(own for own in options if own.lower() not in taken)).lower())
        return chosen

    drawings = {}
    for name in names:
        stem, suffix = (name, ".jpg") if is_image(name) else (os.path.splitext(name)[0], ".mp4")
        drawings[name] = [name if name.lower().endswith(usual) else free(stem, suffix)]
        drawings[name] += [free(f"{stem}.heat", suffix)] if heatmap else []
    return drawings


class _Video:
    """An .mp4 file. OpenCV reports no failure to write, so it is read back."""

    def __init__(self, path: Path, fps: float, first: np.ndarray) -> None:
        self._path, self._size, self._frames = path, first.shape[1::-1], 0
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        self._writer = cv2.VideoWriter(video_path(path), codec, fps, self._size)

    def add(self, bgr: np.ndarray) -> None:
        resized = bgr.shape[1::-1] != self._size  # a stream can come back with another size
        self._writer.write(cv2.resize(bgr, self._size) if resized else bgr)
        self._frames += 1

    def finish(self) -> None:
        self._writer.release()
        if cv2.VideoCapture(str(self._path)).get(cv2.CAP_PROP_FRAME_COUNT) != self._frames:
            raise DiskError(f"{self._path}: cannot be written; is the disk full?")


class _Drawn(NamedTuple):
    frame: Frame
    found: Detections
    pictures: list[np.ndarray]  # BGR, still to be added to videos


class Predictor:
    """Decoding, detecting with drawing, and writing each run on their own threads."""

    def __init__(
        self, model: Path, source: Source, out: Path, threshold: float | None, heatmap: bool
    ) -> None:
        self._source, self._threshold, self._heatmap = source, threshold, heatmap
        _pass_over_drawings(source, out)
        self._names = drawing_names(list(source.files) or [STREAM_NAME], heatmap)
        names = [name for own in self._names.values() for name in own]
        self._output = Output(out, _KIND, [DETECTIONS_FILE, *names], source.files.values())
        self._pool = DetectorPool(model, parallel=source.length != 1 and not source.live)
        self._classes = self._pool.first.signature.classes
        if heatmap and not self._pool.first.has_maps:
            raise UserError(f"{model}: gives no raw maps, which --heatmap needs")
        self._videos: list[_Video] = []
        self._filming: str | None = None

    def run(self, max_frames: int | None, watch: Watcher) -> Predicted:
        """Ctrl-C ends it cleanly, which is how a camera is stopped."""
        frames = detections = 0
        expected = min(self._source.length or 1e9, max_frames or 1e9)
        with ExitStack() as stack:
            self._folder = stack.enter_context(self._output.staging())
            listing = stack.enter_context((self._folder / DETECTIONS_FILE).open("w"))
            stop = stack.enter_context(StopRequest())
            stream = stack.enter_context(closing(iter(self._source)))
            seen = (own for own in takewhile(lambda _: not stop, stream) if own.image is not None)
            drawn = ordered_map(self._draw, islice(seen, max_frames), self._pool.workers)
            stack.callback(drawn.close)
            listing.write("[")
            for frame, found, _ in stack.enter_context(closing(ordered_map(self._film, drawn, 1))):
                place = {"frame": frame.number} if frame.fps else {}
                for record in as_records(found, self._classes, file_name=frame.name, **place):
                    listing.write("," * bool(detections) + "\n" + json.dumps(record))
                    detections += 1
                frames += 1
                if frames % 25 == 0:
                    watch(Progress(f"{frames:,} images", min(1, frames / expected), None))
            listing.write("\n]\n")
            self._finish_videos()
        file = str(self._output.folder / DETECTIONS_FILE)
        return Predicted(frames=frames, detections=detections, file=file)

    def _draw(self, frame: Frame) -> _Drawn:
        image, pictures = frame.image, []
        assert image is not None
        with self._pool.borrow() as detector:
            if self._heatmap:
                raw = detector.raw(image)
                found = one_per_object(detector.decode(raw, image, self._threshold))
                pictures.append(draw_heat(image, confidence_map(raw, detector.signature, image)))
            else:
                found = detector(image, self._threshold)
        pairs = zip(found.labels, found.scores, strict=True)
        captions = [f"{self._classes[label]} {score:.2f}" for label, score in pairs]
        pictures.insert(0, draw_boxes(image, found.boxes, found.labels, captions))
        frame = frame._replace(image=None)
        if frame.fps:
            return _Drawn(frame, found, [cv2.cvtColor(p, cv2.COLOR_RGB2BGR, p) for p in pictures])
        for path, picture in zip(self._paths(frame), pictures, strict=True):
            path.write_bytes(encode_image(picture, path.suffix))
        return _Drawn(frame, found, [])

    def _film(self, drawn: _Drawn) -> _Drawn:
        frame, _, pictures = drawn
        if frame.fps:
            if frame.name != self._filming:
                self._finish_videos()
                self._videos = [_Video(own, frame.fps, pictures[0]) for own in self._paths(frame)]
                self._filming = frame.name
            for video, picture in zip(self._videos, pictures, strict=True):
                video.add(picture)
        return drawn

    def _finish_videos(self) -> None:
        while self._videos:
            self._videos.pop().finish()

    def _paths(self, frame: Frame) -> list[Path]:
        paths = [self._folder / name for name in self._names[frame.name]]
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        return paths


def _pass_over_drawings(source: Source, out: Path) -> None:
    """Where `out` lies inside the source, its earlier drawings are no part of the source."""
    if source.folder is None or source.folder.resolve() not in out.resolve().parents:
        return
    inside = out.resolve().relative_to(source.folder.resolve())
    for drawing in Output(out, _KIND).earlier_files():
        source.files.pop(str(inside / drawing.relative_to(out)), None)
    if not source.files or any(Path(name).is_relative_to(inside) for name in source.files):
        raise UserError(f"{out}: holds some of the originals; choose another --out")
