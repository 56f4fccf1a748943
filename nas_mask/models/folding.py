"""A network for inference: its branches merged, and its batch norms folded."""

import copy
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from nas_mask.models.layers import Conv
from nas_mask.models.network import Network

_Module = TypeVar("_Module", bound=nn.Module)


def reparameterized(module: _Module) -> _Module:
    """With its training-time branches merged; a copy if it has any.

    This is timm's protocol: a child is replaced by what its `fuse()` returns, or changes itself
    in `reparameterize()` or `switch_to_deploy()`. timm's own walk would call our neck's `fuse`
    layers.
    """
    if not any(map(_merger, module.modules())):
        return module
    module = copy.deepcopy(module).eval()
    with torch.no_grad():
        _merge_children(module)
    return module


def _merger(module: nn.Module) -> str | None:
    names = ("fuse", "reparameterize", "switch_to_deploy")
    return next((name for name in names if callable(getattr(type(module), name, None))), None)


def _merge_children(module: nn.Module) -> None:
    for name, child in module.named_children():
        if method := _merger(child):
            merged = getattr(child, method)()
            if method == "fuse":
                setattr(module, name, child := merged)
        _merge_children(child)


def folded(network: Network) -> Network:
    """A copy. timm's norms are left alone, because some carry the activation."""
    network = copy.deepcopy(reparameterized(network)).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, Conv) and isinstance(norm := module[1], nn.BatchNorm2d):
            convolution = module[0]
            assert isinstance(convolution, nn.Conv2d)
            module[0], module[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return network
