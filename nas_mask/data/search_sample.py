"""The part of a large dataset that a search's trials fit and score on."""

from dataclasses import replace

import numpy as np

from nas_mask.data.dataset import COUNTED, Dataset, spans

# Past these, scoring takes as long as a trial's training, and seeds differ more than samples do.
_ENOUGH_IMAGES, _ENOUGH_BOXES = 500, 100  # images with a box; boxes of each class


def search_sample(dataset: Dataset, most: int) -> Dataset | None:
    """At most `most` of `fit`, and at most a fifth as many of `selection`. None if that is all.

    Images with a rare class are the likeliest to stay.
    """
    counts = np.maximum(1, dataset.class_counts(dataset.splits["fit"]))
    rarest = np.full(len(dataset.files), counts.max())
    np.minimum.at(rarest, spans(dataset.starts, np.arange(len(rarest)))[0], counts[dataset.labels])
    waits = np.random.default_rng(0).exponential(rarest**0.5)
    fit, selection = (
        (images := dataset.splits[name])[np.argsort(waits[images])[:limit]]
        for name, limit in (("fit", most), ("selection", max(1, most // 5)))
    )
    selection = _enough_to_score(dataset, selection, max(_ENOUGH_IMAGES, most // 20))
    kept = np.concatenate([np.sort(fit), np.sort(selection)])
    if len(kept) == len(dataset.splits["fit"]) + len(dataset.splits["selection"]):
        return None
    places = np.arange(len(kept))
    splits = {"fit": places[: len(fit)], "selection": places[len(fit) :]}
    return replace(dataset.subset(kept), splits=splits)


def _enough_to_score(dataset: Dataset, images: np.ndarray, count: int) -> np.ndarray:
    """The first of `images`, until `count` have a box, and the rest's that hold a scarce class."""
    owners, rows = spans(dataset.starts, images)
    counted = dataset.standing[rows] == COUNTED
    owners, labels = owners[counted], dataset.labels[rows][counted]
    if len(with_boxes := np.unique(owners)) <= count:
        return images
    keep = np.arange(len(images)) < with_boxes[count]
    for label in np.unique(labels):
        keep[owners[labels == label][:_ENOUGH_BOXES]] = True
    return images[keep]
