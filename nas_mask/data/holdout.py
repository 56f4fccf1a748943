"""Holds images out by a number that each gives by itself, so that it keeps its split.

An image's ticket lies in [0, 1), and low tickets are held out. A group takes the highest ticket of
its members, so a new member can move it only towards training. That would starve the held-out
splits if members drew tickets of their own, so they share one: frames draw it from their clip's
name, Roboflow's twins from theirs, and other images from their look, which copies have in common.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.data.clips import Frame, find_frames
from nas_mask.data.dataset import THUMBNAIL_SIDE, Dataset
from nas_mask.data.duplicates import (
    FLIPS,
    Pairs,
    copy_groups,
    joined,
    roboflow_name,
    sharing,
    unit_shapes,
)

STRETCH = 30  # frames that stay together where whole clips cannot
# Photographs differ by about 0.15 in a projection of their look, and copies by about 0.001.
_PERIOD = 0.05
_MIN_CONTRAST = 2  # grey levels
_MIN_SHARE_OUTSIDE_LARGEST = 0.1

Keys = list[str | None]


class Holdout:
    """Cuts parts off a dataset's images without parting copies or clips."""

    def __init__(
        self, dataset: Dataset, seed: int, video_patterns: Sequence[str | None], find_clips: bool
    ) -> None:
        """`video_patterns` has one for each source. Where it is given, no clip is guessed."""
        self._dataset, self._seed, self._find_clips = dataset, seed, find_clips
        self._patterns = [video_patterns[source] for source in dataset.sources.tolist()]
        named = zip(self._patterns, dataset.own_names, strict=True)
        matches = [re.search(pattern, file) if pattern else None for pattern, file in named]
        self._videos: Keys = [match and repr(match.groups() or match[0]) for match in matches]
        self._uploads = [roboflow_name(file) for file in dataset.files]
        self.copies = copy_groups(dataset)
        # What may never lie in two splits, even in the user's own.
        self.inseparable = joined(self.copies, self._sharing_within_sources(self._videos))
        self.parted_clips = False

    @cached_property
    def frames(self) -> Sequence[Frame | None]:
        if not self._find_clips:
            return [None] * len(self._patterns)
        found = zip(find_frames(self._dataset), self._patterns, strict=True)
        return [None if pattern else frame for frame, pattern in found]

    def cut(
        self, images: np.ndarray, shares: Sequence[float], purpose: str, beside: np.ndarray
    ) -> list[np.ndarray] | None:
        """A part of `images` for each share, then the rest. None if there are too few groups.

        Kin of the images `beside` them, whose splits are settled, stay in the rest.
        """
        tried = []
        for groups, keys in self._groupings():
            tried.append(keys)
            _, member, sizes = np.unique(groups[images], return_inverse=True, return_counts=True)
            spare = np.sort(sizes)[: -len(shares)].sum()
            if spare >= _MIN_SHARE_OUTSIDE_LARGEST * len(images) > 0:
                break
        self.parted_clips |= len(tried) > 1 and any(self.frames[image] for image in images)
        tickets = np.zeros(len(sizes))
        np.maximum.at(tickets, member, self._tickets(images, tried[-1], purpose))
        tickets[sizes > len(images) / 2] = 1
        bound = np.unique(member[np.isin(groups[images], groups[beside])])
        tickets[bound] = 1
        edges = np.cumsum(shares)
        parts = np.searchsorted(edges, tickets, side="right")
        free = np.setdiff1d(member, bound)
        boxed = np.setdiff1d(member[np.diff(self._dataset.starts)[images] > 0], bound)
        if len(free) > len(shares):
            _fill(parts, tickets, boxed if len(boxed) > len(shares) else free, edges)
        elif not len(beside):
            return None
        return [images[parts[member] == part] for part in range(len(shares) + 1)]

    def _groupings(self) -> Iterator[tuple[np.ndarray, Keys]]:
        """Groups and shared keys: with whole clips, with stretches of them, then without."""
        photos = joined(self.inseparable, sharing(self._uploads))
        named = [video or upload for video, upload in zip(self._videos, self._uploads, strict=True)]
        if any(self.frames):
            for length in (10**19, STRETCH):
                clips = [f and f"{f.clip} {f.number // length}" for f in self.frames]
                pairs = self._sharing_within_sources(clips)
                yield joined(photos, pairs), [c or n for c, n in zip(clips, named, strict=True)]
        yield photos, named

    def _sharing_within_sources(self, keys: Keys) -> Pairs:
        sources = self._dataset.sources.tolist()
        return sharing(key and (key, source) for key, source in zip(keys, sources, strict=True))

    def _tickets(self, images: np.ndarray, keys: Keys, purpose: str) -> np.ndarray:
        salt = f"{self._seed} {purpose}"
        thumbnails = self._dataset.thumbnails[images]
        offset, *weights = _uniform(salt, 17)
        pattern = cv2.resize(np.reshape(weights, (4, 4)), (THUMBNAIL_SIDE,) * 2).ravel()
        direction = unit_shapes(pattern[FLIPS].sum(axis=0))
        tickets = (offset + (unit_shapes(thumbnails) * direction).sum(1, float) / _PERIOD) % 1
        by_look = np.array([keys[image] is None for image in images])
        by_look &= thumbnails.std(axis=1, dtype=np.float32) >= _MIN_CONTRAST
        distinct = np.unique(self.copies[images[by_look]], return_index=True)[1]
        if _clumped(tickets[by_look][distinct]):
            by_look[:] = False
        for place in np.flatnonzero(~by_look):
            key = keys[images[place]] or self._dataset.digests[images[place]]
            tickets[place] = _uniform(f"{salt} {key}", 1)[0]
        return tickets


def too_few(dataset: Dataset) -> UserError:
    return UserError(f"{dataset.root}: too few different photographs to make a split")


def _uniform(text: str, count: int) -> np.ndarray:
    """Numbers in [0, 1) that, unlike a generator's, no new version of a library changes."""
    hashed = hashlib.shake_128(text.encode(errors="surrogatepass")).digest(4 * count)
    return np.frombuffer(hashed, "<u4") / 2**32


def _clumped(tickets: np.ndarray) -> bool:
    """Rayleigh's test. The images of a still scene look too alike to draw fair tickets."""
    if not len(tickets):
        return False
    waves = np.exp(2j * np.pi * np.outer([1, 2, 3], tickets)).mean(axis=1)
    return bool(np.abs(waves).max() > max(0.25, 3.5 / len(tickets) ** 0.5))


def _fill(parts: np.ndarray, tickets: np.ndarray, groups: np.ndarray, edges: np.ndarray) -> None:
    """Gives each part one of `groups` at least, by moving those whose tickets come nearest."""
    ordered = groups[np.argsort(tickets[groups], kind="stable")]
    ends = np.maximum(np.searchsorted(tickets[ordered], edges), np.arange(1, len(edges) + 1))
    limit = len(ordered)
    for place in reversed(range(len(ends))):
        limit = ends[place] = min(ends[place], limit - 1)
    parts[ordered] = np.searchsorted(ends, np.arange(len(ordered)), side="right")
