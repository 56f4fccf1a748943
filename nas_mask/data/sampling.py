"""Decides what each training batch shows. No pixel is touched here.

A canvas is a grid of cells, and each cell is an affine view of one cached image. Crops, mosaics,
CutMix, flips and rotations are all choices of those views. Plans depend only on the seed, the
step and the rank, so a resumed training sees the batches that an unbroken one would.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nas_mask.data.augmentation import Augmentation
from nas_mask.data.cache import ImageCache
from nas_mask.data.colour import colour_matrices
from nas_mask.data.dataset import CROWD, Dataset, spans
from nas_mask.data.shape import InputShape
from nas_mask.data.targets import Objects, by_step, visible_targets

PLAN_STEPS = 16
_CROWD_POWER = 0.3
_MIN_CROP = 128
_CROP_PER_OBJECT = 1.8


class Plan(NamedTuple):
    """`PLAN_STEPS` batches. The first axis of every array is the step."""

    canvas: InputShape
    views: np.ndarray  # [steps, batch, rows, columns, 8] canvas-to-image affine, width, height
    offsets: np.ndarray  # [steps, batch, rows, columns] into the cache
    colours: np.ndarray  # [steps, batch, 4, 3]
    blends: np.ndarray  # [steps, batch, 2] weight of the mix-up partner and of the blur
    targets: np.ndarray  # [steps, most, 6] canvas, class, corners; padding has canvas -1
    counts: np.ndarray  # [steps] targets that are not padding
    images: np.ndarray  # [steps, batch, rows, columns] in the dataset
    # [steps, batch, rows, columns, classes] whether a class is labelled there; 0 classes if all are
    labelled: np.ndarray


def crop_side(shapes: np.ndarray) -> int:
    """The smallest canvas that gives nearly every object some surroundings."""
    large = np.quantile(shapes.max(axis=1), 0.95)
    return max(_MIN_CROP, 32 * round(_CROP_PER_OBJECT * large / 32))


def crop_shape(shapes: np.ndarray, size: InputShape, side: int | None = None) -> InputShape:
    """The canvas of crops within an input of `size`. `side` overrides what the boxes call for."""
    wanted = side or crop_side(shapes)
    return InputShape(*(min(wanted, most) for most in size))


class Sampler:
    def __init__(
        self,
        dataset: Dataset,
        images: np.ndarray,
        cache: ImageCache,
        settings: Augmentation,
        seed: int,
        rank: int = 0,
        ranks: int = 1,
    ) -> None:
        self._images, self._cache, self._settings = images, cache, settings
        self._dataset = dataset
        self._seed, self._rank, self._ranks = seed, rank, ranks
        self._sizes = cache.sizes[images]
        owner, rows = spans(dataset.starts, images)
        single = dataset.standing[rows] != CROWD
        self._owner, rows = owner[single], rows[single]
        starts = np.searchsorted(self._owner, np.arange(len(images) + 1))
        labels = dataset.labels[rows]
        boxes = dataset.boxes[rows] * np.tile(self._sizes / dataset.sizes[images], 2)[self._owner]
        centres, shapes = (boxes[:, 2:] + boxes[:, :2]) / 2, boxes[:, 2:] - boxes[:, :2]
        self._objects = Objects(starts, labels, centres, shapes)
        weights = np.bincount(labels)[labels] ** -settings.rare_classes
        # A crop in a crowd shows the neighbours too.
        weights = weights * np.diff(starts)[self._owner] ** -_CROWD_POWER
        self._chances = np.cumsum(weights) / weights.sum()
        self.crop = crop_shape(shapes, cache.shape, settings.crop_size)
        self._columns = settings.mosaic_tiles // 2

    def canvas_at(self, progress: float) -> InputShape:
        cropping = self._settings.crops and progress < self._settings.crops_until
        return self.crop if cropping else self._cache.shape

    def batch_at(self, progress: float) -> int:
        """The whole images that follow crops come in smaller batches, of about as many pixels."""
        share = self.crop.area / self.canvas_at(progress).area if self._settings.crops else 1
        return max(min(2, self._settings.batch), round(share * self._settings.batch))

    def plan(self, number: int, progress: float) -> Plan:
        """The batches from step `number * PLAN_STEPS` on, when `progress` of training is done."""
        settings = self._settings
        random = np.random.default_rng([self._seed, self._rank, number])
        cropping = settings.crops and progress < settings.crops_until
        canvas = self.canvas_at(progress)
        batch = self.batch_at(progress)
        canvases, cells = PLAN_STEPS * batch, settings.mosaic_tiles
        shape = (canvases, cells)

        around_object = random.random(shape) >= (settings.background if settings.crops else 1)
        objects = self._draw_objects(random, shape)
        images = random.integers(len(self._images), size=shape)
        images[:, 0] = self._in_epoch_order(number, batch)
        images = np.where(around_object, self._owner[objects], images)
        linear = self._draw_linear_maps(random, shape)
        extents = np.einsum("...ij,...j", np.abs(linear), self._objects.shapes[objects])

        # A cell either shows a view of its own, or continues that of the canvas's first cell.
        frames = np.broadcast_to(self._cell_frames(canvas), (*shape, 4))
        mixing = progress < settings.mosaic_until
        mosaic = random.random(canvases) < settings.mosaic * mixing
        fits = (extents <= frames[..., 2:] - frames[..., :2]).all(axis=-1)
        if cropping:
            mosaic &= fits[:, 0] | ~around_object[:, 0]
        pasted = random.random(canvases) < settings.cutmix * mixing
        patch = np.arange(cells) == random.integers(1, cells, (canvases, 1))
        own = mosaic[:, None] | (pasted[:, None] & patch)
        windows = np.where(own[..., None], frames, [0, 0, *canvas])

        shifts = self._draw_shifts(random, linear, windows, images)
        room = (windows[..., 2:] - windows[..., :2] - extents) / 2
        places = (windows[..., 2:] + windows[..., :2]) / 2 + room * random.uniform(
            -1, 1, room.shape
        )
        centred = places - np.einsum("...ij,...j", linear, self._objects.centres[objects])
        shifts = np.where(around_object[..., None] & (own[..., None] | cropping), centred, shifts)

        source = (np.arange(canvases)[:, None], np.where(own, np.arange(cells), 0))
        images, linear, shifts = images[source], linear[source], shifts[source]
        covers = np.where((own & ~mosaic[:, None])[..., None], frames, 0).sum(axis=1)
        targets = visible_targets(self._objects, own, covers, images, linear, shifts, windows)
        mixed = random.random(canvases) < settings.mixup * mixing
        blends = np.stack(
            [
                mixed * random.beta(32, 32, canvases),
                (random.random(canvases) < settings.blur) * random.uniform(0.5, 1, canvases),
            ],
            axis=-1,
        )
        grid = (PLAN_STEPS, batch, 2, self._columns)
        shown = self._images[images].reshape(grid)
        return Plan(
            canvas,
            self._views(images, linear, shifts).reshape(*grid, 8),
            self._cache.offsets[shown],
            colour_matrices(random, canvases, settings.colour).reshape(*grid[:2], 4, 3),
            blends.astype(np.float32).reshape(*grid[:2], 2),
            *by_step(targets, mixed.reshape(PLAN_STEPS, batch)),
            shown,
            self._labelled(shown, mixed.reshape(grid[:2])),
        )

    def _labelled(self, shown: np.ndarray, mixed: np.ndarray) -> np.ndarray:
        if self._dataset.source_classes.all():
            return np.ones((*shown.shape, 0), bool)
        own = self._dataset.labelled(shown)
        return own & (np.roll(own, 1, axis=1) | ~mixed[..., None, None, None])

    def _in_epoch_order(self, number: int, batch: int) -> np.ndarray:
        """One image per canvas, so that all ranks together see every image once per epoch."""
        steps = number * PLAN_STEPS + np.arange(PLAN_STEPS)[:, None]
        places = ((steps * self._ranks + self._rank) * batch + np.arange(batch)).ravel()
        epochs, within = np.divmod(places, len(self._images))
        chosen = np.empty_like(places)
        for epoch in np.unique(epochs):
            order = _epoch_order(self._seed, int(epoch), len(self._images))
            chosen[epochs == epoch] = order[within[epochs == epoch]]
        return chosen

    def _draw_objects(self, random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        # Evenly spaced draws give each class its share with less noise than independent ones.
        count = shape[0] * shape[1]
        draws = (random.permutation(count) + random.random()) / count
        return np.searchsorted(self._chances[:-1], draws).reshape(shape)

    def _draw_linear_maps(self, random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        settings = self._settings
        zoom, stretch, turn = random.uniform(-1, 1, (3, *shape))
        zoom, stretch = settings.zoom**zoom, settings.stretch**stretch
        across = zoom * stretch * np.where(random.random(shape) < settings.flip, -1, 1)
        down = zoom / stretch
        cos, sin = (f(np.radians(settings.rotate) * turn) for f in (np.cos, np.sin))
        entries = [cos * across, -sin * down, sin * across, cos * down]
        return np.stack(entries, axis=-1).reshape(*shape, 2, 2)

    def _cell_frames(self, canvas: InputShape) -> np.ndarray:
        height, width = canvas.height // 2, -(-canvas.width // self._columns)
        corners = [(x * width, y * height) for y in range(2) for x in range(self._columns)]
        return np.array([(x, y, min(canvas.width, x + width), y + height) for x, y in corners])

    def _draw_shifts(
        self,
        random: np.random.Generator,
        linear: np.ndarray,
        windows: np.ndarray,
        images: np.ndarray,
    ) -> np.ndarray:
        """Puts each image anywhere that keeps its window full, or itself inside the window."""
        sizes, window = self._sizes[images], windows[..., 2:] - windows[..., :2]
        slack = np.abs(np.einsum("...ij,...j", np.abs(linear), sizes) - window) / 2
        slack = slack + self._settings.shift * window
        places = windows[..., :2] + window / 2 + slack * random.uniform(-1, 1, slack.shape)
        return places - np.einsum("...ij,...j", linear, sizes / 2)

    def _views(self, images: np.ndarray, linear: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        inverse = np.linalg.inv(linear)
        # From a canvas pixel's index to its centre, and from there to an index in the framed image.
        origin = np.einsum("...ij,...j", inverse, 0.5 - shifts) + 0.5
        affine = np.concatenate([inverse, origin[..., None]], axis=-1).reshape(*images.shape, 6)
        return np.concatenate([affine, self._sizes[images] + 2], axis=-1).astype(np.float32)


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
