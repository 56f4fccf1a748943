"""Backbone stages. Each halves the resolution, and offers the neck one tensor, its tap."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from nas_mask.models.layers import Conv, Residual


class Stage(nn.Module):
    """Built as `Stage(inputs, width, depth, activation)`; returns (output, tap)."""

    channels: int
    tap_channels: int
    taps_before_halving = False


class PlainStage(Stage):
    """A stage whose tap is its output."""

    def __init__(self, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.channels = self.tap_channels = width

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.layers(x)
        return x, x


class TinyCsp(Stage):
    """YOLOv4-tiny's stage, with SMD-YOLO's light and enhanced entries."""

    taps_before_halving = True

    def __init__(self, inputs: int, width: int, depth: int, activation: str, entry: str) -> None:
        super().__init__()
        half = width // 2
        conv = partial(Conv, activation=activation)
        layers: list[nn.Module] = []
        if entry != "plain":
            layers += [conv(inputs, half, 1), conv(half, width, 3)]
        if entry != "light":
            layers.append(conv(width if layers else inputs, width, 3))
        layers += [Residual(conv(width, half, 1), conv(half, width, 3)) for _ in range(depth - 1)]
        self.entry = nn.Sequential(*layers)
        self.first, self.second = conv(half, half, 3), conv(half, half, 3)
        self.transition = conv(width, width, 1)
        self.pool = nn.MaxPool2d(2)
        self.channels, self.tap_channels = 2 * width, width

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.entry(x)
        first = self.first(x[:, self.tap_channels // 2 :])
        tap = self.transition(torch.cat([self.second(first), first], 1))
        return self.pool(torch.cat([x, tap], 1)), tap


class _CrossStage(nn.Module):
    def __init__(self, width: int, inner: int, depth: int, activation: str) -> None:
        super().__init__()
        conv = partial(Conv, activation=activation)
        units = [
            Residual(conv(inner, width // 2, 1), conv(width // 2, inner, 3)) for _ in range(depth)
        ]
        self.deep = nn.Sequential(conv(width, inner, 1), *units, conv(inner, inner, 1))
        self.shortcut = conv(width, inner, 1)
        self.merge = conv(2 * inner, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.deep(x), self.shortcut(x)], 1))


def residual_csp(inputs: int, width: int, depth: int, activation: str, wide: bool = False) -> Stage:
    """YOLOv4's stage. Its first one is `wide`: the branches keep the stage's whole width."""
    inner = width if wide else width // 2
    return PlainStage(
        width, Conv(inputs, width, 3, activation, 2), _CrossStage(width, inner, depth, activation)
    )


class _ShuffleUnit(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, activation: str) -> None:
        super().__init__()
        half = width // 2

        def depthwise_then_mix(channels: int) -> list[nn.Module]:
            depthwise = Conv(channels, channels, 3, None, stride, groups=channels)
            return [depthwise, Conv(channels, half, 1, activation)]

        self.left = nn.Sequential(*depthwise_then_mix(inputs)) if stride > 1 else None
        entry = Conv(inputs if stride > 1 else half, half, 1, activation)
        self.right = nn.Sequential(entry, *depthwise_then_mix(half))

    def forward(self, x: Tensor) -> Tensor:
        left, right = x.chunk(2, 1) if self.left is None else (self.left(x), x)
        right = self.right(right)
        batch, half, height, width = right.shape
        if self.training:
            # The same interleaving, but it keeps training's channels-last layout.
            pairs = torch.stack([left.permute(0, 2, 3, 1), right.permute(0, 2, 3, 1)], -1)
            return pairs.flatten(3).permute(0, 3, 1, 2)
        groups = torch.cat([left, right], 1).reshape(batch, 2, half, height, width)
        return groups.transpose(1, 2).reshape(batch, 2 * half, height, width)


def shuffle(inputs: int, width: int, depth: int, activation: str) -> Stage:
    """ShuffleNetV2: one downsampling unit, then `depth` basic ones."""
    basic = [_ShuffleUnit(width, width, 1, activation) for _ in range(depth)]
    return PlainStage(width, _ShuffleUnit(inputs, width, 2, activation), *basic)


def residual(inputs: int, width: int, depth: int, activation: str, convs: int = 2) -> Stage:
    """A strided 3x3 convolution, then `depth` units of `convs` more around a shortcut."""
    units = [
        Residual(*(Conv(width, width, 3, activation) for _ in range(convs))) for _ in range(depth)
    ]
    return PlainStage(width, Conv(inputs, width, 3, activation, 2), *units)


BLOCKS: dict[str, Callable[[int, int, int, str], Stage]] = {
    "tiny_csp": partial(TinyCsp, entry="plain"),
    "tiny_csp_light": partial(TinyCsp, entry="light"),
    "tiny_csp_enhanced": partial(TinyCsp, entry="enhanced"),
    "residual_csp": residual_csp,
    "residual_csp_wide": partial(residual_csp, wide=True),
    "shuffle": shuffle,
    "residual": residual,
    "residual_light": partial(residual, convs=1),
}
