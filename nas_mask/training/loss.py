"""One loss for every head kind, without host synchronisation."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas_mask.data.shape import InputShape
from nas_mask.models.decoding import BINS, bin_distances, flatten
from nas_mask.models.signature import Signature
from nas_mask.training.assigners import ASSIGNERS, Matches, Targets
from nas_mask.training.overlap import box_loss
from nas_mask.training.recipe import Recipe

_BOX_GAIN, _BIN_WEIGHT = 5.0, 0.2
_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2


class DetectionLoss(nn.Module):
    """For one canvas size. Returns [box loss, score loss], each per unit of match."""

    def __init__(self, signature: Signature, recipe: Recipe, canvas: InputShape) -> None:
        super().__init__()
        self.assigner = ASSIGNERS[signature.head](signature, canvas)
        self._recipe, self._canvas = recipe, canvas

    def forward(
        self, maps: list[Tensor], target_rows: Tensor, labelled: Tensor | None = None
    ) -> Tensor:
        """`labelled` is a batch's: the classes that each cell of each canvas has labels for."""
        head = self.assigner.head
        raw = flatten(torch, maps, head).float()
        targets = Targets.unpack(target_rows)
        with torch.no_grad():
            matches: Matches = self.assigner(raw, targets)
        values, corners = self.assigner.predicted(raw, targets, matches.prior)
        wanted = targets.corners.T[..., None]
        errors = box_loss(corners, wanted, self._recipe.box_loss)
        if self._recipe.l1_loss:
            distance = _size_error if head.anchored else _edge_error
            errors = errors + self._recipe.l1_loss * distance(corners, wanted)
        if head.binned:
            priors = self.assigner.priors[matches.prior]
            errors = errors + _BIN_WEIGHT * _bin_loss(values, targets.corners, priors)
        known = self._by_prior(labelled) if labelled is not None and labelled.numel() else None
        if head.objectness:
            scores = self._objectness_loss(raw, targets, matches, known)
            scores = scores + self._class_loss(values[..., head.first_class :], targets, matches)
        else:
            scores = self._quality_loss(raw[..., 4:], targets, matches, known)
        boxes = _BOX_GAIN * (errors * matches.weight).sum()
        return torch.stack([boxes, scores]) / matches.weight.sum().clamp(min=1)

    def _by_prior(self, labelled: Tensor) -> Tensor:
        """[batch, priors, classes], by the cell that holds each prior's centre."""
        rows, columns = labelled.shape[1:3]
        x, y = self.assigner.priors[:, :2].long().unbind(1)
        return labelled[:, y * rows // self._canvas.height, x * columns // self._canvas.width]

    def _quality_loss(
        self, logits: Tensor, targets: Targets, matches: Matches, known: Tensor | None
    ) -> Tensor:
        classes = logits.shape[-1]
        places = self.assigner.places(targets, matches.prior) * classes + targets.label[:, None]
        aims = _spread(matches.score, places, logits.numel()).view(logits.shape)
        if smoothing := self._recipe.label_smoothing:
            aims = aims.lerp(aims.mean(-1, keepdim=True), smoothing)
        losses = self._confidence_loss(logits, aims)
        return (losses if known is None else losses * (known | (aims > 0))).sum()

    def _objectness_loss(
        self, raw: Tensor, targets: Targets, matches: Matches, known: Tensor | None
    ) -> Tensor:
        head = self.assigner.head
        logits = raw[..., head.first_score].flatten()
        aims = _spread(matches.score, self.assigner.places(targets, matches.prior), len(logits))
        losses = self._confidence_loss(logits, aims)
        with torch.no_grad():
            ignored = self.assigner.ignored(raw, targets)
        if known is not None:
            # No label rules an object out only as far as it looks like a class that has labels.
            classes = functional.logsigmoid(raw[..., head.first_class :].detach())
            shares = (classes.softmax(-1) * known).sum(-1)
            losses = losses * torch.where(aims > 0, 1, shares.flatten())
        return (losses if ignored is None else losses * (~ignored | (aims > 0))).sum()

    def _class_loss(self, logits: Tensor, targets: Targets, matches: Matches) -> Tensor:
        classes = torch.arange(logits.shape[-1], device=logits.device)
        aims = (targets.label[:, None, None] == classes).float().expand_as(logits)
        smoothing = self._recipe.label_smoothing
        aims = aims * (1 - smoothing) + smoothing / len(classes)
        losses = functional.binary_cross_entropy_with_logits(logits, aims, reduction="none")
        return (losses.sum(-1) * matches.weight).sum()

    def _confidence_loss(self, logits: Tensor, aims: Tensor) -> Tensor:
        logits = logits.contiguous()
        losses = functional.softplus(logits) - logits * aims
        if self._recipe.score_loss == "bce":
            return losses
        balance = torch.where(aims > 0, _FOCAL_ALPHA, 1 - _FOCAL_ALPHA)
        # Dividing by alpha keeps the positives' weight against the box loss.
        return losses * (logits.sigmoid() - aims).abs() ** _FOCAL_GAMMA * balance / _FOCAL_ALPHA


def _edge_error(corners: Tensor, wanted: Tensor) -> Tensor:
    """IoU alone barely minds a pixel's error on a large box."""
    return (corners - wanted).abs().mean(0) / (wanted[2:] - wanted[:2]).mean(0).sqrt()


def _size_error(corners: Tensor, wanted: Tensor) -> Tensor:
    """An anchor cannot hand its box to a better prior, and IoU never pulls a collapsed one back."""
    sides = (corners[2:] - corners[:2]).clamp(min=1e-3)
    return (sides / (wanted[2:] - wanted[:2])).log().abs().mean(0)


def _bin_loss(values: Tensor, corners: Tensor, priors: Tensor) -> Tensor:
    """Cross-entropy towards the two bins around each true edge: the distribution focal loss."""
    logits, bins = values[..., : 4 * BINS].unflatten(-1, (4, BINS)), bin_distances(torch, values)
    centres, corners = priors[..., :2], corners[:, None]
    edges = torch.cat([centres - corners[..., :2], corners[..., 2:] - centres], -1)
    passed = (((edges / priors[..., 2:3])[..., None] - bins[:-1]) / bins.diff()).clamp(0, 1)
    aims = functional.pad(passed, (1, 0), value=1) - functional.pad(passed, (0, 1))
    return -(aims * logits.log_softmax(-1)).sum(-1).mean(-1)


def _spread(values: Tensor, places: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_reduce_(0, places.flatten(), values.flatten(), "amax")
