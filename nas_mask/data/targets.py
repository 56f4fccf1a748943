"""The boxes that planned canvases show, as the rows that the loss reads."""

from typing import NamedTuple

import numpy as np

from nas_mask.data.dataset import spans
from nas_mask.data.visibility import MIN_BOX_SIDE

_MIN_VISIBLE = 0.4


class Objects(NamedTuple):
    """Of the training images, in the cache's pixels."""

    starts: np.ndarray  # [images + 1] where each image's objects begin
    labels: np.ndarray
    centres: np.ndarray
    shapes: np.ndarray


def visible_targets(
    objects: Objects,
    own: np.ndarray,
    covers: np.ndarray,
    images: np.ndarray,
    linear: np.ndarray,
    shifts: np.ndarray,
    windows: np.ndarray,
) -> np.ndarray:
    """[boxes, 6] canvas, class and corners of what stays visible.

    `covers` is the patch pasted over each canvas. The other arrays begin with [canvases, cells].
    """
    shown = own | (np.arange(own.shape[1]) == 0)
    view, rows = spans(objects.starts, images[shown])
    canvas = np.nonzero(shown)[0][view]
    maps, window = linear[shown][view], windows[shown][view]
    centres = np.einsum("nij,nj->ni", maps, objects.centres[rows]) + shifts[shown][view]
    # Turning the inscribed ellipse, not the corners, keeps a rotated box tight.
    shapes = np.linalg.norm(maps * objects.shapes[rows, None], axis=-1)
    boxes = _inside(np.concatenate([centres - shapes / 2, centres + shapes / 2], 1), window)
    hidden = _area(_inside(boxes, covers[canvas])) * ~own[shown][view]
    visible = (_area(boxes) - hidden) >= _MIN_VISIBLE * shapes.prod(axis=1)
    visible &= (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= MIN_BOX_SIDE
    return np.column_stack([canvas, objects.labels[rows], boxes])[visible]


def by_step(targets: np.ndarray, mixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Padded rows for each step, and their counts. `mixed` is [steps, batch]."""
    steps, batch = mixed.shape
    step, place = np.divmod(targets[:, 0].astype(int), batch)
    # Mix-up blends a canvas with the one before it, so that one's boxes count twice.
    follower = (place + 1) % batch
    again = mixed[step, follower]
    targets = np.concatenate([targets, targets[again]])
    targets[:, 0] = np.concatenate([place, follower[again]])
    step = np.concatenate([step, step[again]])
    counts = np.bincount(step, minlength=steps)
    padded = np.tile(np.array([-1, 0, 0, 0, 8, 8], np.float32), (steps, counts.max() + 1, 1))
    padded[np.arange(padded.shape[1]) < counts[:, None]] = targets[np.argsort(step, kind="stable")]
    return padded, counts


def _inside(boxes: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return np.clip(boxes, np.tile(frames[:, :2], 2), np.tile(frames[:, 2:], 2))


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
