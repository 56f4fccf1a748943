"""Which predictions answer for which box.

Each box considers only a fixed handful of priors near its centre. The cost therefore follows the
number of boxes and not boxes times priors, shapes are static, and nothing waits on the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nas_mask.data.shape import InputShape
from nas_mask.models.decoding import HEADS, decode_boxes
from nas_mask.models.signature import Signature
from nas_mask.training.overlap import iou


class Targets(NamedTuple):
    """Boxes of the whole batch in one list, which may end in padding."""

    image: Tensor  # [boxes]
    label: Tensor  # [boxes]
    corners: Tensor  # [boxes, 4]
    real: Tensor  # [boxes] False for padding

    @classmethod
    def unpack(cls, rows: Tensor) -> "Targets":
        image, label = rows[:, :2].long().unbind(1)
        return cls(image.clamp(min=0), label, rows[:, 2:], image >= 0)


class Matches(NamedTuple):
    prior: Tensor  # [boxes, k] index into the image's priors
    weight: Tensor  # [boxes, k] in the box loss; 0 for no match
    score: Tensor  # [boxes, k] the confidence to aim for; 0 for no match


class Assigner(nn.Module):
    """For one canvas size."""

    priors: Tensor
    strides: Tensor
    cells: Tensor  # [levels, 2] across and down
    starts: Tensor
    shapes: Tensor

    def __init__(self, signature: Signature, canvas: InputShape) -> None:
        super().__init__()
        self.head = HEADS[signature.head]
        strides = torch.tensor(signature.strides)
        cells = torch.tensor(canvas) // strides[:, None]
        counts = cells.prod(1) * self.head.priors_per_cell
        buffers = {
            "priors": torch.from_numpy(signature.replace(size=canvas).prior_table),
            "strides": strides.float(),
            "cells": cells,
            "starts": counts.cumsum(0) - counts,
            "shapes": torch.tensor(signature.priors).view(len(strides), -1, 2),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def near(self, targets: Targets, reach: int) -> tuple[Tensor, Tensor]:
        """The `reach` by `reach` cells nearest each box's centre, on every level.

        Returns priors as [boxes, levels, reach, reach, anchors], and which of them exist.
        """
        centres = (targets.corners[:, :2] + targets.corners[:, 2:]) / 2
        first = (centres[:, None] / self.strides[:, None] + (0.5 - reach / 2)).floor().long()
        places = first[..., None] + torch.arange(reach, device=first.device)
        cells = self.cells[..., None]
        exists = (places >= 0) & (places < cells)
        x, y = places.clamp(min=0).minimum(cells - 1).unbind(2)
        anchors = torch.arange(self.head.priors_per_cell, device=first.device)
        cell = (y[..., None] * cells[:, :1] + x[:, :, None])[..., None]
        prior = self.starts.view(-1, 1, 1, 1) + cell * len(anchors) + anchors
        exists = exists[:, :, 1, :, None] & exists[:, :, 0, None, :]
        return prior, (exists[..., None] & targets.real.view(-1, 1, 1, 1, 1)).expand_as(prior)

    def places(self, targets: Targets, prior: Tensor) -> Tensor:
        """Indices into the batch's priors."""
        return targets.image[:, None] * len(self.priors) + prior

    def predicted(self, raw: Tensor, targets: Targets, prior: Tensor) -> tuple[Tensor, Tensor]:
        """The raw values [boxes, k, values] and decoded corners [4, boxes, k] at `prior`."""
        values = raw.flatten(0, 1).index_select(0, self.places(targets, prior).flatten())
        # Transposed copies make each coordinate one long row.
        values = values.T.contiguous().T.unflatten(0, prior.shape)
        priors = self.priors.T[:, prior].permute(1, 2, 0)
        return values, decode_boxes(torch, values, priors, self.head).permute(2, 0, 1).contiguous()

    def unrivalled(self, raw: Tensor, targets: Targets, prior: Tensor, claim: Tensor) -> Tensor:
        """Where `claim` is positive and no other box has a stronger one on the same prior."""
        places = self.places(targets, prior)
        strongest = claim.new_zeros(raw.shape[0] * raw.shape[1])
        strongest.scatter_reduce_(0, places.flatten(), claim.flatten(), "amax")
        return (claim > 0) & (claim == strongest[places])

    def ignored(self, raw: Tensor, targets: Targets) -> Tensor | None:
        """[batch * priors] predictions that are not to be treated as background."""
        return None


class TaskAligned(Assigner):
    """The priors whose score and overlap are best together (TOOD, Feng et al. 2021)."""

    TOP = 8
    REACH = 4
    SCORE_POWER, IOU_POWER = 0.5, 3.0
    MIN_CELLS = 2.0

    def forward(self, raw: Tensor, targets: Targets) -> Matches:
        prior, usable = (part.flatten(1) for part in self.near(targets, self.REACH))
        values, corners = self.predicted(raw, targets, prior)
        wanted = targets.corners.T[..., None]
        # A box smaller than the finest cells would have no prior inside it.
        half = (wanted[2:] - wanted[:2]).maximum(self.MIN_CELLS * self.strides[0]) / 2
        distance = (self.priors.T[:2, prior] - (wanted[2:] + wanted[:2]) / 2).abs()
        usable = usable & (distance < half).all(0)
        overlap = iou(corners, wanted).clamp(min=0.01) * usable
        own_class = (self.head.first_class + targets.label).view(-1, 1, 1)
        score = values.gather(2, own_class.expand(-1, prior.shape[1], 1))[..., 0].sigmoid()
        if self.head.objectness:
            score = score * values[..., self.head.first_score].sigmoid()
        alignment = score**self.SCORE_POWER * overlap**self.IOU_POWER
        alignment, best = alignment.topk(self.TOP, dim=1, sorted=False)
        prior, overlap = prior.gather(1, best), overlap.gather(1, best)
        won = self.unrivalled(raw, targets, prior, overlap)
        alignment, overlap = alignment * won, overlap * won
        peak = overlap.amax(1, keepdim=True)
        aim = alignment / (alignment.amax(1, keepdim=True) + 1e-30) * peak
        return Matches(prior, aim, aim)


class BestAnchor(Assigner):
    """YOLOv4: the anchor of the most similar shape, in the cell that holds the box's centre."""

    IGNORE_IOU = 0.5

    def forward(self, raw: Tensor, targets: Targets) -> Matches:
        prior, usable = (part.flatten(1) for part in self.near(targets, 1))
        sides, anchors = targets.corners[:, 2:] - targets.corners[:, :2], self.shapes.view(-1, 2)
        shared = torch.minimum(sides[:, None], anchors).prod(2)
        likeness = shared / (sides.prod(1, keepdim=True) + anchors.prod(1) - shared) * usable
        likeness, best = likeness.max(1, keepdim=True)
        prior = prior.gather(1, best)
        won = self.unrivalled(raw, targets, prior, likeness).float()
        return Matches(prior, won, won)

    def ignored(self, raw: Tensor, targets: Targets) -> Tensor:
        # Centres are tied to their cells, so only nearby priors can overlap a box by half.
        prior, usable = (part.flatten(1) for part in self.near(targets, 5))
        overlap = iou(self.predicted(raw, targets, prior)[1], targets.corners.T[..., None]) * usable
        best = overlap.new_zeros(raw.shape[0] * raw.shape[1])
        best.scatter_reduce_(0, self.places(targets, prior).flatten(), overlap.flatten(), "amax")
        return best > self.IGNORE_IOU


class AnchorRatio(Assigner):
    """YOLOv5: all anchors within a factor of four, in the centre's cell and its nearest two."""

    MAX_RATIO = 4.0

    def forward(self, raw: Tensor, targets: Targets) -> Matches:
        prior, usable = self.near(targets, 2)
        wanted = targets.corners.T[..., None]
        ratio = (targets.corners[:, 2:] - targets.corners[:, :2])[:, None, None] / self.shapes
        fits = torch.maximum(ratio, 1 / ratio).amax(3) < self.MAX_RATIO
        prior, usable = prior.flatten(1), (usable & fits[:, :, None, None]).flatten(1)
        priors = self.priors.T[:3, prior]
        distance = (priors[:2] - (wanted[2:] + wanted[:2]) / 2).abs()
        usable = usable & (distance <= priors[2] / 2).any(0)
        overlap = iou(self.predicted(raw, targets, prior)[1], wanted).clamp(min=0.01) * usable
        won = self.unrivalled(raw, targets, prior, overlap)
        return Matches(prior, won.float(), overlap * won)


ASSIGNERS: dict[str, type[Assigner]] = {
    "anchor_free": TaskAligned,
    "objectness": TaskAligned,
    "distribution": TaskAligned,
    "yolov4": BestAnchor,
    "yolov5": AnchorRatio,
}
