"""Runtimes that map one [3, height, width] input to raw prediction maps."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from nas_mask.base.errors import UserError, import_extra

if TYPE_CHECKING:
    from nas_mask.models.network import Network

# ONNX Runtime reports usage to its makers unless this is set before its import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Runtime(Protocol):
    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        """Maps of [1, values, height, width], fine to coarse."""


class OnnxRuntime:
    def __init__(self, model: Path | bytes, threads: int = 1) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            name = model if isinstance(model, Path) else "the exported graph"
            raise UserError(f"{name}: ONNX Runtime cannot load it ({error})") from error
        self._input = self._session.get_inputs()[0].name
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        return list(self._session.run(None, {self._input: canvas[None]}))


class NcnnRuntime:
    """Computes in float32, whatever the weights are stored in."""

    def __init__(self, param: Path, threads: int = 1) -> None:
        self._ncnn = import_extra("ncnn", "ncnn")
        self._net = self._ncnn.Net()
        options = self._net.opt
        options.use_vulkan_compute, options.num_threads = False, threads
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        weights = param.with_suffix(".bin")
        if not weights.is_file():
            raise UserError(f"{weights}: no such file; it belongs beside {param.name}")
        # ncnn returns a code instead of raising.
        if self._net.load_param(str(param)) or self._net.load_model(str(weights)):
            raise UserError(f"{param}: ncnn cannot load it")
        self._outputs = sorted(self._net.output_names())

    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        contiguous = np.ascontiguousarray(canvas, np.float32)
        with self._net.create_extractor() as extractor:
            extractor.input("in0", self._ncnn.Mat(contiguous).clone())
            codes, maps = zip(*map(extractor.extract, self._outputs), strict=True)
            if any(codes):
                raise UserError("ncnn failed to run the network")
            return [np.array(level)[None] for level in maps]


class TorchRuntime:
    def __init__(self, network: "Network", device: str = "cpu") -> None:
        import torch

        from nas_mask.models.folding import folded

        self._torch, self._device = torch, device
        self._network = folded(network).to(device)

    def __call__(self, canvas: np.ndarray) -> list[np.ndarray]:
        """Copying the maps back waits for a GPU, so a call's wall time is its true time."""
        torch = self._torch
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            maps = self._network(torch.from_numpy(canvas[None]).to(self._device))
            return [level.cpu().numpy() for level in maps]
