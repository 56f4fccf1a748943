"""torch itself, which runs checkpoints."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.deploy.backends.base import Backend
from nas_mask.deploy.detector import Detector, Runtime

if TYPE_CHECKING:
    from nas_mask.deploy.convert.source import ExportSource
    from nas_mask.models.network import Network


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


class Torch(Backend):
    file = "model.ckpt"
    devices = ("cpu", "cuda")
    is_format = False
    on_calling_thread = True

    def require(self, device: str) -> None:
        try:
            from nas_mask.training.hardware import resolve_device
        except ImportError as error:
            raise UserError(
                f"a checkpoint needs '{error.name}', which is not installed; give an export"
            ) from error
        if device == "cuda" and resolve_device("auto") != "cuda":
            raise UserError("the target torch-cuda needs a GPU, and torch sees none")

    def export(self, source: "ExportSource", path: Path) -> None:
        source.model.save(path)

    def load(self, path: Path, device: str, threads: int) -> Runtime:
        return self.open(path, device, threads).runtime

    def open(self, path: Path, device: str | None, threads: int) -> Detector:
        """On a GPU if there is one. torch's threads are the whole process's, and stay as set."""
        from nas_mask.models.checkpoint import Model
        from nas_mask.training.hardware import resolve_device

        model = Model.load(path)
        runtime = TorchRuntime(model.network, device or resolve_device("auto"))
        return Detector(runtime, model.signature)

    def load_source(self, source: "ExportSource", device: str, threads: int) -> Runtime:
        return TorchRuntime(source.network, device)
