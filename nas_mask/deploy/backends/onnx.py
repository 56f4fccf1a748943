"""ONNX Runtime, on the CPU or through its CUDA provider."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.data.letterbox import Canvas
from nas_mask.deploy.backends.base import Backend, Int8
from nas_mask.deploy.detector import Detector, Runtime, read_signature
from nas_mask.models.detections import Detections

if TYPE_CHECKING:
    from nas_mask.deploy.convert.source import ExportSource

METADATA_KEY = "nas_mask"
_CUDA = "CUDAExecutionProvider"
_NO_CUDA = (
    "onnx-cuda needs a GPU and ONNX Runtime's CUDA provider: "
    "pip uninstall onnxruntime && pip install onnxruntime-gpu"
)

# ONNX Runtime reports usage to its makers unless this is set before its import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class OnnxRuntime:
    def __init__(self, model: Path | bytes, threads: int = 1, device: str = "cpu") -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [(_CUDA, {"use_tf32": "0"})] if device == "cuda" else ["CPUExecutionProvider"]
        try:
            self.session = onnxruntime.InferenceSession(model, options, providers)
        except Exception as error:  # its errors share no base class
            name = model if isinstance(model, Path) else "the exported graph"
            raise UserError(f"{name}: ONNX Runtime cannot load it ({error})") from error
        if device == "cuda" and _CUDA not in self.session.get_providers():
            raise UserError(_NO_CUDA)  # it falls back to the CPU without an error
        self.input = self.session.get_inputs()[0]
        self._name, self.prepare = self.input.name, Canvas()
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map

    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        return list(self.session.run(None, {self._name: canvas[None]}))


class EndToEndDetector(Detector):
    """A graph that holds the resize, decoding and NMS."""

    runtime: OnnxRuntime
    has_maps = False

    def candidates(self, image: np.ndarray, threshold: float | None = None) -> Detections:
        feeds = {
            "image": np.ascontiguousarray(image),
            "threshold": np.array([self.threshold(threshold)], np.float32),
            "max_detections": np.array([self.signature.max_detections], np.int64),
            "object_iou": np.ones(1, np.float32),
        }
        return Detections(*self.runtime.session.run(None, feeds))

    def network_call(self) -> Any:
        image = np.zeros((*self.signature.size[::-1], 3), np.uint8)
        return lambda: self.candidates(image)


class Onnx(Backend):
    file = "model.onnx"
    devices: tuple[str, ...] = ("cpu", "cuda")
    sidecar = False
    releases_gil = on_calling_thread = True

    def require(self, device: str) -> None:
        if device == "cuda":
            import onnxruntime

            if _CUDA not in onnxruntime.get_available_providers():
                raise UserError(_NO_CUDA)

    def graph(self, source: "ExportSource") -> Any:
        return source.onnx()

    def export(self, source: "ExportSource", path: Path) -> None:
        import onnx

        graph = self.graph(source)
        onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(source.description)})
        onnx.save(graph, path)

    def load(self, path: Path, device: str, threads: int) -> Runtime:
        return OnnxRuntime(path, threads, device)

    def load_source(self, source: "ExportSource", device: str, threads: int) -> Runtime:
        return OnnxRuntime(self.graph(source).SerializeToString(), threads, device)

    def open(self, path: Path, device: str | None, threads: int) -> Detector:
        """By what the file holds, since users rename it."""
        runtime = OnnxRuntime(path, threads, device or "cpu")
        if METADATA_KEY not in runtime.metadata:
            from nas_mask.deploy.backends.ultralytics_export import UltralyticsDetector

            return UltralyticsDetector.of(runtime, path)
        kind = EndToEndDetector if runtime.input.type == "tensor(uint8)" else Detector
        return kind(runtime, read_signature(json.loads(runtime.metadata[METADATA_KEY]), path))


class OnnxBatch(Onnx):
    file = "model.batch.onnx"
    is_target = False

    def graph(self, source: "ExportSource") -> Any:
        from nas_mask.deploy.convert.onnx_graphs import shipped_graph

        return shipped_graph(source.network, batch_axis=True)


class OnnxEndToEnd(Onnx):
    file = "model.e2e.onnx"
    max_loss, raw_tolerance = 0.005, 0.02  # its resize rounds some pixels the other way
    is_target = False

    def graph(self, source: "ExportSource") -> Any:
        from nas_mask.deploy.convert.end_to_end import end_to_end_graph

        return end_to_end_graph(source.network, source.signature)


class OnnxInt8(Int8, Onnx):
    file = "model.int8.onnx"
    devices = ("cpu",)

    def graph(self, source: "ExportSource") -> Any:
        return source.quantised_onnx()
