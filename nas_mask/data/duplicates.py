"""Finds copies of one photograph: the same bytes, a re-encoding, or Roboflow's twins."""

import re
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from nas_mask.data.dataset import THUMBNAIL_SIDE, Dataset

_HASH_BANDS, _BAND_BITS, _NEIGHBOURS = 8, 14, 4
_MAX_GREY_DIFFERENCE = 24
_MIN_CORRELATION = 0.995

Pairs = Iterator[tuple[int, int]]


def copy_groups(dataset: Dataset, video_pattern: str | None = None) -> np.ndarray:
    """A number per image, shared by copies and by frames of one video."""
    names = [file.rpartition("/")[2] for file in dataset.files]
    twins = [name.partition(".rf.")[0] if ".rf." in name else None for name in names]
    pairs = [*_sharing(dataset.digests.tolist()), *_sharing(twins), *_look_alikes(dataset)]
    if video_pattern:
        matches = [re.search(video_pattern, file) for file in dataset.files]
        pairs += _sharing(match and (match.groups() or match[0]) for match in matches)
    leaders = list(range(len(names)))

    def leader(image: int) -> int:
        while leaders[image] != image:
            leaders[image] = leaders[leaders[image]]
            image = leaders[image]
        return image

    for pair in pairs:
        first, second = sorted(map(leader, pair))
        leaders[second] = first
    return np.array([leader(image) for image in range(len(names))])


def _sharing(keys: Iterable[Hashable | None]) -> Pairs:
    first: dict[Hashable, int] = {}
    for image, key in enumerate(keys):
        if key is not None and first.setdefault(key, image) != image:
            yield first[key], image


def _look_alikes(dataset: Dataset) -> Pairs:
    """Compares only images that a random projection sorts next to each other: n log n."""
    grey = dataset.thumbnails.astype(np.float32)
    shapes = grey - grey.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-6
    aspects = np.log(dataset.sizes[:, 0] / dataset.sizes[:, 1])
    random = np.random.default_rng(0)
    for _ in range(_HASH_BANDS):
        projected = shapes @ random.standard_normal((THUMBNAIL_SIDE**2, _BAND_BITS + 1), np.float32)
        buckets = (projected[:, 1:] > 0) @ (1 << np.arange(_BAND_BITS))
        order = np.lexsort((projected[:, 0], buckets))
        for gap in range(1, _NEIGHBOURS + 1):
            left, right = order[:-gap], order[gap:]
            near = (buckets[left] == buckets[right]) & (abs(aspects[left] - aspects[right]) < 0.02)
            near &= abs(projected[left, 0] - projected[right, 0]) < 0.3
            left, right = left[near], right[near]
            same = np.einsum("ij,ij->i", shapes[left], shapes[right]) > _MIN_CORRELATION
            left, right = left[same], right[same]
            same = np.abs(grey[left] - grey[right]).max(axis=1) <= _MAX_GREY_DIFFERENCE
            yield from zip(left[same].tolist(), right[same].tolist(), strict=True)
