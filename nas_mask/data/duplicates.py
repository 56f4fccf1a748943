"""Finds copies of one photograph: the same bytes, a re-encoding, a flip, or Roboflow's twins."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from itertools import product

import cv2
import numpy as np

from nas_mask.data.dataset import THUMBNAIL_SIDE, Dataset

_HASH_BANDS, _BAND_BITS, _NEIGHBOURS = 8, 14, 4
_MAX_GREY_DIFFERENCE = 24
_MIN_CORRELATION = 0.995
_MIN_TWIN_CORRELATION = 0.7
_MAX_NAMESAKES = 16
_CELLS = np.arange(THUMBNAIL_SIDE**2).reshape(THUMBNAIL_SIDE, THUMBNAIL_SIDE)
# A thumbnail's cells as they are, mirrored, upside down, and both.
FLIPS = [cells.ravel() for cells in (_CELLS, _CELLS[:, ::-1], _CELLS[::-1], _CELLS[::-1, ::-1])]

Pairs = Iterator[tuple[int, int]]


def copy_groups(dataset: Dataset) -> np.ndarray:
    """A number per image, shared by the same bytes, re-encodings, resizings and flips."""
    pairs = [*sharing(dataset.digests.tolist()), *_look_alikes(dataset)]
    return joined(np.arange(len(dataset.files)), pairs)


def joined(groups: np.ndarray, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """Merges the groups of each pair. A group's number is that of its first image."""
    leaders = groups.tolist()

    def leader(image: int) -> int:
        while leaders[image] != image:
            leaders[image] = leaders[leaders[image]]
            image = leaders[image]
        return image

    for pair in pairs:
        first, second = sorted(map(leader, pair))
        leaders[second] = first
    return np.array([leader(image) for image in range(len(leaders))])


def sharing(keys: Iterable[Hashable | None]) -> Pairs:
    """Pairs of images with one key."""
    first: dict[Hashable, int] = {}
    for image, key in enumerate(keys):
        if key is not None and first.setdefault(key, image) != image:
            yield first[key], image


def roboflow_name(file: str) -> str | None:
    """The upload's name, which Roboflow keeps in all augmented twins of it."""
    name, marked, _ = file.rpartition("/")[2].partition(".rf.")
    return name if marked else None


def unit_shapes(grey: np.ndarray) -> np.ndarray:
    """Rows whose dot products are correlations."""
    shapes = grey.astype(np.float32)
    shapes -= shapes.mean(axis=-1, keepdims=True)
    return shapes / (np.linalg.norm(shapes, axis=-1, keepdims=True) + 1e-6)


def namesakes(dataset: Dataset, images: np.ndarray, others: np.ndarray) -> dict[int, int | None]:
    """For those of `images` with the Roboflow name of one of `others`: its twin, or None.

    Unrelated uploads share names such as `images.jpg`, so a twin must also look like one.
    """
    named = defaultdict(list)
    for other in others.tolist():
        if name := roboflow_name(dataset.files[other]):
            named[name].append(other)
    twins: dict[int, int | None] = {}
    for image in images.tolist() if named else ():
        if candidates := named.get(roboflow_name(dataset.files[image]) or ""):
            candidates = candidates[:_MAX_NAMESAKES]
            likeness = twin_likeness(dataset.thumbnails[image], dataset.thumbnails[candidates])
            is_twin = likeness.max() > _MIN_TWIN_CORRELATION
            twins[image] = candidates[likeness.argmax()] if is_twin else None
    return twins


def twin_likeness(thumbnail: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The best correlation with each of `others` under the usual flips, turns and crops."""
    square = (THUMBNAIL_SIDE,) * 2
    places = _warps()
    warped = cv2.remap(
        _detail(thumbnail.reshape(square)), places[0], places[1], cv2.INTER_LINEAR, None,
        cv2.BORDER_REPLICATE,
    )  # fmt: skip
    middles = np.stack([_detail(other.reshape(square))[2:-2, 2:-2].ravel() for other in others])
    return (unit_shapes(warped) @ unit_shapes(middles).T).max(axis=0)


def _detail(square: np.ndarray) -> np.ndarray:
    """Without the broad shading, such as sky over ground, that unrelated photos share."""
    grey = square.astype(np.float32)
    return cv2.GaussianBlur(grey, (0, 0), 0.5) - cv2.GaussianBlur(grey, (0, 0), 2)


@cache
def _warps() -> np.ndarray:
    """[x or y, warps, cells] where each middle cell of a twin lies in the original."""
    middle = (THUMBNAIL_SIDE - 1) / 2
    line = np.arange(2, THUMBNAIL_SIDE - 2) - middle
    cells = (line + 1j * line[:, None]).ravel()
    angles = np.radians(np.add.outer([0, 90, 180, 270], [-16, -8, 0, 8, 16]).ravel())
    shifts = [complex(*shift) for shift in product((-1, 0, 1), repeat=2)]
    places = np.array(
        [
            side * np.exp(1j * angle) * zoom + shift
            for side, angle, zoom, shift in product(
                (cells, cells.conj()), angles, (0.8, 0.9, 1, 1.15), shifts
            )
        ]
    )
    return (np.stack([places.real, places.imag]) + middle).astype(np.float32)


def _look_alikes(dataset: Dataset) -> Pairs:
    """Compares only images that a random projection sorts next to each other: n log n."""
    grey = dataset.thumbnails
    shapes = unit_shapes(grey)
    # A flipped copy folds to the same quarter. Folded, two shapes are never further apart.
    half, square = THUMBNAIL_SIDE // 2, shapes.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    folded = square[:, :half] + square[:, : half - 1 : -1]
    folded = ((folded[..., :half] + folded[..., : half - 1 : -1]) / 2).reshape(len(grey), -1)
    random, candidates = np.random.default_rng(0), []
    for _ in range(_HASH_BANDS):
        projected = folded @ random.standard_normal((half**2, _BAND_BITS + 1), np.float32)
        buckets = (projected[:, 1:] > 0) @ (1 << np.arange(_BAND_BITS))
        order = np.lexsort((projected[:, 0], buckets))
        ranked = folded[order]
        for gap in range(1, _NEIGHBOURS + 1):
            apart = ranked[:-gap] - ranked[gap:]
            near = np.einsum("ij,ij->i", apart, apart) < 2 * (1 - _MIN_CORRELATION)
            candidates.append(order[:-gap][near] * len(grey) + order[gap:][near])
    pairs = np.unique(np.concatenate(candidates))
    for batch in np.array_split(pairs, len(pairs) // 20_000 + 1):
        left, right = np.divmod(batch, len(grey))
        for flip in FLIPS:
            correlations = np.einsum("ij,ij->i", shapes[left], shapes[right].take(flip, axis=1))
            one, other = (side[correlations > _MIN_CORRELATION] for side in (left, right))
            differences = np.abs(grey[one].astype(np.int16) - grey[other].take(flip, axis=1))
            same = differences.max(axis=1) <= _MAX_GREY_DIFFERENCE
            yield from zip(one[same].tolist(), other[same].tolist(), strict=True)
