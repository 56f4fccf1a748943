"""ncnn, for phones and ARM boards."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_mask.base.errors import UserError, import_extra
from nas_mask.data.letterbox import Canvas
from nas_mask.deploy.backends.base import Backend, Int8, companion
from nas_mask.deploy.detector import Runtime

if TYPE_CHECKING:
    from nas_mask.deploy.convert.source import ExportSource


class NcnnRuntime:
    """Computes in float32 what is not INT8, whatever the weights are stored in."""

    def __init__(self, param: Path, threads: int = 1) -> None:
        self._ncnn = import_extra("ncnn", "ncnn")
        self._net = self._ncnn.Net()
        options = self._net.opt
        options.use_vulkan_compute, options.num_threads = False, threads
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        weights = companion(param, ".bin")
        # ncnn returns a code instead of raising.
        if self._net.load_param(str(param)) or self._net.load_model(str(weights)):
            raise UserError(f"{param}: ncnn cannot load it")
        self._outputs, self.prepare = sorted(self._net.output_names()), Canvas()

    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        return [level[None] for level in self.blobs(canvas, self._outputs)]

    def blobs(self, canvas: np.ndarray, names: list[str]) -> list[np.ndarray]:
        contiguous = np.ascontiguousarray(canvas, np.float32)
        with self._net.create_extractor() as extractor:
            extractor.set_light_mode(names is self._outputs)  # which frees the others early
            extractor.input("in0", self._ncnn.Mat(contiguous).clone())
            codes, blobs = zip(*map(extractor.extract, names), strict=True)
            if any(codes):
                raise UserError("ncnn failed to run the network")
            return [np.array(blob) for blob in blobs]


class Ncnn(Backend):
    file = "model.ncnn.param"
    companions = (".bin",)
    on_calling_thread = True
    half = False

    def require(self, device: str) -> None:
        import_extra("ncnn", "ncnn")

    def export(self, source: "ExportSource", path: Path) -> None:
        from nas_mask.deploy.convert.ncnn_files import write_ncnn

        write_ncnn(source.network, path, self.half)

    def load(self, path: Path, device: str, threads: int) -> Runtime:
        return NcnnRuntime(path, threads)


class NcnnFp16(Ncnn):
    file = "model.fp16.ncnn.param"
    max_loss, raw_tolerance = 0.01, 0.1
    is_target = False  # only its storage differs
    half = True


class NcnnInt8(Int8, Ncnn):
    file = "model.int8.ncnn.param"

    def export(self, source: "ExportSource", path: Path) -> None:
        from nas_mask.deploy.convert.ncnn_int8 import quantise_ncnn

        super().export(source, path)
        quantise_ncnn(path, source.calibration())
