"""The interface of a backend."""

import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json
from nas_mask.deploy.detector import Detector, Runtime, read_signature

if TYPE_CHECKING:
    from nas_mask.deploy.convert.source import ExportSource


class Backend(ABC):
    """One runtime at one precision: how to export for it, load, time, and what it may lose.

    Its name in `BACKENDS` is a `--format`, and with each of `devices` a `--target`.
    A subclass sets `file`, and writes `export` and `load`.
    """

    file: str  # such as "model.onnx"; files are given to a backend by their ending
    companions: tuple[str, ...] = ()  # the suffixes of other files that `export` writes beside it
    devices: tuple[str, ...] = ("cpu",)
    max_loss = 0.002  # in mAP50-95, before an export is refused
    raw_tolerance: float | None = 2e-3  # for the raw outputs; None leaves it to mAP
    calibrated = False  # `export` needs training images
    sidecar = True  # the description is a .json file beside `file`, and not inside it
    is_format = True
    is_target = True
    releases_gil = False  # so that several copies on threads beat one with several threads
    on_calling_thread = False  # given one thread, it starts none of its own

    def require(self, device: str) -> None:  # noqa: B027
        """Raises a `UserError` if this machine cannot run it on `device`."""

    @abstractmethod
    def export(self, source: "ExportSource", path: Path) -> None:
        """Writes the network to `path`, and its companions."""

    @abstractmethod
    def load(self, path: Path, device: str, threads: int) -> Runtime:
        """Loads what `export` wrote."""

    def open(self, path: Path, device: str | None, threads: int) -> Detector:
        """Loads the network with its description."""
        sidecar = path.with_suffix(".json")
        if not sidecar.is_file():
            raise UserError(f"{sidecar}: no such file; nas-mask exports it beside {path.name}")
        signature = read_signature(read_json(sidecar), sidecar)
        return Detector(self.load(path, device or self.devices[0], threads), signature)

    def load_source(self, source: "ExportSource", device: str, threads: int) -> Runtime:
        """A network in this runtime, with no file kept."""
        with tempfile.TemporaryDirectory() as scratch:
            self.export(source, path := Path(scratch, self.file))
            return self.load(path, device, threads)

    def clock(self, device: str, threads: int) -> Callable[[], float]:
        """A processor-time clock where that is valid: it stands still while other processes run."""
        if device != "cpu" or threads > 1:
            return time.perf_counter
        return time.thread_time if self.on_calling_thread else time.perf_counter

    def files(self) -> list[str]:
        suffixes = [*self.companions, *[".json"] * self.sidecar]
        return [self.file, *(Path(self.file).with_suffix(suffix).name for suffix in suffixes)]


class Int8:
    """Mixed into a backend that computes in 8 bits."""

    max_loss = 0.03
    raw_tolerance: float | None = None
    calibrated = True


def companion(path: Path, suffix: str) -> Path:
    if not (other := path.with_suffix(suffix)).is_file():
        raise UserError(f"{other}: no such file; it belongs beside {path.name}")
    return other
