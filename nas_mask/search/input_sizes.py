"""Fits a space's input sizes to a dataset: to its objects' sizes and its frames' shape."""

import math

import numpy as np

from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.data.letterbox import fitted_sizes
from nas_mask.data.sampling import crop_shape
from nas_mask.data.shape import LARGEST_SIDE, MAX_STRIDE, SMALLEST_SIDE, InputShape
from nas_mask.search.space import Fields, Space

# At the largest input, the small objects (the lower quartile) should span this many pixels.
_FEWEST_PIXELS, _MOST_PIXELS = 22, 96
_OVERSHOOT = 1.43  # for tiny objects, the sizes within this factor of the largest stay sharpest
_FINE_HEAD_BELOW = 12  # pixels; smaller objects call for a level at stride 4
_USUAL_FRAMES = 0.9  # this share of the frames loses no pixel to a rectangular input
_STEP_PIXELS, _BATCHES = 16 * 160**2, (4, 16)
# A step of a small backbone of our own takes a third as long as a pretrained one's. Finalists
# train for equal times, so trials of equal steps and batches would be biased against it.
_SCRATCH_BATCH = 3
_CACHE_BYTES = 20 * 2**30  # of the decoded images at all sizes


def fit_to_data(space: Space, dataset: Dataset) -> Space:
    """Keeps the sizes' ratios to each other, and the starting points' places among them."""
    images = dataset.split("fit")
    sides = {label: max(InputShape.parse(own["size"])) for label, own in space.axes["size"].items()}
    largest, frames = max(sides.values()), dataset.sizes[images]
    boxes = dataset.box_shapes(images, InputShape(largest, largest))
    small = float(np.quantile(np.sqrt(boxes.prod(axis=1)), 0.25))
    # Enlarging past the frames' own resolution shows nothing new.
    sharpest = min(LARGEST_SIDE, np.quantile(frames.max(axis=1), _USUAL_FRAMES))
    most = max(1, _OVERSHOOT * sharpest / largest)
    zoom = float(np.clip(1, min(_FEWEST_PIXELS / small, most), _MOST_PIXELS / small))
    zoomed = {label: min(side * zoom, max(sharpest, largest)) for label, side in sides.items()}
    shapes = {label: _shape(side, frames) for label, side in zoomed.items()}
    kept = _affordable(set(shapes.values()), dataset)
    labels = {
        label: str(min(kept, key=lambda own: abs(math.log(own.area / shape.area))))
        for label, shape in shapes.items()
    }
    start = {}
    for name, point in space.start.items():
        label = labels[point.get("size", next(iter(sides)))]
        pixels = small * max(InputShape.parse(label)) / largest
        fine = pixels < _FINE_HEAD_BELOW and "4" in space.axes.get("heads", {})
        start[name] = point | {"size": label} | ({"heads": "4"} if fine else {})
    sizes: dict[str, Fields] = {}
    for label in labels.values():
        shape = InputShape.parse(label)
        sizes[label] = {"size": shape.to_json()} | _batch(space, dataset, shape)
    if list(sizes) != list(sides):
        log.info("Input sizes, fitted to the data: %s.", ", ".join(map(str, kept)))
    when = {
        axis: {
            other: [labels[own] for own in wanted if own in labels] if other == "size" else wanted
            for other, wanted in conditions.items()
        }
        for axis, conditions in space.when.items()
    }
    competes = space.pretrained_backbones() and all("batch" in own for own in sizes.values())
    return space.replace(
        axes=space.axes | {"size": sizes},
        start=start,
        when=when,
        fit_size=False,
        scratch_batch=_SCRATCH_BATCH if competes else 1,
    )


def _batch(space: Space, dataset: Dataset, shape: InputShape) -> Fields:
    """Large crops come in small batches, so that a step costs about the same at every size."""
    if any(own.keys() & {"batch", "crops", "crop_size"} for own in space.settings()):
        return {}
    area = crop_shape(dataset.box_shapes(dataset.split("fit"), shape), shape).area
    return {"batch": int(np.clip(round(_STEP_PIXELS / area), *_BATCHES))}


def _shape(longer: float, frames: np.ndarray) -> InputShape:
    """With no more padding than the usual frames need."""
    side = min(LARGEST_SIDE, max(SMALLEST_SIDE, MAX_STRIDE * round(longer / MAX_STRIDE)))
    used = np.quantile(fitted_sizes(frames, InputShape(side, side)), _USUAL_FRAMES, axis=0)
    return InputShape(*(max(SMALLEST_SIDE, MAX_STRIDE * math.ceil(n / MAX_STRIDE)) for n in used))


def _affordable(shapes: set[InputShape], dataset: Dataset) -> list[InputShape]:
    """From the smallest up. The closest neighbours are thinned until the cache is small."""
    kept = sorted(shapes, key=lambda shape: shape.area)
    needs = {own: 4 * fitted_sizes(dataset.sizes, own).prod(axis=1).sum() for own in kept}
    while len(kept) > 1 and sum(needs[own] for own in kept) > _CACHE_BYTES:
        del kept[int(np.diff(np.log([own.area for own in kept])).argmin())]
    return kept
