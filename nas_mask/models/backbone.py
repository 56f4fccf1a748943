"""Backbones: from an image to the taps that the neck reads."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nas_mask.base.errors import UserError
from nas_mask.data.letterbox import GREY, PIXEL_SCALE
from nas_mask.models.architecture import Architecture
from nas_mask.models.attention import ATTENTION
from nas_mask.models.blocks import BLOCKS
from nas_mask.models.hub import timm_model
from nas_mask.models.layers import Chain, Conv
from nas_mask.models.notation import stride_of

_PROBE_SIDE = 64


def attention_at(architecture: Architecture, site: str) -> Callable[[int], nn.Module]:
    return ATTENTION[architecture.attention if site in architecture.attention_sites else "none"]


class StagedBackbone(nn.Module):
    """A stem and stages. `channels` has the width of each tap, fine to coarse."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        activation = architecture.backbone_activation
        self.stem = Chain(architecture.stem, 3, activation)
        self.stem_attention = attention_at(architecture, "stem")(self.stem.channels)
        self.stages = nn.ModuleList()
        width, stride = self.stem.channels, stride_of(architecture.stem)
        # Per stride, which of [stem output, tap 1, output 1, tap 2, ...] serves it, and its width.
        sources = {stride: (0, width)}
        stages = zip(architecture.block, architecture.widths, architecture.depths, strict=True)
        for number, (block, stage_width, depth) in enumerate(stages, 1):
            stage = BLOCKS[block](width, stage_width, depth, activation)
            self.stages.append(stage)
            last_input, width = width, stage.channels
            sources[2 * stride] = (2 * number, width)
            tap_stride = stride if stage.taps_before_halving else 2 * stride
            sources[tap_stride] = (2 * number - 1, stage.tap_channels)
            stride *= 2
        extra = architecture.cross_fusion
        self.cross = Conv(last_input, extra, 3, activation, 2) if extra else None
        finer = [sources[stride] for stride in architecture.strides[:-1]]
        self._finer = [place for place, _ in finer]
        self.channels = [*(channels for _, channels in finer), width + extra]

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [self.stem_attention(self.stem(images))]
        for stage in self.stages:
            output, tap = stage(features[-1])
            features += [tap, output]
        top = features[-1]
        if self.cross is not None:
            top = torch.cat([self.cross(features[-3]), top], 1)
        return [*(features[place] for place in self._finer), top]


class TimmBackbone(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(self, architecture: Architecture, fetch_weights: bool) -> None:
        super().__init__()
        name, pretrained = str(architecture.timm), architecture.pretrained and fetch_weights
        levels = tuple(range(-architecture.heads, 0))
        self.body = timm_model(name, pretrained, features_only=True, out_indices=levels)
        details: Any = self.body.feature_info
        if tuple(details.reduction()) != architecture.strides:
            raise UserError(f"timm model '{name}' has no features at {architecture.strides}")
        self.channels: list[int] = details.channels()
        if architecture.timm_blocks:
            self._trim(architecture)
        config: Any = self.body.pretrained_cfg
        mean, deviation = (torch.tensor(config[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
        self.register_buffer("scale", 1 / (255 * PIXEL_SCALE * deviation), persistent=False)
        self.register_buffer("shift", (GREY / 255 - mean) / deviation, persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.body(images * self.scale + self.shift))

    def early_layers(self, stride: int) -> list[nn.Module]:
        """Those that make the features of up to `stride`, in the order of the forward pass."""
        details: Any = self.body.feature_info
        made = [own["module"] for own in details.info if own["reduction"] <= stride]
        layers = [
            (name, own)
            for name, own in self.body.named_modules()
            if list(own.parameters(recurse=False))
        ]
        ends = (made[-1], made[-1].replace(".", "_")) if made else ()  # timm may flatten names
        inside = [any(f"{name}.".startswith(f"{end}.") for end in ends) for name, _ in layers]
        count = max((place + 1 for place, own in enumerate(inside) if own), default=0)
        return [layer for _, layer in layers[:count]]

    def _trim(self, architecture: Architecture) -> None:
        """Keeps each stage's first blocks, whose weights still fit together without the rest."""
        holder = getattr(self.body, "blocks", self.body)
        stages = [own for own in holder.children() if isinstance(own, nn.Sequential)]
        wanted = f"timm_blocks: '{architecture.timm}' has {[len(own) for own in stages]}"
        if len(stages) != len(architecture.timm_blocks):
            raise UserError(f"{wanted}; give a number for each of these stages")
        for stage, count in zip(stages, architecture.timm_blocks, strict=True):
            del stage[count:]
        try:
            with torch.no_grad():
                taps = self.body.eval()(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE))
        except RuntimeError:
            taps = []
        self.body.train()
        if tuple(_PROBE_SIDE // tap.shape[-1] for tap in taps) != architecture.strides:
            raise UserError(f"{wanted}; keep the first block of every stage that a later one needs")
        self.channels = [tap.shape[1] for tap in taps]
