"""Writes a detector's findings: drawn images or video, heat maps and JSON."""

import json
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from nas_mask.base.errors import DiskError
from nas_mask.base.files import replacing
from nas_mask.base.progress import Progress, Watcher
from nas_mask.base.signals import StopRequest
from nas_mask.base.values import Value
from nas_mask.data.drawing import draw_boxes, draw_heat, save_image
from nas_mask.data.letterbox import fitted_sizes
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.sources import DETECTIONS_FILE, Frame, ImageSource, VideoSource
from nas_mask.models.detections import Detections, as_records, class_scores
from nas_mask.models.signature import Signature

_WRITES_AHEAD = 8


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


class _Pictures:
    """Images get a file each; the frames of a video go into one."""

    def __init__(self, out: Path, fps: float | None, stack: ExitStack) -> None:
        self._out, self._fps, self._stack = out, fps, stack
        self._videos: dict[str, cv2.VideoWriter] = {}

    def add(self, frame: Frame, kind: str, image: np.ndarray) -> None:
        path = self._out / frame.name
        if self._fps is None:
            usual = path.suffix.lower() in (".jpg", ".jpeg", ".png") and not kind
            save_image(path if usual else path.with_name(f"{path.name}{kind}.jpg"), image)
            return
        if kind not in self._videos:
            target = path.with_name(f"{path.stem}{kind}.mp4")
            scratch = self._stack.enter_context(replacing(target))
            writer = cv2.VideoWriter(
                str(scratch), cv2.VideoWriter.fourcc(*"mp4v"), self._fps, image.shape[1::-1]
            )
            self._stack.callback(writer.release)
            if not writer.isOpened():
                raise DiskError(f"{target}: cannot be written")
            self._videos[kind] = writer
        self._videos[kind].write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))


def predict_to_folder(
    detector: Detector,
    source: ImageSource | VideoSource,
    out: Path,
    threshold: float | None,
    heatmap: bool,
    max_frames: int | None,
    watch: Watcher,
) -> Predicted:
    """Ctrl-C ends it cleanly, which is how a camera is stopped."""
    source.keep_clear_of(out)
    classes, frames, detections = detector.signature.classes, 0, 0
    with ExitStack() as stack:
        stop = stack.enter_context(StopRequest())
        listing = stack.enter_context(
            stack.enter_context(replacing(out / DETECTIONS_FILE)).open("w")
        )
        pictures = _Pictures(out, source.fps, stack.enter_context(ExitStack()))
        painter, pending = stack.enter_context(ThreadPoolExecutor(1)), deque[Future[None]]()

        def paint(frame: Frame, raw: np.ndarray, found: Detections) -> None:
            captions = [
                f"{classes[n]} {s:.2f}" for n, s in zip(found.labels, found.scores, strict=True)
            ]
            pictures.add(frame, "", draw_boxes(frame.image, found.boxes, found.labels, captions))
            if heatmap:
                heat = confidence_map(raw, detector.signature, frame.image)
                pictures.add(frame, ".heat", draw_heat(frame.image, heat))

        listing.write("[")
        for frame in islice(source, max_frames):
            found = detector.decode(raw := detector.raw(frame.image), frame.image, threshold)
            pending.append(painter.submit(paint, frame, raw, found))
            if len(pending) > _WRITES_AHEAD:
                pending.popleft().result()
            place = {"frame": frame.number} if source.fps else {}
            for record in as_records(found, classes, file_name=frame.name, **place):
                listing.write("," * bool(detections) + "\n" + json.dumps(record))
                detections += 1
            frames += 1
            if frames % 25 == 0:
                watch(Progress(f"{frames:,} images", min(1, frames / (source.length or 1e9)), None))
            if stop:
                break
        listing.write("\n]\n")
        for painted in pending:
            painted.result()
    return Predicted(frames=frames, detections=detections, file=str(out / DETECTIONS_FILE))
