"""The registry of backends. A plugin adds one with `BACKENDS["name"] = MyBackend()`."""

from pathlib import Path

from nas_mask.base.errors import UserError
from nas_mask.deploy.backends.base import Backend
from nas_mask.deploy.backends.litert import LiteRt, LiteRtInt8
from nas_mask.deploy.backends.ncnn import Ncnn, NcnnFp16, NcnnInt8
from nas_mask.deploy.backends.onnx import Onnx, OnnxBatch, OnnxEndToEnd, OnnxInt8
from nas_mask.deploy.backends.openvino import OpenVino, OpenVinoInt8
from nas_mask.deploy.backends.pytorch import Torch
from nas_mask.deploy.backends.tensorrt import TensorRt

__all__ = ["BACKENDS", "Backend", "backend_name", "backend_of"]

BACKENDS: dict[str, Backend] = {
    "onnx": Onnx(),
    "onnx-batch": OnnxBatch(),
    "onnx-e2e": OnnxEndToEnd(),
    "onnx-int8": OnnxInt8(),
    "ncnn": Ncnn(),
    "ncnn-fp16": NcnnFp16(),
    "ncnn-int8": NcnnInt8(),
    "openvino": OpenVino(),
    "openvino-int8": OpenVinoInt8(),
    "litert": LiteRt(),
    "litert-int8": LiteRtInt8(),
    "tensorrt": TensorRt(),
    "torch": Torch(),
}


def backend_name(path: Path) -> str | None:
    """The backend whose file ends most like `path`, or None if none has its last suffix."""
    fitting = {}
    for name, backend in BACKENDS.items():
        ending = "".join(Path(backend.file).suffixes)
        if path.suffix.lower() == Path(backend.file).suffix:
            fitting[name] = len(ending) if path.name.lower().endswith(ending) else 0
    return max(fitting, key=fitting.__getitem__, default=None)


def backend_of(path: Path) -> Backend:
    """The backend that loads the model at `path`."""
    suffixes = ", ".join(dict.fromkeys(Path(own.file).suffix for own in BACKENDS.values()))
    if not path.is_file():
        raise UserError(f"{path}: no such file; give a model's file ({suffixes})")
    if not (name := backend_name(path)):
        advice = "export it as ONNX" if path.suffix == ".pt" else "add its backend with --plugin"
        raise UserError(f"{path}: is not a model's file ({suffixes}); {advice}")
    return BACKENDS[name]
