"""Attention modules, each built from a channel count."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


class _ChannelsThenPositions(nn.Module):
    """The shape that CBAM and EDAM share. timm's CBAM adds a batch norm that the paper lacks."""

    def __init__(self, channel_gate: nn.Module, dilation: int) -> None:
        super().__init__()
        self.channel_gate = channel_gate
        self.position_gate = nn.Conv2d(2, 1, 7, padding=3 * dilation, dilation=dilation, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mean, peak = x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
        x = x * torch.sigmoid(self.channel_gate(mean) + self.channel_gate(peak))
        summary = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * torch.sigmoid(self.position_gate(summary))


class _AcrossChannels(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        taps = int((math.log2(channels) + 1) / 2) | 1
        self.conv = nn.Conv1d(1, 1, taps, padding=taps // 2, bias=False)
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x.reshape(-1, 1, self.channels)).reshape(-1, self.channels, 1, 1)


def cbam(channels: int) -> nn.Module:
    hidden = max(1, channels // 8)
    squeeze = nn.Conv2d(channels, hidden, 1, bias=False)
    perceptron = nn.Sequential(squeeze, nn.ReLU(), nn.Conv2d(hidden, channels, 1, bias=False))
    return _ChannelsThenPositions(perceptron, dilation=1)


def edam(channels: int) -> nn.Module:
    return _ChannelsThenPositions(_AcrossChannels(channels), dilation=2)


# timm takes a second to import, so only networks that use it pay.
def se(channels: int) -> nn.Module:
    from timm.layers import SEModule

    return SEModule(channels)


def eca(channels: int) -> nn.Module:
    from timm.layers import EcaModule

    return EcaModule(channels)


def coordinate(channels: int) -> nn.Module:
    from timm.layers.coord_attn import CoordAttn

    return CoordAttn(channels, rd_channels=max(8, channels // 32), act_layer=nn.ReLU)


ATTENTION: dict[str, Callable[[int], nn.Module]] = {
    "none": nn.Identity,
    "se": se,
    "eca": eca,
    "cbam": cbam,
    "edam": edam,
    "coordinate": coordinate,
}
