"""Planned batches as tensors, and the pixels that they are painted from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nas_mask.data.augmentation import Augmentation
from nas_mask.data.cache import ImageCache
from nas_mask.data.render import sample_views, to_inputs
from nas_mask.data.sampling import PLAN_STEPS, Sampler
from nas_mask.data.shape import InputShape

# Of a GPU's memory, for the image caches of all the trials that share it.
_DEVICE_SHARE = 0.4
_UPLOAD_PIXELS = 2**26


class Batch(NamedTuple):
    canvas: InputShape
    pixels: Tensor  # the cache itself, or canvases painted on the host if it does not fit
    views: Tensor
    offsets: Tensor
    colours: Tensor
    blends: Tensor
    labelled: Tensor
    targets: Tensor

    def images(self, settings: Augmentation, dtype: torch.dtype = torch.float32) -> Tensor:
        packed = self.pixels
        if packed.ndim == 1:
            packed = sample_views(packed, self.views, self.offsets, self.canvas)
        return to_inputs(packed, self.colours.to(dtype), self.blends, settings)


class Batches:
    """Gives the batch for any step. On a GPU, target lists are padded to few distinct lengths."""

    def __init__(
        self, sampler: Sampler, cache: ImageCache, device: torch.device, neighbours: int = 1
    ) -> None:
        self._sampler, self._cache, self._device = sampler, cache, device
        self._pixels = torch.from_numpy(cache.pixels)
        if device.type == "cuda":
            free, total = torch.cuda.mem_get_info(device)
            if cache.byte_count < min(free / 2, _DEVICE_SHARE * total / neighbours):
                self._pixels = self._upload()
        self._planned: tuple[int, float] | None = None
        self._capacity = 64

    def _upload(self) -> Tensor:
        self._cache.fetch(np.arange(len(self._cache.sizes)))
        pixels = torch.empty_like(self._pixels, device=self._device)
        pieces = (tensor.split(_UPLOAD_PIXELS) for tensor in (pixels, self._pixels))
        for target, source in zip(*pieces, strict=True):
            target.copy_(source)
            self._cache.release()
        return pixels

    def at(self, step: int, progress: float) -> Batch:
        """`progress` is that of the plan's first step."""
        number, place = divmod(step, PLAN_STEPS)
        if self._planned != (number, progress):
            self._prepare(number, progress)
        canvas = self._canvas
        views, offsets, colours, blends, labelled, targets = (steps[place] for steps in self._plan)
        self._cache.fetch(self._images[place])
        pixels = self._pixels
        if self._device.type == "cpu":
            targets = targets[: max(1, self._counts[place])]
        elif pixels.device.type == "cpu":
            pixels = sample_views(pixels, views.cpu(), offsets.cpu(), canvas).to(self._device)
        if self._pixels.device.type == "cpu":
            self._cache.release()
        return Batch(canvas, pixels, views, offsets, colours, blends, labelled, targets)

    def _prepare(self, number: int, progress: float) -> None:
        plan = self._sampler.plan(number, progress)
        arrays = (plan.views, plan.offsets, plan.colours, plan.blends, plan.labelled, plan.targets)
        tensors = [torch.from_numpy(array) for array in arrays]
        if self._device.type == "cuda":
            targets = tensors[-1]
            if targets.shape[1] > self._capacity:
                self._capacity = 2 * targets.shape[1]
            padding = targets[:, -1:].expand(-1, self._capacity - targets.shape[1], -1)
            tensors[-1] = torch.cat([targets, padding], 1)
            tensors = [t.pin_memory().to(self._device, non_blocking=True) for t in tensors]
        self._planned, self._canvas, self._counts = (number, progress), plan.canvas, plan.counts
        self._plan, self._images = tensors, plan.images
