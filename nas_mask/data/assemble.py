"""Checks a reader's listing against the images themselves, and makes the Dataset."""

import json
import unicodedata
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.machine import usable_cores
from nas_mask.base.values import plain
from nas_mask.data.dataset import SPLIT_ORDER, Dataset, Problem
from nas_mask.data.images import HEIF_SUFFIXES, DamagedImageError, Probe, probe_image
from nas_mask.data.readers.listing import Entry, Listing
from nas_mask.data.readers.tree import Tree

MAX_BOXES_PER_IMAGE = 10_000
# EXIF orientations that swap the axes -> whether x, and y, are then mirrored
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def assemble(tree: Tree, listing: Listing) -> Dataset:
    listed = [
        (split, entry)
        for split in SPLIT_ORDER
        for entry in sorted(listing.splits.get(split, []), key=lambda entry: entry.image)
    ]
    kept: list[tuple[str, Entry, Probe]] = []
    probes = _probe_all([tree.witness(entry.image) for _, entry in listed])
    for (split, entry), probe in zip(listed, probes, strict=True):
        if len(entry.boxes) > MAX_BOXES_PER_IMAGE:
            raise UserError(f"{entry.label_file}: more than {MAX_BOXES_PER_IMAGE:,} boxes an image")
        if probe is None:
            tree.report(entry.image, "damaged image", "skipped")
        else:
            kept.append((split, _without_repeats(tree, entry), probe))
    if not any(entry.boxes for _, entry, _ in kept):
        causes = [p for p in tree.problems if p.kind != "re-rooted path"] or tree.problems
        cause = f" ({causes[0].file}: {causes[0].problem})" if causes else ""
        raise UserError(f"{tree.root}: found no readable image with a box{cause}")
    roles, entries, measured = zip(*kept, strict=True)
    sizes = np.array([(probe.width, probe.height) for probe in measured])
    boxes = [box for entry in entries for box in entry.boxes]
    owner = np.repeat(np.arange(len(entries)), [len(entry.boxes) for entry in entries])
    corners = np.array([box.corners for box in boxes])
    normalised = np.array([entry.normalised for entry in entries])
    corners *= np.tile(np.where(normalised[:, None], sizes, 1)[owner], 2)
    for image, (entry, probe) in enumerate(zip(entries, measured, strict=True)):
        if entry.declared_size not in (None, (probe.width, probe.height)):
            rows = slice(*np.searchsorted(owner, [image, image + 1]))
            _reconcile(tree, entry, probe, corners[rows])
    corners, usable = _clip(tree, entries, owner, corners, sizes)
    classes, numbers = _number_classes(tree, listing.classes)
    tables = {path: place for place, path in enumerate(listing.coco_categories)}
    for entry, probe in zip(entries, measured, strict=True):
        if entry.reread or probe.stretched or entry.image.lower().endswith(HEIF_SUFFIXES):
            tree.reread.add(entry.image)
    if deep := [e.image for e, probe in zip(entries, measured, strict=True) if probe.stretched]:
        cause = (
            f"the values of {len(deep):,} such as this are stretched over 8 bits, each by itself"
        )
        tree.report(deep[0], "deep images", cause)
    return Dataset(
        root=Path(tree.root),
        format=listing.format,
        classes=classes,
        files=tuple(tree.relative(entry.image) for entry in entries),
        problems=tuple(tree.problems),
        splits={role: np.flatnonzero(np.array(roles) == role) for role in dict.fromkeys(roles)},
        sizes=sizes,
        digests=np.array([probe.digest for probe in measured], np.int64),
        thumbnails=np.stack([probe.thumbnail for probe in measured]),
        starts=np.searchsorted(owner[usable], np.arange(len(entries) + 1)),
        boxes=corners[usable].astype(np.float32),
        labels=np.array([numbers[box.name] for box in boxes])[usable],
        standing=np.array([box.standing for box in boxes], np.int8)[usable],
        sources=np.zeros(len(entries), np.int16),
        source_classes=np.ones((1, len(classes)), bool),
        given_splits=np.array([SPLIT_ORDER.index(role) for role in roles], np.int8),
        coco_ids=np.array([_coco_id(entry, tables) for entry in entries]),
        coco_categories=tuple(listing.coco_categories.values()),
        reread=tuple(sorted(map(tree.relative, tree.reread))),
    )


def _without_repeats(tree: Tree, entry: Entry) -> Entry:
    """A second copy of a box could never be detected, and would count as a miss."""
    boxes = list(dict.fromkeys(entry.boxes))
    if len(boxes) == len(entry.boxes):
        return entry
    cause = f"{len(entry.boxes) - len(boxes)} dropped from {Path(entry.image).name}"
    tree.report(entry.label_file, "repeated box", cause)
    return entry._replace(boxes=boxes)


def _coco_id(entry: Entry, tables: dict[str, int]) -> str:
    return "" if entry.coco_id is None else json.dumps([entry.coco_id, tables[entry.label_file]])


def _number_classes(tree: Tree, written: list[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and each written name's number. An accented letter has two spellings."""
    spellings = {name: unicodedata.normalize("NFC", name) for name in written}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(spellings.values()))}
    tree.problems += similar_classes(numbers)
    return tuple(numbers), {name: numbers[spelling] for name, spelling in spellings.items()}


def similar_classes(names: Iterable[str]) -> Iterator[Problem]:
    alike: dict[str, str] = {}
    for name in names:
        visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name)))
        if (other := alike.setdefault(plain(visible).rstrip(".,;"), name)) != name:
            advice = f"'{other}' and '{name}' are two classes; `rename` can merge them"
            yield Problem.of(".", "similar class names", advice)


def _probe_all(paths: list[str]) -> list[Probe | None]:
    def probe(path: str) -> Probe | None:
        try:
            return probe_image(path)
        except DamagedImageError:
            return None

    batches = [paths[start : start + 64] for start in range(0, len(paths), 64)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(chain.from_iterable(pool.map(lambda batch: list(map(probe, batch)), batches)))


def _reconcile(tree: Tree, entry: Entry, probe: Probe, corners: np.ndarray) -> None:
    """Handles a label file whose size is not the upright image's. May turn `corners` in place."""
    assert entry.declared_size is not None
    if entry.normalised:
        return
    if probe.orientation in _TURNS and entry.declared_size == (probe.height, probe.width):
        corners[:] = corners[:, [1, 0, 3, 2]]
        for axis, extent in enumerate((probe.width, probe.height)):
            if _TURNS[probe.orientation][axis]:
                corners[:, axis::2] = extent - corners[:, axis::2][:, ::-1]
        tree.report(entry.label_file, "boxes turned", "they were drawn before the EXIF rotation")
    else:
        declared = "{:g}x{:g}".format(*entry.declared_size)
        problem = f"says {declared}, but {Path(entry.image).name} is {probe.width}x{probe.height}"
        tree.report(entry.label_file, "size differs", problem)


def _clip(
    tree: Tree,
    entries: tuple[Entry, ...],
    owner: np.ndarray,
    corners: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    clipped = np.clip(corners, 0, np.tile(sizes[owner], 2))
    usable = (clipped[:, 2:] > clipped[:, :2]).all(axis=1) & np.isfinite(corners).all(axis=1)
    # Normalised labels overshoot by rounding alone.
    overshoots = np.abs(clipped - corners).max(axis=1) > 0.05
    for row in np.flatnonzero(~usable | overshoots):
        entry = entries[owner[row]]
        place = ", ".join(f"{number:g}" for number in corners[row])
        kind, cause = ("box clipped", "leaves") if usable[row] else ("box dropped", "is empty in")
        tree.report(entry.label_file, kind, f"({place}) {cause} {Path(entry.image).name}")
    return clipped, usable
