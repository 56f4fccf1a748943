"""Feature distillation: the backbone also learns to predict a teacher's features."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nas_mask.models.network import Network
from nas_mask.training.batches import Batch
from nas_mask.training.teacher import CHANNELS, Features

_WIDTH, _WEIGHT = 128, 3.0


class Distillation(nn.Module):
    """A head on the backbone's two coarsest taps, which exists in training alone."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.fine, self.coarse = (
            nn.Conv2d(width, _WIDTH, 1, bias=False) for width in network.backbone.channels[-2:]
        )
        self.head = nn.Sequential(nn.BatchNorm2d(_WIDTH), nn.ReLU(), nn.Conv2d(_WIDTH, CHANNELS, 1))

    def learn_from(self, features: Features, offsets: np.ndarray) -> None:
        """`offsets` says where each of the dataset's images lies in the cache, as batches do."""
        device, order = self.fine.weight.device, np.argsort(features.images)
        self._offsets = torch.from_numpy(offsets[features.images[order]]).to(device)
        self._slots = torch.from_numpy(order).to(device)
        self._maps, self._grids = features.maps.to(device), features.grids.to(device)

    def forward(self, taps: list[Tensor], batch: Batch) -> Tensor:
        """The loss."""
        coarse = functional.interpolate(self.coarse(taps[-1]), scale_factor=2, mode="bilinear")
        predicted = self.head(self.fine(taps[-2]) + coarse).permute(0, 2, 3, 1).float()
        wanted, known = self.targets(batch, batch.canvas.height // coarse.shape[2])
        errors = (predicted - wanted).square().mean(-1)
        return _WEIGHT * (errors * known).sum() / known.sum().clamp(min=1)

    @torch.no_grad()
    def targets(self, batch: Batch, stride: int) -> tuple[Tensor, Tensor]:
        """The teacher's features under each cell of the canvases, and where it has any."""
        (width, height), (_, rows, columns) = batch.canvas, batch.offsets.shape
        xs, ys = (torch.arange(0, n, stride, device=self._maps.device) for n in (width, height))
        xs, ys = xs + stride // 2, ys[:, None] + stride // 2
        tiles = (slice(None), ys // (height // rows), xs // -(-width // columns))
        views, offsets = batch.views[tiles], batch.offsets[tiles].contiguous()
        found = torch.searchsorted(self._offsets, offsets).clamp(max=len(self._offsets) - 1)
        slots = self._slots[found]
        # A view maps a pixel's index to an index in the image, which has a frame of one pixel.
        affine = views[..., :6].unflatten(-1, (2, 3))
        places = affine[..., 0] * (xs[:, None] - 0.5) + affine[..., 1] * (ys[..., None] - 0.5)
        shares = (places + affine[..., 2] - 0.5) / (views[..., 6:] - 2)
        known = (self._offsets[found] == offsets) & ((shares > 0) & (shares < 1)).all(-1)
        last = self._grids[slots] - 1
        patches = (shares * (last + 1) - 0.5).clamp(min=0).minimum(last)
        (left, top), (right, bottom) = (own.long().unbind(-1) for own in (patches, patches.ceil()))
        across, down = patches.frac()[..., None].unbind(-2)
        upper, lower = (
            self._maps[slots, y, left].float().lerp(self._maps[slots, y, right].float(), across)
            for y in (top, bottom)
        )
        wanted, mixup = upper.lerp(lower, down), batch.blends[:, :1, None]
        known = known & (known.roll(1, 0) | (mixup == 0))
        return wanted.lerp(wanted.roll(1, 0), mixup[..., None]), known
