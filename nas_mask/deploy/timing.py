"""A measured latency, and the names of the targets that it can be measured on."""

import re
from typing import Any, NamedTuple

from nas_mask.base.values import Value, pick
from nas_mask.deploy.backends import BACKENDS, Backend

COMMAND_PREFIX = "command:"
_THREADS = re.compile(r"[-_ ]([1-9]\d{0,2})[-_ ]?threads?$", re.IGNORECASE)


class Target(NamedTuple):
    """A backend on a device, written like `onnx-cpu` or `openvino-int8-cpu-4threads`."""

    backend_name: str
    device: str
    threads: int = 1

    @classmethod
    def parse(cls, text: str) -> "Target":
        targets = {
            f"{name}-{device}": (name, device)
            for name, backend in BACKENDS.items()
            for device in backend.devices * backend.is_target
        }
        threads = _THREADS.search(text)
        name = pick("target", _THREADS.sub("", text), [*targets, f"{COMMAND_PREFIX}PROGRAM"])
        return cls(*targets[name], int(threads[1]) if threads else 1)

    @classmethod
    def of(cls, given: "str | Target") -> "Target":
        return given if isinstance(given, Target) else cls.parse(given)

    @property
    def backend(self) -> Backend:
        return BACKENDS[self.backend_name]

    def __str__(self) -> str:
        return f"{self.backend_name}-{self.device}" + f"-{self.threads}threads" * (self.threads > 1)


def target_name(given: Any) -> str:
    """The one spelling of a target. Raises a ValueError, for a validator."""
    text = str(given).strip()
    if text.lower().startswith(COMMAND_PREFIX) and (command := text[len(COMMAND_PREFIX) :].strip()):
        return COMMAND_PREFIX + command
    return str(Target.parse(text))


class Timing(Value):
    """Of the network alone, at batch 1."""

    device: str
    latency_ms: float
    calibration_ms: float  # of a fixed network, timed in turns with it; 1 if there is none

    def at_calibration(self, calibration_ms: float) -> float:
        """The latency on this device when the calibration network takes `calibration_ms`."""
        return self.latency_ms * calibration_ms / self.calibration_ms
