"""How much memory a job will take, so that a worker runs side by side only those that fit."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nas_mask.data.dataset import Dataset
from nas_mask.data.letterbox import fitted_sizes
from nas_mask.data.sampling import crop_shape
from nas_mask.jobs.job import Job
from nas_mask.models.architecture import Architecture
from nas_mask.models.network import Network
from nas_mask.training.placement import Placement
from nas_mask.training.recipe import Recipe
from nas_mask.training.scoring import scoring_batch
from nas_mask.training.teacher import CHANNELS, MOST_IMAGES, patches_for

_MIB = 2**20
# Beside the tensors: a CUDA context with its libraries, or a forked interpreter's own pages.
_PROCESS = {"cuda": 1024 * _MIB, "cpu": 384 * _MIB}
_WEIGHT_COPIES = 8  # weights, gradients, optimiser, average, and those being scored and saved
_WORKING_SPACE = 1.5  # gradients, kernels' buffers and gaps, as a factor on the activations
_OUTPUT_COPIES = 6  # in the loss
_PIXEL_BYTES = 48  # for painting a canvas
_SCORED_PER_TRAINED = 4  # so many images in scoring take what one does in training
_TEACHER = 384 * _MIB
_PROBE = (2, 3, 64, 64)
_RESIDENT_SHARE = 0.4  # of a GPU, for the decoded images of all its trials; see `Batches`


def memory_needed(root: Path, folder: Path, placement: Placement, room: int) -> int:
    """An estimate of one rank's peak, in bytes, on a device with `room` bytes for trainings."""
    job, need = Job.load(folder), _PROCESS[placement.device]
    if job.kind == "measure":
        return need
    architecture, recipe = Architecture.parse(job.spec.architecture), Recipe.parse(job.spec.recipe)
    dataset = Dataset.load(root / job.spec.dataset)
    need += training_bytes(architecture, recipe, dataset, placement.device)
    if recipe.teacher:
        features = 2 * CHANNELS * patches_for(architecture.size) ** 2
        need += _TEACHER + 2 * features * min(MOST_IMAGES, len(dataset.files))  # read, then joined
    if placement.device == "cuda":
        images = 4 * int(fitted_sizes(dataset.sizes, architecture.size).prod(axis=1).sum())
        need += min(images, int(_RESIDENT_SHARE * room / placement.neighbours))
    return need


def training_bytes(
    architecture: Architecture, recipe: Recipe, dataset: Dataset, device: str = "cpu"
) -> int:
    """In float32, scaled up from what a tiny input leaves for the backward pass."""
    size, classes = architecture.size, len(dataset.classes)
    canvas = size.area
    if recipe.crops:
        shapes = dataset.box_shapes(np.arange(len(dataset.files)), size)
        canvas = crop_shape(shapes, size, recipe.crop_size).area
    tiling = architecture.tiling
    scored = math.ceil(scoring_batch(tiling, device) / _SCORED_PER_TRAINED) * tiling.shape.area
    pixels = max(recipe.batch * canvas, scored)
    with torch.random.fork_rng(devices=[]):
        network = Network(architecture, classes).train()
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        return kept.setdefault(tensor.untyped_storage().data_ptr(), tensor)

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        maps = network(torch.zeros(_PROBE))
    weights = {own.untyped_storage().data_ptr(): own.nbytes for own in network.parameters()}
    activations = sum(
        own.untyped_storage().nbytes() for at, own in kept.items() if at not in weights
    )
    probed = _WORKING_SPACE * activations + _OUTPUT_COPIES * sum(own.nbytes for own in maps)
    probe_pixels = _PROBE[0] * _PROBE[2] * _PROBE[3]
    per_pixel = probed / probe_pixels + _PIXEL_BYTES
    need = per_pixel * pixels + _WEIGHT_COPIES * sum(weights.values())
    if device == "cpu" and not tiling.is_whole:  # the joined predictions, and the likely ones
        need += 2 * size.area * sum(own.nbytes for own in maps) / probe_pixels
    return int(need)
