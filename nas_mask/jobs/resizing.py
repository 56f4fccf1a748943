"""A trained model at another input size, which needs no training of its own."""

import time
from pathlib import Path

import torch

from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import Dataset
from nas_mask.jobs.scorer import Scorer
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import Detections
from nas_mask.models.network import Network


def resized(checkpoint: Path, network: Network) -> Model:
    """`network` differs from the checkpoint's in its input alone, and takes its weights."""
    trained = Model.load(checkpoint)
    network.load_state_dict(trained.network.state_dict())
    tiling = network.architecture.tiling
    signature = trained.signature.replace(size=tiling.size, tile=tiling.tile)
    return Model(network.eval(), signature, trained.origin | {"size": str(trained.signature.size)})


def detect_timed(
    model: Model, dataset: Dataset, split: str, device: str
) -> tuple[list[Detections], float]:
    began, cache = time.time(), ImageCache(dataset, model.signature.size, torch.get_num_threads())
    model.network.to(device)
    return Scorer(model, dataset, cache).detect(dataset.split(split)), time.time() - began
