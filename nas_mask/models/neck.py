"""The neck and the heads: from taps to prediction maps."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from nas_mask.models.architecture import HEAD_CONVS, Architecture
from nas_mask.models.backbone import attention_at
from nas_mask.models.decoding import HEADS, PRIOR_CELLS, bin_distances
from nas_mask.models.layers import Chain, Conv
from nas_mask.models.upsampling import UPSAMPLERS

_STARTING_SCORE = 0.01
T = TypeVar("T")  # a map, or its width


class Fusion(nn.Module):
    """Joins maps of one size. Before a sum, any that is not `width` wide is projected."""

    def __init__(self, kind: str, inputs: Sequence[int], width: int, activation: str) -> None:
        super().__init__()
        self.sums = kind.endswith("sum")
        self.projections = nn.ModuleList(
            Conv(own, width, 1, activation) if self.sums and own != width else nn.Identity()
            for own in inputs
        )
        self.weights = nn.Parameter(torch.ones(len(inputs))) if "weighted" in kind else None
        self.channels = width if self.sums else sum(inputs)

    def forward(self, *maps: Tensor) -> Tensor:
        parts = [project(x) for project, x in zip(self.projections, maps, strict=True)]
        if self.weights is not None:
            weights = self.weights.relu()
            shares = weights / (weights.sum() + 1e-4)
            # An exported graph gets plain numbers, which every runtime can multiply by.
            factors = shares.tolist() if torch.jit.is_tracing() else shares.unbind()
            parts = [part * factor for part, factor in zip(parts, factors, strict=True)]
        return sum(parts[1:], parts[0]) if self.sums else torch.cat(parts, 1)


class Head(nn.Module):
    def __init__(self, architecture: Architecture, level: int, inputs: int, classes: int) -> None:
        super().__init__()
        kind = HEADS[architecture.head]
        width = architecture.head_widths[level] if architecture.head_widths else 0
        self.convs = Chain(
            HEAD_CONVS[architecture.head_conv], inputs, architecture.activation, width
        )
        self.channels = kind.priors_per_cell * (kind.first_class + classes)
        self.prediction = nn.Conv2d(self.convs.channels, self.channels, 1)
        nn.init.normal_(self.prediction.weight, std=0.01)
        bias = torch.zeros(kind.priors_per_cell, kind.first_class + classes)
        scores = slice(kind.first_score, kind.first_class if kind.objectness else None)
        bias[:, scores] = math.log(_STARTING_SCORE / (1 - _STARTING_SCORE))
        if kind.binned:  # boxes start about as large as their priors
            apart = (bin_distances(torch, bias) - PRIOR_CELLS / 2).abs()
            bias[:, : kind.first_score] = (-0.6 * apart).clamp(min=-5).repeat(4)
        self.prediction.bias = nn.Parameter(bias.flatten())

    def forward(self, x: Tensor) -> Tensor:
        return self.prediction(self.convs(x))


class _TopDown(nn.Module):
    """Makes a level's node from the level above and from its own tap."""

    def __init__(self, architecture: Architecture, level: int, above: int, tap: int) -> None:
        super().__init__()
        c, activation = architecture.neck_widths[level], architecture.activation
        reduces = architecture.reduce == "all" or (architecture.reduce == "below_top" and level > 1)
        # A sum needs this width anyway, and it is four times cheaper before upsampling.
        reduces |= architecture.fusion.endswith("sum") and above != c
        self.reduce = Chain(["k1 c"] * reduces, above, activation, c)
        reduced = self.reduce.channels
        self.upsample = nn.Sequential(
            UPSAMPLERS[architecture.upsample](reduced, activation),
            attention_at(architecture, "upsample")(reduced),
        )
        self.lateral = Chain(architecture.lateral, tap, activation, c)
        self.fuse = Fusion(architecture.fusion, [reduced, self.lateral.channels], c, activation)
        self.merge = Chain(architecture.merge, self.fuse.channels, activation, c)

    def forward(self, above: Tensor, tap: Tensor) -> tuple[Tensor, Tensor]:
        reduced = self.reduce(above)
        return reduced, self.merge(self.fuse(self.upsample(reduced), self.lateral(tap)))


class _BottomUp(nn.Module):
    """Makes a level's output from the level below and from maps of its own."""

    def __init__(self, architecture: Architecture, level: int, below: int, own: list[int]) -> None:
        super().__init__()
        c, activation = architecture.neck_widths[level], architecture.activation
        self.down = Chain(architecture.down, below, activation, c)
        fusion = architecture.fusion_up or architecture.fusion
        self.fuse = Fusion(fusion, [self.down.channels, *own], c, activation)
        self.merge = Chain(architecture.merge, self.fuse.channels, activation, c)

    def forward(self, below: Tensor, own: list[Tensor]) -> Tensor:
        return self.merge(self.fuse(self.down(below), *own))


class Neck(nn.Module):
    """Levels are numbered from the coarsest. Heads live here, as ETL-YOLO routes one back in."""

    def __init__(self, architecture: Architecture, taps: list[int], classes: int) -> None:
        super().__init__()
        self._architecture = architecture
        levels = range(architecture.heads)
        kind = HEADS[architecture.head]
        nodes, reduced, self.top_down = [taps[0]], [], nn.ModuleList()
        for level in levels[1:]:
            predicted = kind.priors_per_cell * (kind.first_class + classes)
            above = predicted if self._reads_prediction(level) else nodes[-1]
            step = _TopDown(architecture, level, above, taps[level])
            self.top_down.append(step)
            reduced.append(step.reduce.channels)
            nodes.append(step.merge.channels)
        outputs, self.bottom_up = list(nodes), nn.ModuleList()
        if architecture.neck != "fpn":
            for level in reversed(levels[:-1]):
                own = self._own_inputs(level, nodes, reduced, taps)
                rising = _BottomUp(architecture, level, outputs[level + 1], own)
                self.bottom_up.append(rising)
                outputs[level] = rising.merge.channels
        self.heads = nn.ModuleList(Head(architecture, n, outputs[n], classes) for n in levels)

    def _reads_prediction(self, level: int) -> bool:
        return self._architecture.finest_from_prediction and level == self._architecture.heads - 1

    def _own_inputs(self, level: int, nodes: list[T], reduced: list[T], taps: list[T]) -> list[T]:
        joined = (reduced if self._architecture.join == "reduced" else nodes)[level]
        return [joined, taps[level]] if self._architecture.neck == "bifpn" and level else [joined]

    def forward(self, taps: list[Tensor]) -> list[Tensor]:
        nodes, reduced, predictions = [taps[0]], [], {}
        for level, step in enumerate(self.top_down, 1):
            above = nodes[-1]
            if self._reads_prediction(level):
                above = predictions[level - 1] = self.heads[level - 1](above)
            narrow, node = step(above, taps[level])
            reduced.append(narrow)
            nodes.append(node)
        outputs = list(nodes)
        for level, step in zip(reversed(range(len(reduced))), self.bottom_up, strict=False):
            outputs[level] = step(outputs[level + 1], self._own_inputs(level, nodes, reduced, taps))
        return [
            predictions[level] if level in predictions else head(outputs[level])
            for level, head in enumerate(self.heads)
        ]
