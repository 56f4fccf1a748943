"""Runs a network over cached images, for scoring."""

from collections.abc import Callable

import numpy as np
import torch

from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import COUNTED, Dataset, spans
from nas_mask.data.letterbox import to_input
from nas_mask.models.checkpoint import Model
from nas_mask.models.decoding import HEADS, flatten
from nas_mask.models.detections import SCORING_THRESHOLD, Detections, detect
from nas_mask.models.folding import folded


def fixed_sample(dataset: Dataset, images: np.ndarray, count: int) -> np.ndarray:
    """The same `count` of `images` at every call, with a box to score if any of them has one."""
    shuffled = np.random.default_rng(0).permutation(images)
    if not has_boxes(dataset, shuffled[:count]):
        owner, rows = spans(dataset.starts, shuffled)
        shuffled = np.roll(shuffled, -owner[dataset.standing[rows] == COUNTED][:1].sum())
    return np.sort(shuffled[:count])


def has_boxes(dataset: Dataset, images: np.ndarray) -> bool:
    return bool((dataset.standing[spans(dataset.starts, images)[1]] == COUNTED).any())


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
    batch = batch or (32 if device.type == "cuda" else 4)
    found = []
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for start in range(0, len(images), batch):
            chosen = images[start : start + batch]
            cache.fetch(chosen)
            inputs = np.stack([to_input(cache.image(image), signature.size) for image in chosen])
            maps = network(torch.from_numpy(inputs).to(device, memory_format=torch.channels_last))
            raws = flatten(torch, maps, HEADS[signature.head]).cpu().numpy()
            for image, raw in zip(chosen, raws, strict=True):
                found.append(detect(raw, signature, dataset.sizes[image], SCORING_THRESHOLD))
            cache.release()
            alive()
    return found
