"""OpenVINO, on x86 processors."""

import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from nas_mask.base.errors import DiskError, UserError, import_extra
from nas_mask.data.letterbox import GREY, PIXEL_SCALE, to_pixels
from nas_mask.deploy.backends.base import Backend, Int8, companion
from nas_mask.deploy.detector import Runtime

if TYPE_CHECKING:
    from nas_mask.deploy.convert.source import ExportSource


def import_openvino() -> ModuleType:
    # Importing it reports to its makers, unless its telemetry package seems to be absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_extra("openvino", "openvino")


@cache
def _core() -> Any:
    """One for good: cores freed out of order leave a dead signal stack, and Ctrl-C then crashes."""
    core = import_openvino().Core()
    core.set_property({"ENABLE_MMAP": False})  # or it keeps the file mapped
    return core


def _cause(error: RuntimeError) -> str:
    """Its messages begin with the lines of its own source that they passed."""
    return str(error).strip().rpartition("\n")[2]


class OpenVinoRuntime:
    prepare = staticmethod(to_pixels)

    def __init__(self, path: Path, threads: int = 1) -> None:
        core = _core()
        # It would pick bf16 on some processors, and pin threads.
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
        }
        try:
            model = core.read_model(path, companion(path, ".bin"))
            self._request = core.compile_model(model, "CPU", settings).create_infer_request()
        except RuntimeError as error:
            raise UserError(f"{path}: OpenVINO cannot load it ({_cause(error)})") from error
        self._input = self._request.get_input_tensor().data
        self._outputs = [tensor.data for tensor in self._request.output_tensors]

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        self._input[0] = pixels
        self._request.infer(share_outputs=True)
        return [level.copy() for level in self._outputs]


class OpenVino(Backend):
    file = "model.openvino.xml"
    companions = (".bin",)
    releases_gil = on_calling_thread = True

    def require(self, device: str) -> None:
        import_openvino()

    def graph(self, source: "ExportSource") -> Any:
        return source.onnx()

    def export(self, source: "ExportSource", path: Path) -> None:
        """The file takes 8-bit pixels, which an INT8 network can use as they are."""
        openvino = import_openvino()
        try:
            model = _core().read_model(self.graph(source).SerializeToString())
        except RuntimeError as error:
            raise UserError(f"OpenVINO cannot convert this network ({_cause(error)})") from error
        steps = openvino.preprocess.PrePostProcessor(model)
        image = steps.input()
        image.tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
        image.model().set_layout(openvino.Layout("NCHW"))
        image.preprocess().convert_element_type(openvino.Type.f32).mean(GREY).scale(1 / PIXEL_SCALE)
        model = steps.build()
        try:
            openvino.save_model(model, path, compress_to_fp16=False)
        except RuntimeError as error:
            raise DiskError(f"{path}: cannot be written ({_cause(error)})") from error

    def load(self, path: Path, device: str, threads: int) -> Runtime:
        return OpenVinoRuntime(path, threads)


class OpenVinoInt8(Int8, OpenVino):
    file = "model.int8.openvino.xml"

    def graph(self, source: "ExportSource") -> Any:
        return source.quantised_onnx()
