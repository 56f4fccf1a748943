"""What the user has changed in a dataset since a run stored it."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from nas_mask.data.dataset import SPLIT_ORDER, UNKNOWN_SPLIT, Dataset


def first_change(stored: Dataset, now: Dataset) -> str | None:
    if stored.classes != now.classes:
        return f"its classes were {stored.classes}, and are {now.classes}"
    if not np.array_equal(stored.source_classes, now.source_classes):
        return "its sources, or the classes that each labels, are different"
    before, after = _by_name(stored), _by_name(now)
    # Where today's readers mend what those up to 0.3 got wrong, the user has changed nothing.
    is_old = bool((stored.given_splits == UNKNOWN_SPLIT).all())
    excused = set(now.reread if is_old else ())
    changed = [stored.files[image] for name, image in before.items() if name not in after]
    changed += [now.files[image] for name, image in after.items() if name not in before]
    changed = [file for file in changed if file not in excused]
    if changed:
        return f"{len(changed)} images came or went, such as {min(changed)}"
    old_rows, new_rows = _rows(stored), _rows(now)
    stayed = _stayed_in_old_split(stored, now) if is_old else None
    for name, image in before.items():
        if (other := after.get(name)) is None:
            continue
        same_boxes = now.files[other] in excused or old_rows(image) == new_rows(other)
        if not same_boxes or stored.digests[image] != now.digests[other]:
            return f"{stored.files[image]} or its labels were edited"
        given = now.given_splits[other]
        if not (stayed(image, given) if stayed else stored.given_splits[image] == given):
            return f"its splits are different, such as that of {stored.files[image]}"
    return None


def _by_name(dataset: Dataset) -> dict[tuple[int, str, int], int]:
    """Images by source, path and turn: two of the user's splits may list one file."""
    turns: Counter[tuple[int, str]] = Counter()
    images = {}
    for image, name in enumerate(zip(dataset.sources.tolist(), dataset.own_names, strict=True)):
        turns[name] += 1
        images[*name, turns[name]] = image
    return images


def _rows(dataset: Dataset) -> Callable[[int], set[bytes]]:
    """An image's boxes, in no order and without repeats."""
    table = np.column_stack([dataset.boxes, dataset.labels, dataset.standing])
    rows = table.view(f"V{table.itemsize * table.shape[1]}").ravel().tolist()
    return lambda image: set(rows[dataset.starts[image] : dataset.starts[image + 1]])


def _stayed_in_old_split(stored: Dataset, now: Dataset) -> Callable[[int, int], bool]:
    """Versions up to 0.3 stored the splits as used. Could they have come from those on disk?"""
    used = {image: name for name in SPLIT_ORDER for image in stored.splits.get(name, ())}
    has_val = (now.given_splits[now.splits.get("val", [])] == SPLIT_ORDER.index("val")).any()
    possible = {
        "train": {"train", None} if has_val else {"train", "val", None},
        "val": {"val"} if has_val else {None},
        "test": {"test"} if "test" in now.splits else {None},
        "all": {"train", "val", "test"},
    }
    return lambda image, given: used.get(image) in possible[SPLIT_ORDER[given]]
