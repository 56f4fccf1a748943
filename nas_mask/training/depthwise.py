"""Faster gradients of depthwise convolutions on a CPU.

oneDNN has quick kernels for their weights' gradient only up to 3 x 3, and for a strided one's
input gradient only in float32. Its general kernels took most of a MobileNetV4's step.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_TILE = 3


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.stride = stride
        ctx.save_for_backward(x, weight)
        return functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (x, weight), stride = ctx.saved_tensors, ctx.stride
        of_input = _input_gradient(upstream, x, weight, stride) if x.requires_grad else None
        of_weight = _weight_gradient(upstream, x, weight, stride) if weight.requires_grad else None
        return of_input, of_weight, None


def _input_gradient(upstream: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    if stride > 1:
        upstream, weight = upstream.float(), weight.float()
    like = torch.empty_like(x, dtype=weight.dtype)
    return _gradient(0, upstream, like, weight, stride, weight.shape[-1] // 2).to(x.dtype)


def _weight_gradient(upstream: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """A larger kernel is covered by 3 x 3 tiles, which may overlap."""
    if not (spare := weight.shape[-1] - _TILE):
        return _gradient(1, upstream, x, weight, stride, 1)
    gradient, tile = torch.empty_like(weight), weight[..., :_TILE, :_TILE].contiguous()
    padded = functional.pad(x, [weight.shape[-1] // 2] * 4)
    height, width = (side - spare for side in padded.shape[2:])
    for top, left in product([*range(0, spare, _TILE), spare], repeat=2):
        seen = padded[..., top : top + height, left : left + width]
        seen = seen.contiguous(memory_format=torch.channels_last)
        own = _gradient(1, upstream, seen, tile, stride, 0)
        gradient[..., top : top + _TILE, left : left + _TILE] = own
    return gradient


def _gradient(
    of: int, upstream: Tensor, x: Tensor, weight: Tensor, stride: int, pad: int
) -> Tensor:
    """`of` is 0 for the input and 1 for the weights."""
    geometry = ([stride] * 2, [pad] * 2, [1, 1], False, [0, 0], len(weight))
    wanted = [of == 0, of == 1, False]
    return torch.ops.aten.convolution_backward(upstream, x, weight, None, *geometry, wanted)[of]


class _DepthwiseConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        return _Depthwise.apply(x.to(dtype), self.weight.to(dtype), self.stride[0])


def speed_up_depthwise(network: nn.Module) -> None:
    """In place. The weights and their names stay as they are."""
    for own in network.modules():
        if type(own) is nn.Conv2d and _is_slow(own):
            own.__class__ = _DepthwiseConv


def _is_slow(conv: nn.Conv2d) -> bool:
    kernel, stride = conv.kernel_size[0], conv.stride[0]
    return (
        conv.groups == conv.in_channels == conv.out_channels
        and (conv.kernel_size, conv.stride) == ((kernel, kernel), (stride, stride))
        and (conv.padding, conv.dilation) == ((kernel // 2, kernel // 2), (1, 1))
        and (conv.bias, conv.padding_mode) == (None, "zeros")
        and (kernel > _TILE or (kernel == _TILE and stride > 1))
    )
