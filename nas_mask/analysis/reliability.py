"""How far a search's own scores can be trusted: its first rung, and its noise."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_mask.analysis.intervals import Resampled
from nas_mask.analysis.regression import surplus_at_like_cost
from nas_mask.analysis.results import Comparison
from nas_mask.analysis.stored import first_rung_scores, repeated_scores
from nas_mask.metrics.resampling import Matches
from nas_mask.search.front import Entry
from nas_mask.search.run import Run

_FEWEST_PAIRS = 4
_MODELS, _SAMPLES = 5, 100  # for the noise of images


class FirstRung(NamedTuple):
    steps: int
    scores: list[tuple[int, float, float]]  # trial, mAP50-95 at the rung and at the end
    agreement: float  # the share of pairs of models that both put in one order
    agreement_at_like_cost: float


class SeedNoise(NamedTuple):
    source: str
    seeds: int
    deviation: float


class Noise(NamedTuple):
    """The standard deviation of one trial's mAP50-95 beside the others', from two sources."""

    images: float | None
    seeds: SeedNoise | None

    @property
    def deviation(self) -> float | None:
        """The larger, as both hold the same luck: which images one training happens to suit."""
        return max(self.images or 0, self.seeds.deviation if self.seeds else 0) or None

    @property
    def least_difference(self) -> float | None:
        """Two equally good models differ by less than this about 19 times in 20."""
        return self.deviation and 2 * 2**0.5 * self.deviation


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Kendall's tau on a scale of 0 to 1, on which a tie counts half."""
    signs = (
        np.sign(first[:place] - first[place]) @ np.sign(second[:place] - second[place])
        for place in range(len(first))
    )
    return float(sum(signs) / (len(first) * (len(first) - 1) / 2) + 1) / 2


def first_rung(run: Run, found: Sequence[Entry]) -> FirstRung | None:
    early = first_rung_scores(run)
    found = [entry for entry in found if entry.trial in early]
    if len(found) < _FEWEST_PAIRS:
        return None
    scores = [(entry.trial, early[entry.trial][1], entry.map) for entry in found]
    _, *both = np.array(scores).T
    surpluses = [surplus_at_like_cost(found, own) for own in both]
    return FirstRung(early[found[0].trial][0], scores, agreement(*both), agreement(*surpluses))


def image_noise(models: Sequence[Matches]) -> float | None:
    """From a bootstrap over the images that `models` were all scored on.

    What all models share cancels when they are compared, and is left out. One model cannot tell
    that share, so it gives the whole.
    """
    if not models or len(models[0].objects) < 2:
        return None
    scores = Resampled.of(models[:_MODELS], _SAMPLES)
    return float(scores.interaction() if len(models) > 1 else scores.samples.var(ddof=1)) ** 0.5


def seed_noise(run: Run, comparison: Comparison | None) -> SeedNoise | None:
    """From the search's own repeats, or else from the seeds of a reference check."""
    if repeated := repeated_scores(run):
        trial, scores = repeated
        return SeedNoise(f"trial {trial}", len(scores), statistics.stdev(scores))
    if comparison and comparison.seeds > 1:
        spreads = [own.map_spread for own in comparison.models if own.map_spread is not None]
        deviation = statistics.mean(spread**2 for spread in spreads) ** 0.5
        return SeedNoise("each model of the reference check", comparison.seeds, deviation)
    return None
