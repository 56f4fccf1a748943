"""Measures latency on a target: a backend on this machine, or the user's own command."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.machine import processor_name, usable_cores
from nas_mask.data.dataset import Dataset
from nas_mask.deploy.backends import BACKENDS
from nas_mask.deploy.command import command_format, time_by_command
from nas_mask.deploy.detector import Runtime, network_call
from nas_mask.deploy.stopwatch import time_in_turns
from nas_mask.deploy.timing import COMMAND_PREFIX, Target, Timing

if TYPE_CHECKING:
    from nas_mask.models.network import Network

_CALIBRATION = {"size": 224, "widths": [48, 96, 128], "neck_widths": 48}


def check_target(target: str) -> None:
    """Refuses a target that this machine cannot time."""
    if target.startswith(COMMAND_PREFIX):
        backend = BACKENDS[command_format(target) or "onnx"]
        backend.require(backend.devices[0])
        return
    try:
        place = Target.parse(target)
    except ValueError as error:  # a run's own target, without the plugin that added it
        raise UserError(f"{error}; a plugin's target needs its --plugin") from error
    place.backend.require(place.device)
    if place.threads > usable_cores():
        raise UserError(f"the target {target} needs more cores than the {usable_cores()} here")


def device_name(target: str | Target) -> str:
    if str(target).startswith(COMMAND_PREFIX):
        return "the command's device"
    if Target.of(target).device != "cuda":
        return processor_name()
    if torch := sys.modules.get("torch"):
        return str(torch.cuda.get_device_name())
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).partition("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return "an NVIDIA GPU"


def load_on(target: str, network: "Network", dataset: Dataset | None = None) -> Runtime:
    """An INT8 target is calibrated on `dataset`; without one, only its speed means anything."""
    from nas_mask.deploy.convert.source import ExportSource

    place, source = Target.parse(target), ExportSource.for_timing(network, dataset)
    try:
        return place.backend.load_source(source, place.device, place.threads)
    except OSError as error:  # converters work through temporary files
        raise DiskError(f"{tempfile.gettempdir()}: cannot hold the model ({error})") from error


def time_calls(
    target: str | Target, calls: Sequence[Callable[[], object]], seconds: float
) -> list[float]:
    """Milliseconds per call, with OpenCV and torch held to the target's threads."""
    place, torch = Target.of(target), sys.modules.get("torch")
    pools = [(cv2.getNumThreads, cv2.setNumThreads)]
    with ExitStack() as stack:
        if torch and place.device == "cuda":
            from nas_mask.training.quiet import QuietSlot

            stack.enter_context(QuietSlot(torch.device("cuda")).held())
        elif torch:
            pools.append((torch.get_num_threads, torch.set_num_threads))
        for count, limit in pools:
            stack.callback(limit, count())
            limit(place.threads)
        return time_in_turns(calls, seconds, place.backend.clock(place.device, place.threads))


def time_networks(
    target: str, networks: Sequence["Network"], seconds: float = 0.12
) -> list[Timing]:
    """All in one pass, in turns with the calibration network."""
    check_target(target)
    if target.startswith(COMMAND_PREFIX):
        times, calibration = [_time_network_by_command(target, own) for own in networks], 1.0
    else:
        calls = [_tile_call(target, own) for own in networks]
        *each, calibration = time_calls(target, [*calls, calibration_call(target)], seconds)
        counts = [len(own.architecture.tiling.tiles) for own in networks]
        times = [count * own for count, own in zip(counts, each, strict=True)]
    device = device_name(target)
    return [Timing(device=device, latency_ms=own, calibration_ms=calibration) for own in times]


@cache
def calibration_call(target: str) -> Callable[[], object]:
    import torch

    from nas_mask.models.architecture import Architecture
    from nas_mask.models.network import Network

    with torch.random.fork_rng(devices=[]):
        network = Network(Architecture.parse(_CALIBRATION), classes=3)
    return _tile_call(target, network)


def _tile_call(target: str, network: "Network") -> Callable[[], object]:
    return network_call(load_on(target, network), network.architecture.tiling.shape)


def _time_network_by_command(target: str, network: "Network") -> float:
    from nas_mask.deploy.convert.source import ExportSource

    backend = BACKENDS[command_format(target) or "onnx"]
    with tempfile.TemporaryDirectory() as scratch:
        backend.export(ExportSource.for_timing(network), path := Path(scratch, backend.file))
        return time_by_command(target, path, network.architecture.tiling)
