"""The interval of `compare`, held to simulated trainings whose true difference is known."""

from itertools import combinations

import numpy as np
import pytest
from helpers import how_many
from scipy.special import stdtrit
from synthetic import finding

from nas_mask.analysis.intervals import Resampled, margin_of_difference, t_quantile
from nas_mask.metrics.resampling import HIT, Matches

# Each model's mean skill, and its deviation over seeds: about 0.01, 0.03 and 0.07 of mAP.
MODELS = [(0.0, 0.04), (0.2, 0.1), (0.1, 0.25)]
BARS = np.array([-0.8, 0.3, 1.4])  # the fit that a box needs, at three IoU thresholds


class Split:
    """Images and boxes differ in ease for all models, and again for each model and each seed."""

    def __init__(self, random, images):
        self.random, self.count = random, images
        self.images = np.repeat(np.arange(images), 1 + random.poisson(1.5, images))
        self.labels = (random.random(len(self.images)) < 0.3).astype(int)
        self.objects = np.zeros((images, 2), int)
        np.add.at(self.objects, (self.images, self.labels), 1)
        self.ease = self.noise(0.7)

    def noise(self, deviation):
        by_image = self.random.normal(0, deviation, self.count)[self.images]
        return by_image + self.random.normal(0, deviation, len(self.images))

    def trainings(self, skills):
        suits = self.ease + self.noise(0.25)
        for skill in skills:
            fit = skill + suits + self.noise(0.25)
            order = np.argsort(-fit - self.noise(0.7))
            outcomes = np.int8(HIT * (fit[order, None] > BARS))
            yield Matches(self.images[order], self.labels[order], outcomes, self.objects)


def true_map(mean, deviation):
    """Over all images and all seeds."""
    split = Split(np.random.default_rng(0), 40_000)
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    once = np.ones((1, split.count), int)
    scores = [matches.mean_ap(once)[0] for matches in split.trainings(mean + deviation * nodes)]
    return np.average(scores, weights=weights)


@pytest.fixture(scope="module")
def simulated():
    """[seeds] -> [experiments, pairs of models, (error, margin)]."""
    random, truths = np.random.default_rng(1), [true_map(*model) for model in MODELS]
    results = {2: [], 3: [], 5: []}
    for _ in range(how_many(200, 2000)):
        split = Split(random, 50)
        models = [
            Resampled.of(list(split.trainings(random.normal(*model, 5))), how_many(60, 400))
            for model in MODELS
        ]
        for seeds, rows in results.items():
            some = [Resampled(own.scores[:seeds], own.samples[:seeds], 50) for own in models]
            errors = [own.scores.mean() - truth for own, truth in zip(some, truths, strict=True)]
            rows.append(
                [
                    (errors[a] - errors[b], margin_of_difference(some[a], some[b]))
                    for a, b in combinations(range(3), 2)
                ]
            )
    return {seeds: np.array(rows) for seeds, rows in results.items()}


@pytest.mark.parametrize(("seeds", "widest"), [(2, 3), (3, 1.5), (5, 1.25)])
def test_the_interval_covers_the_truth_and_is_not_needlessly_wide(seeds, widest, simulated):
    errors, margins = simulated[seeds].T
    coverage = (np.abs(errors) <= margins).mean(axis=1)
    width = np.median(margins, axis=1) / (1.96 * errors.std(axis=1))  # over one that knew the noise
    print(f"{seeds} seeds: coverage {coverage.round(3)}, width {width.round(2)}")
    assert coverage.min() >= 0.93
    assert width.max() <= widest


@pytest.mark.quick
def test_the_interval_is_paired_and_counts_seed_noise():
    steady, better = Resampled.of([finding(50)] * 2), Resampled.of([finding(56)] * 2)
    assert steady.samples.std() == pytest.approx(0.05, abs=0.01)  # a binomial share of 100
    assert margin_of_difference(better, steady) == pytest.approx(1.98 * 0.0237, abs=0.005)
    assert margin_of_difference(Resampled.of([finding(36), finding(76)]), steady) > 1
    assert margin_of_difference(Resampled.of([finding(56)]), steady) == pytest.approx(
        margin_of_difference(better, steady)
    )


@pytest.mark.parametrize("level", [0.95, 0.999, 0.9998])
def test_t_quantiles_agree_with_scipy(level):
    for freedom in (1, 1.1, 1.5, 2, 3.7, 10, 33, 5000) if level == 0.95 else (3, 10, 33, 5000):
        expected = stdtrit(freedom, (1 + level) / 2)
        assert t_quantile(freedom, level) == pytest.approx(expected, rel=1e-3)
