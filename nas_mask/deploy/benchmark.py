"""A detector's speed: the network alone, and from image to detections."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.values import Value
from nas_mask.data.dataset import Dataset
from nas_mask.data.demo import draw_scene
from nas_mask.data.images import load_image
from nas_mask.data.shape import InputShape, Size
from nas_mask.deploy.backends import backend_name, backend_of
from nas_mask.deploy.command import time_by_command
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.targets import check_target, device_name, load_on, time_calls, time_networks
from nas_mask.deploy.timing import COMMAND_PREFIX, Target

if TYPE_CHECKING:
    from nas_mask.models.checkpoint import Model

_IMAGES, _TIMED_PIXELS = 8, 8 * 1024**2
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
        scenes = (draw_scene(random)[0][..., ::-1] for _ in range(_IMAGES))
        return [cv2.resize(scene, (640, 480)) for scene in scenes]
    images = dataset.split(split)
    return [
        load_image(dataset.path(i)) for i in images[:: max(1, len(images) // _IMAGES)][:_IMAGES]
    ]


def time_detectors(
    target: str | Target, detectors: Sequence[Detector], images: list[np.ndarray]
) -> list[Speed]:
    """All in one pass."""
    calls: list[Callable[[], object]] = []
    images = images[: max(1, _TIMED_PIXELS // max(own.signature.size.area for own in detectors))]
    for detector in detectors:
        calls += [detector.network_call(), partial(detector, images)]
    times = time_calls(target, calls, _SECONDS_EACH)
    return [
        _speed(target, detector.signature.size, network, whole / len(images))
        for detector, network, whole in zip(detectors, times[::2], times[1::2], strict=True)
    ]


def load_for_timing(model: "Model", target: str, dataset: Dataset | None) -> Detector:
    """With a dataset, an INT8 target is calibrated on it and detects what its export would."""
    return Detector(load_on(target, model.network, dataset), model.signature)


def bench_models(models: Sequence["Model"], target: str, dataset: Dataset | None) -> list[Speed]:
    check_target(target)
    if target.startswith(COMMAND_PREFIX):
        timings = time_networks(target, [model.network for model in models])
        pairs = zip(models, timings, strict=True)
        return [_speed(target, model.signature.size, own.latency_ms) for model, own in pairs]
    detectors = [load_for_timing(model, target, dataset) for model in models]
    return time_detectors(target, detectors, sample_images(dataset, "val"))


def load_export(path: Path, target: str | None) -> tuple[Detector, Target]:
    """A file as it is timed: in its own runtime, on the device and threads of `target`."""
    place = _export_target(path, target)
    return Detector.load(path, place.threads, place.device), place


def _export_target(path: Path, target: str | None) -> Target:
    backend, name = backend_of(path), str(backend_name(path))
    if target is None:
        return Target(name, backend.devices[0])
    check_target(target)
    wanted = Target.parse(target)
    same_runtime = Path(wanted.backend.file).suffix == Path(backend.file).suffix
    if not same_runtime or wanted.device not in backend.devices:
        own = Target(name, backend.devices[0])
        raise UserError(f"{path}: runs on {own}; to time it on {target}, give its checkpoint")
    return wanted._replace(backend_name=name)


def bench_export(path: Path, target: str | None, dataset: Dataset | None) -> Speed:
    if target and target.startswith(COMMAND_PREFIX):
        tiling = Detector.load(path, threads=1).signature.tiling
        return _speed(target, tiling.size, time_by_command(target, path.absolute(), tiling))
    detector, place = load_export(path, target)
    return time_detectors(place, [detector], sample_images(dataset, "val"))[0]


def _speed(
    target: str | Target, size: InputShape, latency_ms: float, end_to_end_ms: float | None = None
) -> Speed:
    by_command = str(target).startswith(COMMAND_PREFIX)
    return Speed(
        latency_ms=latency_ms,
        end_to_end_ms=end_to_end_ms,
        fps=1000 / latency_ms,
        target=str(target),
        device=device_name(target),
        threads=1 if by_command else Target.of(target).threads,
        size=size.to_json(),
    )
