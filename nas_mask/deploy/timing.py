"""A measured latency, and the names of the targets that it can be measured on."""

from typing import Any

from nas_mask.base.values import Value, pick

TARGETS = ("onnx-cpu", "ncnn-cpu", "torch-cpu", "torch-cuda")
COMMAND_PREFIX = "command:"


def target_name(given: Any) -> str:
    text = str(given).strip()
    if text.lower().startswith(COMMAND_PREFIX) and (command := text[len(COMMAND_PREFIX) :].strip()):
        return COMMAND_PREFIX + command
    return pick("target", text, (*TARGETS, f"{COMMAND_PREFIX}PROGRAM"))


class Timing(Value):
    """Of the network alone, at batch 1."""

    device: str
    latency_ms: float
    calibration_ms: float  # of a fixed network, timed in turns with it; 1 if there is none

    def at_calibration(self, calibration_ms: float) -> float:
        """The latency on this device when the calibration network takes `calibration_ms`."""
        return self.latency_ms * calibration_ms / self.calibration_ms
