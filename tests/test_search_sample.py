"""The images that a search's trials fit and score on."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import names, photo, put

from nas_mask.data.dataset import COUNTED
from nas_mask.data.search_sample import search_sample
from nas_mask.data.source import DataSource

pytestmark = pytest.mark.quick


def made_up(dataset, boxes, shares, seed, scored=2000):
    """Beside 100 to fit on. An image has `boxes` boxes on average, of classes with those shares."""
    generator, count = np.random.default_rng(seed), 100 + scored
    starts = np.append(0, generator.poisson(boxes, count).cumsum())
    return replace(
        dataset.subset(np.zeros(count, int)),
        classes=tuple(map(str, range(len(shares)))),
        files=tuple(map(str, range(count))),
        splits={"fit": np.arange(100), "selection": np.arange(100, count)},
        starts=starts,
        boxes=np.zeros((starts[-1], 4)),
        labels=generator.choice(len(shares), starts[-1], p=shares),
        standing=np.full(starts[-1], COUNTED),
    )


def scored_labels(dataset):
    return [dataset.truth(image)[1].tolist() for image in dataset.splits["selection"]]


def test_a_searchs_sample_keeps_each_image_in_its_split_with_its_boxes(dataset):
    assert search_sample(dataset, 200) is None
    sample = search_sample(dataset, 20)
    for split, count in (("fit", 20), ("selection", 4)):
        assert len(names(sample, split)) == count and names(sample, split) < names(dataset, split)
    for image, file in enumerate(sample.files):
        original = dataset.truth(dataset.files.index(file))
        assert all(map(np.array_equal, sample.truth(image), original))


def test_a_searchs_sample_favours_a_rare_class(tmp_path):
    for number in range(200):
        put(tmp_path / f"{number}.jpg", photo(number, 40, 32))
        put(tmp_path / f"{number}.txt", f"{int(number % 20 == 0)} .5 .5 .2 .2")
    dataset = DataSource(path=str(tmp_path)).prepare()
    sample = search_sample(dataset, 50)
    kept = sample.class_counts(sample.splits["fit"]) / dataset.class_counts(dataset.splits["fit"])
    assert kept[1] > 1.5 * kept[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("boxes", "shares", "fewest", "most"),
    [
        (4, [0.5, 0.5], 500, 530),
        (4, [0.89, 0.1, 0.01], 500, 620),  # every box of the rare class is wanted
        (0.5, [1], 1100, 1450),  # most images are empty
        (1, [1 / 40] * 40, 1200, 1650),  # every image with a box is wanted
    ],
)
def test_trials_score_on_500_images_with_boxes_and_100_boxes_of_each_class(
    dataset, seed, boxes, shares, fewest, most
):
    whole = made_up(dataset, boxes, shares, seed)
    sample = search_sample(whole, 10_000)
    kept, there = scored_labels(sample), scored_labels(whole)
    assert fewest <= len(kept) <= most and sum(map(bool, kept)) >= 500
    got, available = (Counter(n for image in own for n in image) for own in (kept, there))
    assert all(got[label] >= min(100, count) for label, count in available.items())
    assert names(sample, "fit") == names(whole, "fit")
    assert names(sample, "selection") < names(whole, "selection")


def test_a_small_split_stays_whole_and_a_larger_limit_buys_a_larger_sample(dataset):
    assert search_sample(made_up(dataset, 9, [1], 0, scored=500), 10_000) is None
    assert len(search_sample(made_up(dataset, 20, [1], 0), 30_000).split("selection")) == 1500
