"""A contact sheet: labelled images above, and what training makes of them below."""

from pathlib import Path

import cv2
import numpy as np
import torch

from nas_mask.data.augmentation import Augmentation
from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import Dataset
from nas_mask.data.drawing import draw_boxes, save_image
from nas_mask.data.letterbox import GREY, PIXEL_SCALE
from nas_mask.data.render import sample_views, to_inputs
from nas_mask.data.sampling import Sampler
from nas_mask.data.shape import InputShape

_COLUMNS, _COUNT, _TILE = 6, 12, 320


def write_sheet(dataset: Dataset, size: InputShape, path: Path) -> None:
    random = np.random.default_rng(0)
    labelled = np.flatnonzero(np.diff(dataset.starts))
    sample = dataset.subset(random.choice(labelled, _COUNT, replace=len(labelled) < _COUNT))
    cache, tiles = ImageCache(sample, size), []

    def add(image: np.ndarray, boxes: np.ndarray, labels: np.ndarray) -> None:
        zoom = _TILE / max(image.shape[:2])
        names = [dataset.classes[label][:14] for label in labels] if len(labels) < 12 else []
        drawn = draw_boxes(cv2.resize(image, None, fx=zoom, fy=zoom), boxes * zoom, labels, names)
        tile = np.full((_TILE + 4, _TILE + 4, 3), 255, np.uint8)
        tile[: len(drawn), : drawn.shape[1]] = drawn
        tiles.append(tile)

    for image in range(_COUNT):
        boxes, labels, _ = sample.truth(image)
        add(cache.image(image), boxes * (size / sample.sizes[image]).min(), labels)
    settings = Augmentation(batch=_COUNT)
    plan = Sampler(sample, np.arange(_COUNT), cache, settings, seed=0).plan(0, 0)
    views, offsets, colours, blends = (
        torch.from_numpy(steps[0])
        for steps in (plan.views, plan.offsets, plan.colours, plan.blends)
    )
    packed = sample_views(torch.from_numpy(cache.pixels), views, offsets, plan.canvas)
    canvases = to_inputs(packed, colours, blends, settings).permute(0, 2, 3, 1) / PIXEL_SCALE + GREY
    for place, canvas in enumerate(canvases.clamp(0, 255).byte().numpy()):
        rows = plan.targets[0][plan.targets[0, :, 0] == place]
        add(canvas, rows[:, 2:], rows[:, 1].astype(int))
    lines = [np.hstack(tiles[at : at + _COLUMNS]) for at in range(0, len(tiles), _COLUMNS)]
    save_image(path, np.vstack(lines))
