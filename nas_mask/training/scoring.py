"""Runs a network over cached images, for scoring."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import COUNTED, Dataset, spans
from nas_mask.data.letterbox import to_input
from nas_mask.data.tiles import Tiling
from nas_mask.models.checkpoint import Model
from nas_mask.models.decoding import HEADS, flatten, joined
from nas_mask.models.detections import SCORING_THRESHOLD, Detections, detect
from nas_mask.models.folding import folded

_BATCHED_AREA = 1024**2


def fixed_sample(dataset: Dataset, images: np.ndarray, count: int) -> np.ndarray:
    """The same `count` of `images` at every call, with a box to score if any of them has one."""
    shuffled = np.random.default_rng(0).permutation(images)
    if not has_boxes(dataset, shuffled[:count]):
        owner, rows = spans(dataset.starts, shuffled)
        shuffled = np.roll(shuffled, -owner[dataset.standing[rows] == COUNTED][:1].sum())
    return np.sort(shuffled[:count])


def has_boxes(dataset: Dataset, images: np.ndarray) -> bool:
    return bool((dataset.standing[spans(dataset.starts, images)[1]] == COUNTED).any())


def scoring_batch(tiling: Tiling, device: str) -> int:
    """Large inputs come in small batches, to bound the memory. Tiles come one by one."""
    most = 32 if device == "cuda" else 4
    return int(np.clip(most * _BATCHED_AREA // tiling.size.area, 1, most)) if tiling.is_whole else 1


@torch.no_grad()
def detect_cached(
    model: Model,
    dataset: Dataset,
    images: np.ndarray,
    cache: ImageCache,
    batch: int | None = None,
    alive: Callable[[], None] = lambda: None,
) -> list[Detections]:
    """In float32 on every device, so that a trial's score is the one its export will get."""
    network, signature = folded(model.network), model.signature
    network = network.to(memory_format=torch.channels_last)
    device = next(network.parameters()).device
    tiling, head, found = signature.tiling, HEADS[signature.head], []
    batch = batch or scoring_batch(tiling, device.type)

    def maps_of(pixels: Sequence[np.ndarray]) -> list[Tensor]:
        inputs = torch.from_numpy(np.stack([to_input(own, tiling.shape) for own in pixels]))
        return list(network(inputs.to(device, memory_format=torch.channels_last)))

    def raws_of(fitted: Sequence[np.ndarray]) -> Iterable[np.ndarray]:
        if tiling.is_whole:
            yield from flatten(torch, maps_of(fitted), head).cpu().numpy()
            return
        for image in fitted:
            outputs = ([own.cpu().numpy() for own in maps_of([tile])] for tile in tiling.cut(image))
            yield joined(outputs, tiling, signature.strides, head)

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for start in range(0, len(images), batch):
            chosen = images[start : start + batch]
            cache.fetch(chosen)
            for image, raw in zip(chosen, raws_of([*map(cache.image, chosen)]), strict=True):
                found.append(detect(raw, signature, dataset.sizes[image], SCORING_THRESHOLD))
            cache.release()
            alive()
    return found
