"""The places where latency is measured: a runtime on this machine, or the user's own command."""

import math
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from filelock import FileLock

from nas_mask.base.errors import UserError, import_extra
from nas_mask.base.machine import cache_dir, processor_name
from nas_mask.base.values import digest
from nas_mask.data.shape import InputShape
from nas_mask.deploy.ncnn_format import write_ncnn
from nas_mask.deploy.onnx_format import quick_graph
from nas_mask.deploy.runtimes import NcnnRuntime, OnnxRuntime, Runtime, TorchRuntime
from nas_mask.deploy.stopwatch import time_in_turns
from nas_mask.deploy.timing import COMMAND_PREFIX, Timing
from nas_mask.models.architecture import Architecture
from nas_mask.models.network import Network
from nas_mask.training.hardware import resolve_device
from nas_mask.training.quiet import QuietSlot

_COMMAND_TIMEOUT = 300
_CALIBRATION = {"size": 224, "widths": [48, 96, 128], "neck_widths": 48}


def check_target(target: str) -> None:
    """Refuses a target that this machine cannot time."""
    if target == "torch-cuda" and resolve_device("auto") != "cuda":
        raise UserError("the target torch-cuda needs a GPU, and torch sees none")
    if target == "ncnn-cpu" or "{ncnn}" in target:
        import_extra("ncnn", "ncnn")


def device_name(target: str) -> str:
    if target.startswith(COMMAND_PREFIX):
        return "the command's device"
    return torch.cuda.get_device_name() if target == "torch-cuda" else processor_name()


def load_on(target: str, network: Network) -> Runtime:
    if target == "onnx-cpu":
        return OnnxRuntime(quick_graph(network))
    if target == "ncnn-cpu":
        with tempfile.TemporaryDirectory() as scratch:
            write_ncnn(network, param := Path(scratch, "model.ncnn.param"))
            return NcnnRuntime(param)
    return TorchRuntime(network, target.removeprefix("torch-"))


def time_calls(target: str, calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """On a CPU by this thread's own clock, which stands still while other processes run."""
    if target == "torch-cuda":
        with QuietSlot(torch.device("cuda")).held():
            return time_in_turns(calls, seconds)
    with _one_thread():
        return time_in_turns(calls, seconds, time.thread_time)


def network_call(runtime: Runtime, size: InputShape) -> Callable[[], object]:
    return partial(runtime, np.random.default_rng(0).standard_normal(size.chw, np.float32))


def time_networks(target: str, networks: Sequence[Network], seconds: float = 0.12) -> list[Timing]:
    """All in one pass, in turns with the calibration network."""
    check_target(target)
    if target.startswith(COMMAND_PREFIX):
        times, calibration = [_time_network_by_command(target, own) for own in networks], 1.0
    else:
        calls = [network_call(load_on(target, own), own.architecture.size) for own in networks]
        *times, calibration = time_calls(target, [*calls, calibration_call(target)], seconds)
    device = device_name(target)
    return [Timing(device=device, latency_ms=own, calibration_ms=calibration) for own in times]


@cache
def calibration_call(target: str) -> Callable[[], object]:
    with torch.random.fork_rng(devices=[]):
        network = Network(Architecture.parse(_CALIBRATION), classes=3)
    return network_call(load_on(target, network), network.architecture.size)


@contextmanager
def _one_thread() -> Iterator[None]:
    with ExitStack() as restoring:
        for count, limit in (
            (torch.get_num_threads, torch.set_num_threads),
            (cv2.getNumThreads, cv2.setNumThreads),
        ):
            restoring.callback(limit, count())
            limit(1)
        yield


def _time_network_by_command(target: str, network: Network) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        if "{ncnn}" in target:
            write_ncnn(network, path := Path(scratch, "model.ncnn.param"))
        else:
            (path := Path(scratch, "model.onnx")).write_bytes(quick_graph(network))
        return time_by_command(target, path, network.architecture.size)


def time_by_command(target: str, path: Path, size: InputShape) -> float:
    """Runs the command, without a shell and one at a time, and reads its last line."""
    command = target.removeprefix(COMMAND_PREFIX)
    values = {"onnx": path, "ncnn": path, "size": size, **size._asdict()}
    try:
        words = shlex.split(command if re.search("{onnx}|{ncnn}", command) else command + " {onnx}")
        words = [
            re.sub("{(onnx|ncnn|size|width|height)}", lambda m: str(values[m[1]]), word)
            for word in words
        ]
        with FileLock(cache_dir() / f"command-{digest(command)}.lock"):
            ended = subprocess.run(
                words, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT, check=False
            )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise UserError(f"the timing command '{command}' did not run: {error}") from error
    last = ended.stdout.strip().rpartition("\n")[2].strip().removesuffix("ms")
    with suppress(ValueError):
        if not ended.returncode and 0 < float(last) < math.inf:
            return float(last)
    raise UserError(
        f"the timing command '{command}' must print milliseconds as its last line; it exited with "
        f"{ended.returncode} and printed: {(ended.stdout + ended.stderr).strip()[-200:]}"
    )
