"""A detector's speed: the network alone, and from image to detections."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.values import Value
from nas_mask.data.dataset import Dataset
from nas_mask.data.demo import draw_scene
from nas_mask.data.images import load_image
from nas_mask.data.shape import InputShape, Size
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.targets import (
    check_target,
    device_name,
    load_on,
    network_call,
    time_by_command,
    time_calls,
    time_networks,
)
from nas_mask.deploy.timing import COMMAND_PREFIX
from nas_mask.models.checkpoint import Model

_IMAGES = 8
_SECONDS_EACH = 0.4


class Speed(Value):
    latency_ms: float  # the network alone
    end_to_end_ms: float | None  # letterbox, network, decoding and NMS; None for a command
    fps: float  # of the network alone
    target: str
    device: str
    threads: int = 1
    batch: int = 1
    size: Size


def sample_images(dataset: Dataset | None, split: str) -> list[np.ndarray]:
    """Spread over a split, or drawn scenes at a camera's size if there is no dataset."""
    if dataset is None:
        random = np.random.default_rng(0)
        return [cv2.resize(draw_scene(random)[0][..., ::-1], (640, 480)) for _ in range(_IMAGES)]
    images = dataset.split(split)
    return [
        load_image(dataset.path(i)) for i in images[:: max(1, len(images) // _IMAGES)][:_IMAGES]
    ]


def time_detectors(
    target: str, detectors: Sequence[Detector], images: list[np.ndarray]
) -> list[Speed]:
    """All in one pass."""

    def detect_all(detector: Detector) -> None:
        for image in images:
            detector(image)

    calls: list[Callable[[], object]] = []
    for detector in detectors:
        calls += [
            network_call(detector.runtime, detector.signature.size),
            partial(detect_all, detector),
        ]
    times = time_calls(target, calls, _SECONDS_EACH)
    return [
        _speed(target, detector.signature.size, network, whole / len(images))
        for detector, network, whole in zip(detectors, times[::2], times[1::2], strict=True)
    ]


def bench_models(models: Sequence[Model], target: str, dataset: Dataset | None) -> list[Speed]:
    check_target(target)
    if target.startswith(COMMAND_PREFIX):
        timings = time_networks(target, [model.network for model in models])
        pairs = zip(models, timings, strict=True)
        return [_speed(target, model.signature.size, own.latency_ms) for model, own in pairs]
    detectors = [Detector(load_on(target, model.network), model.signature) for model in models]
    return time_detectors(target, detectors, sample_images(dataset, "val"))


def bench_export(path: Path, target: str | None, dataset: Dataset | None) -> Speed:
    detector = Detector.load(path, threads=1)
    if target and target.startswith(COMMAND_PREFIX):
        size = detector.signature.size
        return _speed(target, size, time_by_command(target, path.absolute(), size))
    own = "onnx-cpu" if path.suffix == ".onnx" else "ncnn-cpu"
    if target not in (None, own):
        raise UserError(f"{path}: runs on {own}; to time it on {target}, give its checkpoint")
    return time_detectors(own, [detector], sample_images(dataset, "val"))[0]


def _speed(
    target: str, size: InputShape, latency_ms: float, end_to_end_ms: float | None = None
) -> Speed:
    return Speed(
        latency_ms=latency_ms,
        end_to_end_ms=end_to_end_ms,
        fps=1000 / latency_ms,
        target=target,
        device=device_name(target),
        size=size.to_json(),
    )
