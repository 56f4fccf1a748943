"""Convolution units, and chains of them written in the layer notation."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from nas_mask.models.notation import Layer

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": partial(nn.LeakyReLU, 0.1, inplace=True),
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "mish": nn.Mish,
}


class Conv(nn.Sequential):
    """Convolution without bias, batch norm, and the activation if one is named."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        activation: str | None,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        padding = kernel // 2 if kernel % 2 else 0
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False),
            nn.BatchNorm2d(outputs, momentum=0.05),
            *([ACTIVATIONS[activation]()] if activation else []),
        )


class Chain(nn.Sequential):
    """Layers in the notation, possibly none. `channels` is the width that comes out."""

    def __init__(self, layers: Iterable[str], inputs: int, activation: str, c: int = 0) -> None:
        super().__init__()
        for layer in map(Layer.read, layers):
            outputs = layer.channels(c) or inputs
            self.append(_build(layer, inputs, outputs, activation))
            inputs = outputs
        self.channels = inputs


def _build(layer: Layer, inputs: int, outputs: int, activation: str) -> nn.Module:
    kernel, stride = layer.kernel, layer.stride
    padding = kernel // 2 if kernel % 2 else 0
    if layer.kind == "pool":
        return nn.MaxPool2d(kernel, stride, padding)
    if layer.kind == "k":
        return Conv(inputs, outputs, kernel, activation, stride)
    depthwise = (
        nn.Conv2d(inputs, inputs, kernel, stride, padding, groups=inputs, bias=False)
        if layer.kind == "ds_bare"
        else Conv(inputs, inputs, kernel, activation, stride, groups=inputs)
    )
    return nn.Sequential(depthwise, Conv(inputs, outputs, 1, activation))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class SpatialPyramid(nn.Module):
    """The input beside its max-pools. Each pool extends the one before, which is cheaper."""

    def __init__(self, kernels: tuple[int, ...]) -> None:
        super().__init__()
        steps = [size - before + 1 for before, size in zip((1, *kernels), kernels, strict=False)]
        self.pools = nn.ModuleList(nn.MaxPool2d(step, 1, step // 2) for step in steps)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [x]
        for pool in self.pools:
            pooled.append(pool(pooled[-1]))
        return torch.cat(pooled, 1) if self.pools else x
