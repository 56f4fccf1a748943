"""IoU and its variants, for boxes as four coordinate tensors that broadcast."""

import math

import torch
from torch import Tensor

_EPSILON = 1e-7


def _overlap(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    sides = torch.minimum(first[2:], second[2:]) - torch.maximum(first[:2], second[:2])
    shared = _area(sides.clamp(min=0))
    return shared, _area(first[2:] - first[:2]) + _area(second[2:] - second[:2]) - shared + _EPSILON


def _area(sides: Tensor) -> Tensor:
    width, height = sides.unbind()
    return width * height


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Corners come first, [4, ...]: long rows are much faster than rows of four."""
    shared, union = _overlap(first, second)
    return shared / union


def box_loss(predicted: Tensor, wanted: Tensor, kind: str) -> Tensor:
    """torchvision's losses lack EIoU, and index by mask, which a CUDA graph cannot hold."""
    shared, union = _overlap(predicted, wanted)
    loss = 1 - shared / union
    hull = torch.maximum(predicted[2:], wanted[2:]) - torch.minimum(predicted[:2], wanted[:2])
    if kind == "giou":
        return loss + 1 - union / (_area(hull) + _EPSILON)
    error, hull = predicted - wanted, hull.square() + _EPSILON
    distance = (error[:2] + error[2:]).square().sum(0) / (4 * hull.sum(0))
    if kind == "eiou":
        return loss + distance + ((error[2:] - error[:2]).square() / hull).sum(0)
    if kind == "ciou":
        angles = [torch.atan2(*(box[2:] - box[:2] + _EPSILON)) for box in (predicted, wanted)]
        aspect = 4 / math.pi**2 * (angles[0] - angles[1]).square()
        return loss + distance + aspect * (aspect / (loss + aspect + _EPSILON)).detach()
    return loss + distance
