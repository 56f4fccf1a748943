"""A foundation model's features of training images, computed once and kept in the cache."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from nas_mask.base.errors import SurroundingsError, UserError
from nas_mask.base.machine import cache_dir
from nas_mask.base.values import digest
from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image
from nas_mask.data.letterbox import fit
from nas_mask.data.shape import InputShape
from nas_mask.models.checkpoint import load_tensors, save_tensors
from nas_mask.models.hub import cached_weights, timm_model
from nas_mask.training.hardware import fast_precision
from nas_mask.training.spec import TrainSpec

DEFAULT_TEACHER = "vit_small_patch14_dinov2.lvd142m"
CHANNELS, MOST_IMAGES = 96, 2048
_GROUP = 64  # images in a file; the first group gives the principal components
_INPUT_PER_PATCH, _MOST_PATCHES = 12, 32  # along the longer side


class Features(NamedTuple):
    images: np.ndarray  # in the dataset
    maps: Tensor  # [images, patches, patches, CHANNELS], each in the top left
    grids: Tensor  # [images, 2] the patches across and down that span the image


def load_teacher(name: str) -> Any:
    model = timm_model(name, pretrained=True, num_classes=0, dynamic_img_size=True)
    if not hasattr(model, "num_prefix_tokens") or model.num_features < CHANNELS:
        raise UserError(f"teacher: '{name}' is no vision transformer, or a too narrow one")
    return model.eval()


def with_teacher(spec: TrainSpec) -> TrainSpec:
    """Its recipe's own, or else the default one. The weights are fetched now, for all workers."""
    name = spec.recipe.get("teacher") or DEFAULT_TEACHER
    if not cached_weights(name):
        load_teacher(name)
    return spec.replace(recipe=spec.recipe | {"teacher": name})


def without_teacher(spec: TrainSpec) -> TrainSpec:
    return spec.replace(recipe=spec.recipe | {"teacher": None})


def patches_for(size: InputShape) -> int:
    return min(_MOST_PATCHES, max(size) // _INPUT_PER_PATCH)


class Teacher:
    """Takes `images` in one fixed, shuffled order, so that trainings share its work."""

    def __init__(
        self,
        name: str,
        dataset: Dataset,
        images: np.ndarray,
        size: InputShape,
        device: torch.device,
    ) -> None:
        self._name, self._dataset, self._device = name, dataset, device
        self._patches, self._precision = patches_for(size), fast_precision(device)
        order = np.random.default_rng(0).permutation(images)[:MOST_IMAGES]
        self._groups = np.split(order, range(_GROUP, len(order), _GROUP))
        key = digest([name, self._patches, dataset.digests[order].tobytes().hex()])
        self._paths = [cache_dir() / f"features-{key}-{n}.pt" for n in range(len(self._groups))]

    def features(self, most: int, deadline: float, alive: Callable[[], None]) -> Features:
        """Of about `most` images. Past the deadline, only what is in the cache is added."""
        wanted = range(min(len(self._groups), -(-most // _GROUP)))
        for waits in (False, True):  # at first, leave to a neighbour what that one has begun
            for number in wanted:
                if not self._paths[number].exists() and (not number or time.time() < deadline):
                    lock = FileLock(cache_dir() / f"features-{number}.lock")
                    with suppress(Timeout), lock.acquire(blocking=waits or not number):
                        self._compute(number, alive)
                    alive()
        had = [number for number in wanted if self._paths[number].exists()]
        stored = [self._load(number) for number in had]
        maps, grids = (torch.cat([own[key] for own in stored]) for key in ("maps", "grids"))
        return Features(np.concatenate([self._groups[number] for number in had]), maps, grids)

    def _load(self, number: int) -> dict[str, Any]:
        os.utime(path := self._paths[number])
        try:
            return load_tensors(path, "maps")
        except UserError as error:
            raise SurroundingsError(f"{error}; delete it, and run the command again") from error

    def _compute(self, number: int, alive: Callable[[], None]) -> None:
        if self._paths[number].exists():
            return
        described = []
        for image in self._groups[number]:
            described.append(self._describe(image))
            alive()
        first = self._load(0) if number else _principal_components(described)
        mean, basis = first["mean"], first["basis"]
        maps = torch.zeros(len(described), self._patches, self._patches, CHANNELS).half()
        for target, own in zip(maps, described, strict=True):
            target[: own.shape[0], : own.shape[1]] = (own - mean) @ basis
        grids = torch.tensor([own.shape[1::-1] for own in described])
        content = {"maps": maps, "grids": grids, "mean": mean, "basis": basis}
        save_tensors(self._paths[number], content)

    @cached_property
    def _model(self) -> Any:
        with torch.random.fork_rng(devices=[]):  # whether it is needed must not change a training
            return load_teacher(self._name).to(self._device, self._precision)

    @torch.no_grad()
    def _describe(self, image: int) -> Tensor:
        """[down, across, channels]"""
        model, dataset = self._model, self._dataset
        patch = model.patch_embed.patch_size[0]
        try:
            pixels = load_image(dataset.path(image), dataset.digests[image])
        except UserError as error:
            raise SurroundingsError(str(error)) from error
        pixels = fit(pixels, InputShape(self._patches * patch, self._patches * patch))
        down, across = (max(1, round(side / patch)) for side in pixels.shape[:2])
        pixels = cv2.resize(pixels, (across * patch, down * patch)) / 255
        pixels = (pixels - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        inputs = torch.from_numpy(pixels).permute(2, 0, 1)[None].to(self._device, self._precision)
        tokens = model.forward_features(inputs)[0, model.num_prefix_tokens :]
        return tokens.view(down, across, -1).float().cpu()


def _principal_components(maps: list[Tensor]) -> dict[str, Tensor]:
    """Half whitened, so that faint components count too. The result has a variance of 1."""
    rows = torch.cat([own.flatten(0, 1) for own in maps])
    variances, vectors = (own[..., -CHANNELS:] for own in torch.linalg.eigh(rows.T.cov()))
    deviations = variances.clamp(min=1e-6).sqrt()
    return {"mean": rows.mean(0), "basis": vectors / (deviations * deviations.mean()).sqrt()}
