"""Gives a dataset the splits that training and searching need, without leaks between them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.dataset import COUNTED, Dataset, Problem, spans
from nas_mask.data.duplicates import namesakes
from nas_mask.data.holdout import Holdout, too_few

HELD_OUT_SHARE = 0.15
# Trials score on a sample of these, which has to hold enough boxes of each class.
MAX_SELECTION_IMAGES = 2000
FEW_BOXES = 10
_NONE = np.zeros(0, int)

Splits = dict[str, np.ndarray]


def make_splits(dataset: Dataset, holdout: Holdout) -> Dataset:
    """Adds what is missing of `train` and `val`, and the search's `fit` and `selection`."""
    splits = {name: dataset.splits.get(name, _NONE) for name in ("train", "val", "test", "all")}
    if not len(splits["train"]) + len(splits["all"]):
        dataset.split("train")
    problems = _drop_leaks(dataset, splits, holdout.inseparable)
    problems += _parted_by_the_user(dataset, splits, holdout)
    _cut_missing(dataset, splits, holdout)
    splits = {name: images for name, images in splits.items() if len(images)}
    if not {"train", "val"} <= set(splits):
        raise too_few(dataset)
    train, val, groups = splits["train"], splits["val"], holdout.inseparable
    selection = val[~np.isin(groups[val], groups[splits.get("test", _NONE)])]
    if "test" in splits and len(selection):
        splits["fit"], splits["selection"] = train, selection
    elif parts := holdout.cut(train, [HELD_OUT_SHARE], "selection", _NONE):
        # What is over the cap stays unused: in `fit`, it would depend on the size of the set.
        first = np.argsort(dataset.digests[parts[0]], kind="stable")[:MAX_SELECTION_IMAGES]
        splits["fit"], splits["selection"] = parts[1], np.sort(parts[0][first])
    if holdout.parted_clips:
        cause = "too few clips to hold whole ones out, so scores will flatter; add other videos"
        problems.append(Problem.of(".", "clip in several splits", cause))
    return replace(dataset, splits=splits).with_problems(problems)


def _drop_leaks(dataset: Dataset, splits: Splits, groups: np.ndarray) -> list[Problem]:
    """Takes copies of the user's held-out images out of the other splits."""
    problems = []
    for scored in ("val", "test"):
        held = splits[scored]
        trained = np.concatenate([splits["train"], splits["all"]])
        if np.isin(groups[trained], groups[held]).all():
            splits[scored] = _NONE
            problems.append(Problem.of(".", "duplicate", f"'{scored}' repeats all of train"))
            continue
        first = dict(zip(groups[held].tolist(), held.tolist(), strict=True))
        twins = namesakes(dataset, trained[~np.isin(groups[trained], groups[held])], held)
        for image in trained.tolist():
            file = dataset.files[image]
            if (twin := first.get(groups[image], twins.get(image))) is not None:
                twins[image] = twin
                cause = f"left out of training; {scored} has {dataset.files[twin]}"
                problems.append(Problem.of(file, "duplicate", cause))
            elif image in twins:
                cause = f"kept, as it does not look like the {scored} image of that name"
                problems.append(Problem.of(file, "same Roboflow name", cause))
        leaked = [image for image, twin in twins.items() if twin is not None]
        for name in ("train", "all"):
            splits[name] = np.setdiff1d(splits[name], leaked)
    # One source's own val and test are as its makers chose; two sources' are not.
    tested = dict(zip(groups[splits["test"]].tolist(), splits["test"].tolist(), strict=True))
    repeated = []
    for image in splits["val"].tolist():
        twin = tested.get(groups[image], image)
        if dataset.sources[twin] != dataset.sources[image]:
            repeated.append(image)
            cause = f"left out of val; test has {dataset.files[twin]}"
            problems.append(Problem.of(dataset.files[image], "duplicate", cause))
    splits["val"] = np.setdiff1d(splits["val"], repeated)
    return problems


def _parted_by_the_user(dataset: Dataset, splits: Splits, holdout: Holdout) -> list[Problem]:
    """Clips are a guess, so they cost the user's own splits no image."""
    scored = np.concatenate([splits["val"], splits["test"]])
    if not len(scored):
        return []
    # A clip named for its folder alone may be another in each split.
    clips = [f.clip if f and f.clip != "/" else None for f in holdout.frames]
    clips = [c and f"{source} {c}" for c, source in zip(clips, dataset.sources, strict=True)]
    trained = {clips[image] for image in splits["train"]} - {None}
    shared = {clips[image]: image for image in scored if clips[image] in trained}
    cause = "other frames of its clip are in train; `video_pattern` leaves those out"
    return [Problem.of(dataset.files[i], "clip in several splits", cause) for i in shared.values()]


def _cut_missing(dataset: Dataset, splits: Splits, holdout: Holdout) -> None:
    """Cuts val from the sources that have none, and all three from those without splits."""
    sources = {name: np.unique(dataset.sources[images]) for name, images in splits.items()}
    lacks_val = ~np.isin(dataset.sources[splits["train"]], sources["val"])
    unsplit, uncut = splits.pop("all"), splits["train"][lacks_val]
    # A test split without some source would misreport the whole.
    is_tested = np.isin(sources["train"], sources["test"]).all()
    settled = splits["train"] = splits["train"][~lacks_val]
    for images, names, others in (
        (uncut, ["val"], unsplit),
        (unsplit, ["test" if is_tested else "val", "val"], uncut),
    ):
        if not len(images):
            continue
        beside = np.concatenate([settled, others])
        parts = holdout.cut(images, [HELD_OUT_SHARE] * len(names), "held out", beside)
        if parts is None:
            raise too_few(dataset)
        for name, part in zip([*names, "train"], parts, strict=True):
            splits[name] = np.union1d(splits[name], part)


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


def untaught_classes(dataset: Dataset, split: str) -> list[str]:
    """Warnings about classes whose boxes all lie outside `split`."""
    everywhere = np.bincount(dataset.labels, minlength=len(dataset.classes))
    missing = (everywhere > 0) & (dataset.class_counts(dataset.split(split)) == 0)
    return [
        f"class '{dataset.classes[label]}' has no box in the {split} split, so it is not learnt; "
        "add images of it, or try another `split_seed`"
        for label in np.flatnonzero(missing)
    ]


def announce(dataset: Dataset, train_on: str, score_on: str) -> None:
    """Says, before training, what is used and what may surprise."""
    for split in (train_on, score_on):
        if split not in dataset.splits:
            raise too_few(dataset)
    if not dataset.class_counts(dataset.splits[train_on]).any():
        raise UserError(f"{dataset.root}: the images to train on have no boxes")
    counts = [len(dataset.splits[split]) for split in (train_on, score_on)]
    log.info("Training on %d images, scoring on %d (%s).", *counts, score_on)
    for kind, count in Counter(problem.kind for problem in dataset.problems).items():
        log.warning("Data: %s (%d); `nas-mask data` lists the files.", kind, count)
    for warning in untaught_classes(dataset, train_on):
        log.warning("Data: %s.", warning)
    for split in dict.fromkeys(
        [score_on, final_split(dataset)] if train_on == "fit" else [score_on]
    ):
        for warning in scarce_classes(dataset, split):
            log.warning("Data: %s.", warning)
