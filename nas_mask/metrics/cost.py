"""Parameters and multiply-adds, after re-parameterisation. Batch norms count, as in papers."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from nas_mask.models.folding import reparameterized
from nas_mask.models.network import Network
from nas_mask.models.upsampling import Carafe


def count_params(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in reparameterized(module).parameters())


def macs_by_module(network: Network) -> dict[str, int]:
    """Of convolutions, linear layers and CARAFE's reassembly, for one image, by module name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import thop

    # thop leaves its counters in the module, and knows neither subclasses nor CARAFE.
    probe = copy.deepcopy(reparameterized(network)).cpu().eval()
    counted: dict[nn.Module, int] = {}
    tiling = network.architecture.tiling

    def count(module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        per_value = module.KERNEL**2 if isinstance(module, Carafe) else module.weight[0].numel()
        counted[module] = counted.get(module, 0) + output.numel() * per_value * len(tiling.tiles)

    kinds = (nn.Conv1d, nn.Conv2d, nn.Linear, Carafe)
    rules = {type(module): count for module in probe.modules() if isinstance(module, kinds)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        thop.profile(probe, (torch.zeros(1, *tiling.shape.chw),), custom_ops=rules, verbose=False)
    return {name: counted[module] for name, module in probe.named_modules() if module in counted}


def count_macs(network: Network) -> int:
    return sum(macs_by_module(network).values())
