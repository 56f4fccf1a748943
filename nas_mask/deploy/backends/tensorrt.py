"""TensorRT, for Jetsons and other NVIDIA GPUs. An engine runs only where it was built."""

import weakref
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from nas_mask.base.errors import UserError, import_extra
from nas_mask.deploy.backends.base import Backend
from nas_mask.deploy.detector import Runtime

if TYPE_CHECKING:
    from nas_mask.deploy.convert.source import ExportSource


def _modules() -> tuple[ModuleType, ModuleType]:
    return import_extra("tensorrt", "tensorrt"), import_extra("cuda.bindings.runtime", "tensorrt")


def _checked(answer: tuple[Any, ...]) -> Any:
    """CUDA's calls return a status before their result."""
    if int(answer[0]):
        raise UserError(f"TensorRT needs a working NVIDIA GPU, and CUDA reports {answer[0].name}")
    return answer[-1]


class TensorRtRuntime:
    def __init__(self, path: Path) -> None:
        trt, self._cuda = _modules()
        self._logger = trt.Logger(trt.Logger.ERROR)
        self._owner = trt.Runtime(self._logger)  # it must outlive the engine
        self._engine = engine = self._owner.deserialize_cuda_engine(path.read_bytes())
        if engine is None:
            raise UserError(f"{path}: TensorRT cannot load it; build it on this GPU and version")
        self._context = engine.create_execution_context()
        # The input, then the outputs.
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._shapes = [tuple(engine.get_tensor_shape(name)) for name in names]
        sizes = [4 * int(np.prod(shape)) for shape in self._shapes]
        self._buffers = [int(_checked(self._cuda.cudaMalloc(size))) for size in sizes]
        for buffer in self._buffers:
            weakref.finalize(self, self._cuda.cudaFree, buffer)

    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        canvas, copy = np.ascontiguousarray(canvas), self._cuda.cudaMemcpy
        kind = self._cuda.cudaMemcpyKind.cudaMemcpyDefault
        _checked(copy(self._buffers[0], canvas.ctypes.data, canvas.nbytes, kind))
        if not self._context.execute_v2(self._buffers):
            raise UserError("TensorRT failed to run the network")
        maps = [np.empty(shape, np.float32) for shape in self._shapes[1:]]
        for level, buffer in zip(maps, self._buffers[1:], strict=True):
            _checked(copy(level.ctypes.data, buffer, level.nbytes, kind))
        return maps


class TensorRt(Backend):
    file = "model.engine"
    devices = ("cuda",)
    max_loss, raw_tolerance = 0.005, 0.05  # it multiplies in TF32

    def require(self, device: str) -> None:
        _checked(_modules()[1].cudaGetDeviceCount())

    def export(self, source: "ExportSource", path: Path) -> None:
        trt = _modules()[0]
        builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
        parser = trt.OnnxParser(network := builder.create_network(0), logger)
        if not parser.parse(source.onnx().SerializeToString()):
            raise UserError(f"TensorRT cannot read this network: {parser.get_error(0)}")
        engine = builder.build_serialized_network(network, builder.create_builder_config())
        if engine is None:
            raise UserError("TensorRT could not build an engine for this network")
        path.write_bytes(engine)

    def load(self, path: Path, device: str, threads: int) -> Runtime:
        return TensorRtRuntime(path)
