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

_TUNING_IMAGES = 64


def tuning_images(dataset: Dataset, trained_on: np.ndarray) -> np.ndarray:
    """A fixed sample on which to choose a model's threshold; empty if it has no box to score."""
    images = np.sort(np.random.default_rng(0).permutation(trained_on)[:_TUNING_IMAGES])
    return (
        images
        if (dataset.standing[spans(dataset.starts, images)[1]] == COUNTED).any()
        else images[:0]
    )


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
