"""Gives a dataset the splits that training and searching need, without leaks between them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import COUNTED, Dataset, Problem, spans

HELD_OUT_SHARE = 0.15
# A selection split is scored in every trial; more images than this buy little.
MAX_SELECTION_IMAGES = 2000
FEW_BOXES = 10


def make_splits(dataset: Dataset, groups: np.ndarray, seed: int) -> Dataset:
    """Adds what is missing of `train` and `val`, and the search's `fit` and `selection`."""
    splits, problems = dict(dataset.splits), []
    if "all" in splits:
        rest, splits["test"] = _cut(dataset, splits.pop("all"), groups, HELD_OUT_SHARE, seed)
        share = HELD_OUT_SHARE / (1 - HELD_OUT_SHARE)
        splits["train"], splits["val"] = _cut(dataset, rest, groups, share, seed)
    train = dataset.split("train") if "train" not in splits else splits["train"]
    for name in [name for name in ("val", "test") if name in splits]:
        leaked = np.isin(groups[train], groups[splits[name]])
        if leaked.all():
            del splits[name]
            problems.append(Problem(".", "duplicate", f"duplicate: '{name}' repeats all of train"))
            continue
        twin = dict(zip(groups[splits[name]].tolist(), splits[name].tolist(), strict=True))
        for image in train[leaked]:
            cause = (
                f"duplicate: left out of training; {name} has {dataset.files[twin[groups[image]]]}"
            )
            problems.append(Problem(dataset.files[image], "duplicate", cause))
        train = train[~leaked]
    if "val" not in splits:
        train, splits["val"] = _cut(dataset, train, groups, HELD_OUT_SHARE, seed)
    splits["train"] = train
    selection = splits["val"][~np.isin(groups[splits["val"]], groups[splits.get("test", [])])]
    if "test" in splits and len(selection):
        splits["fit"], splits["selection"] = train, selection
    elif len(np.unique(groups[train])) > 1:
        share = min(HELD_OUT_SHARE, MAX_SELECTION_IMAGES / len(train))
        splits["fit"], splits["selection"] = _cut(dataset, train, groups, share, seed)
    return replace(dataset, splits=splits).with_problems(problems)


def search_sample(dataset: Dataset, most: int) -> Dataset | None:
    """At most `most` of `fit` and a fifth as many of `selection`, or None if that is all of them.

    Images with a rare class are the likeliest to stay.
    """
    limits = {"fit": most, "selection": max(1, most // 5)}
    if all(len(dataset.splits[name]) <= limit for name, limit in limits.items()):
        return None
    counts = np.maximum(1, dataset.class_counts(dataset.splits["fit"]))
    rarest = np.full(len(dataset.files), counts.max())
    np.minimum.at(rarest, spans(dataset.starts, np.arange(len(rarest)))[0], counts[dataset.labels])
    waits = np.random.default_rng(0).exponential(rarest**0.5)
    fit, selection = (
        np.sort((images := dataset.splits[name])[np.argsort(waits[images])[:limit]])
        for name, limit in limits.items()
    )
    places = np.split(np.arange(len(fit) + len(selection)), [len(fit)])
    sample = dataset.subset(np.concatenate([fit, selection]))
    return replace(sample, splits=dict(zip(limits, places, strict=True)))


def final_split(dataset: Dataset) -> str:
    """The split that no choice was made on."""
    return "test" if "test" in dataset.splits else "val"


def scarce_classes(dataset: Dataset, split: str) -> list[str]:
    """Warnings about classes that `split` cannot score well. A split with no box is an error."""
    rows = spans(dataset.starts, dataset.split(split))[1]
    labels = dataset.labels[rows][dataset.standing[rows] == COUNTED]
    if not len(labels):
        raise UserError(f"{dataset.root}: the {split} split has no boxes")
    counts = np.bincount(labels, minlength=len(dataset.classes))
    return [
        f"class '{name}' has {count} boxes in the {split} split, so "
        + ("its AP is noisy" if count else "it is left out of mAP")
        for name, count in zip(dataset.classes, counts, strict=True)
        if count < FEW_BOXES
    ]


def _cut(
    dataset: Dataset, images: np.ndarray, groups: np.ndarray, share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Holds out `share` of the groups, in step within each stratum of rarest class."""
    names, member = np.unique(groups[images], return_inverse=True)
    if len(names) < 2:
        raise UserError(f"{dataset.root}: too few different photographs to make a split")
    owner, rows = spans(dataset.starts, images)
    rarity = np.argsort(np.argsort(dataset.class_counts(images), kind="stable"))
    strata = np.full(len(names), len(dataset.classes))
    np.minimum.at(strata, member[owner], rarity[dataset.labels[rows]])
    # Sorting by how many such boxes a group has keeps a crowd from taking a whole class with it.
    in_stratum = rarity[dataset.labels[rows]] == strata[member[owner]]
    crowding = np.bincount(member[owner], in_stratum, len(names))
    random = np.random.default_rng(seed)
    held = []
    for stratum in np.unique(strata):
        inside = random.permutation(np.flatnonzero(strata == stratum))
        inside = inside[np.argsort(crowding[inside], kind="stable")]
        wanted = min(max(1, round(share * len(inside))), len(inside) - 1)
        places = (np.arange(wanted) + random.random()) * len(inside) / max(wanted, 1)
        held += inside[places.astype(int)].tolist()
    chosen = np.isin(member, held or [int(strata.argmax())])
    return images[~chosen], images[chosen]


def announce(dataset: Dataset, train_on: str, score_on: str) -> None:
    """Says, before training, what is used and what may surprise."""
    for split in (train_on, score_on):
        if split not in dataset.splits:
            raise UserError(f"{dataset.root}: too few different photographs to make a split")
    if not dataset.class_counts(dataset.splits[train_on]).any():
        raise UserError(f"{dataset.root}: the images to train on have no boxes")
    counts = [len(dataset.splits[split]) for split in (train_on, score_on)]
    log.info("Training on %d images, scoring on %d (%s).", *counts, score_on)
    for kind, count in Counter(problem.kind for problem in dataset.problems).items():
        log.warning("Data: %s (%d); `nas-mask data` lists the files.", kind, count)
    for split in dict.fromkeys(
        [score_on, final_split(dataset)] if train_on == "fit" else [score_on]
    ):
        for warning in scarce_classes(dataset, split):
            log.warning("Data: %s.", warning)
