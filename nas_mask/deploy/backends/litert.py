"""LiteRT, formerly TensorFlow Lite, for Android and ARM boards."""

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from nas_mask.base.errors import UserError, import_extra
from nas_mask.base.files import MIB, read_bytes
from nas_mask.data.letterbox import normalised, to_pixels
from nas_mask.data.shape import InputShape
from nas_mask.deploy.backends.base import Backend, Int8
from nas_mask.deploy.detector import Runtime

if TYPE_CHECKING:
    from nas_mask.deploy.convert.source import ExportSource


def _import_litert() -> ModuleType:
    return import_extra("ai_edge_litert.interpreter", "litert")


class LiteRtRuntime:
    """Its tensors are [1, height, width, channels]."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        content = read_bytes(path, 2048 * MIB)
        try:
            interpreter = _import_litert().Interpreter(model_content=content, num_threads=threads)
            interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise UserError(f"{path}: LiteRT cannot load it ({error})") from error
        self._interpreter, self._input = interpreter, interpreter.get_input_details()[0]
        self._outputs = [output["index"] for output in interpreter.get_output_details()]

    def prepare(self, fitted: np.ndarray, size: InputShape) -> np.ndarray:
        pixels = to_pixels(fitted, size)
        return pixels if self._input["dtype"] == np.uint8 else normalised(pixels)

    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        self._interpreter.set_tensor(self._input["index"], canvas[None])
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(own).transpose(0, 3, 1, 2) for own in self._outputs]


class LiteRt(Backend):
    file = "model.tflite"
    releases_gil = on_calling_thread = True

    def require(self, device: str) -> None:
        _import_litert()

    def export(self, source: "ExportSource", path: Path) -> None:
        from nas_mask.deploy.convert.litert_ops import translate

        ranges = source.activations.ranges if self.calibrated else None
        path.write_bytes(translate(source.plain_onnx(), ranges))

    def load(self, path: Path, device: str, threads: int) -> Runtime:
        return LiteRtRuntime(path, threads)


class LiteRtInt8(Int8, LiteRt):
    file = "model.int8.tflite"
