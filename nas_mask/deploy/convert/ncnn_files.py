"""Writes ncnn files through the pnnx converter."""

import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import Tensor, nn

from nas_mask.base.errors import UserError, import_extra
from nas_mask.deploy.convert.onnx_graphs import exportable, hushed
from nas_mask.models.network import Network


class _AsTuple(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = exportable(network)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network(image))


def write_ncnn(network: Network, param: Path, half: bool = False) -> None:
    """Writes `param` and the `.bin` beside it. pnnx can fail silently, so load them afterwards."""
    import_extra("pnnx", "ncnn")
    package = importlib.util.find_spec("pnnx")
    assert package is not None and package.origin is not None
    size = network.architecture.tiling.shape
    with tempfile.TemporaryDirectory() as scratch:
        with hushed():
            trace = torch.jit.trace(
                _AsTuple(network).eval(), torch.zeros(1, *size.chw), check_trace=False
            )
            trace.save(f"{scratch}/model.pt")
        converter = Path(package.origin).with_name("pnnx")
        command = [
            str(converter),
            "model.pt",
            f"inputshape=[1,3,{size.height},{size.width}]",
            f"fp16={half:d}",
        ]
        ended = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if ended.returncode or not Path(scratch, "model.ncnn.param").exists():
            raise UserError(f"pnnx could not convert this network: {ended.stderr[-300:]}")
        for suffix in (".param", ".bin"):
            shutil.move(f"{scratch}/model.ncnn{suffix}", param.with_suffix(suffix))
