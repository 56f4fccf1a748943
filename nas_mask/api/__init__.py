"""One function per command: `from nas_mask import api`, then `api.search(...)`.

Each is imported when it is first used, so that quick commands never wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas_mask.api.checking import ablate, compare
    from nas_mask.api.describing import info
    from nas_mask.api.diagnosing import doctor
    from nas_mask.api.finalizing import finalize
    from nas_mask.api.inspecting import data
    from nas_mask.api.modules import build_network, lightning_module, load_network
    from nas_mask.api.reporting import effects, front, report
    from nas_mask.api.searching import search, status, submit, worker
    from nas_mask.api.shipping import bench, evaluate, export
    from nas_mask.api.training import train
    from nas_mask.api.using import monitor, predict
    from nas_mask.base.errors import UserError
    from nas_mask.base.plugins import use_plugin
    from nas_mask.data.images import load_image
    from nas_mask.data.shape import InputShape
    from nas_mask.deploy.detector import Detector
    from nas_mask.models.architecture import Architecture
    from nas_mask.models.network import Network
    from nas_mask.training.module import DetectorModule
    from nas_mask.training.recipe import Recipe

_HOMES = {
    "api.checking": ("ablate", "compare"),
    "api.describing": ("info",),
    "api.diagnosing": ("doctor",),
    "api.inspecting": ("data",),
    "api.modules": ("build_network", "lightning_module", "load_network"),
    "api.reporting": ("effects", "front", "report"),
    "api.finalizing": ("finalize",),
    "api.searching": ("search", "status", "submit", "worker"),
    "api.shipping": ("bench", "evaluate", "export"),
    "api.training": ("train",),
    "api.using": ("monitor", "predict"),
    "base.errors": ("UserError",),
    "base.plugins": ("use_plugin",),
    "data.images": ("load_image",),
    "data.shape": ("InputShape",),
    "deploy.detector": ("Detector",),
    "models.architecture": ("Architecture",),
    "models.network": ("Network",),
    "training.module": ("DetectorModule",),
    "training.recipe": ("Recipe",),
}
__all__ = [
    "Architecture", "Detector", "DetectorModule", "InputShape", "Network", "Recipe", "UserError",
    "ablate", "bench", "build_network", "compare", "data", "doctor", "effects", "evaluate",
    "export", "finalize", "front", "info", "lightning_module", "load_image", "load_network",
    "monitor", "predict", "report", "search", "status", "submit", "train",
    "use_plugin", "worker",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"nas_mask.{home}"), name)
    raise AttributeError(f"module 'nas_mask.api' has no attribute '{name}'")
