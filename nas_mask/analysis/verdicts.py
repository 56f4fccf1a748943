"""Whether a winner beats a reference, once the noise of images and seeds is allowed for."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nas_mask.base.values import Value
from nas_mask.metrics.resampling import Matches

SAMPLES = 400
ACCURACY_MARGIN = 0.01  # a smaller loss of mAP50-95 counts as none
COST_MARGIN = 1.05

Outcome = Literal["dominates", "trades off", "is dominated", "within noise"]


class Verdict(Value):
    winner: str
    reference: str
    verdict: Outcome
    map_difference: float
    low: float  # of the difference's 95 % interval
    high: float
    speedup: float
    params_ratio: float


def resampled(seeds: Sequence[Matches]) -> np.ndarray:
    """A model's mAP in each bootstrap sample. All models get the same images and the same seeds."""
    random, images = np.random.default_rng(0), len(seeds[0].objects)
    repeats = random.multinomial(images, np.full(images, 1 / images), SAMPLES)
    drawn = random.integers(len(seeds), size=(len(seeds), SAMPLES))
    scores = np.array([matches.mean_ap(repeats) for matches in seeds])
    return np.take_along_axis(scores, drawn, axis=0).mean(axis=0)


def judge(low: float, high: float, speedup: float, params_ratio: float) -> Outcome:
    gains = (speedup, 1 / params_ratio)
    cheaper, dearer = max(gains) > COST_MARGIN, min(gains) < 1 / COST_MARGIN
    if not dearer and low > (-ACCURACY_MARGIN if cheaper else 0):
        return "dominates"
    if not cheaper and high < (ACCURACY_MARGIN if dearer else 0):
        return "is dominated"
    if (cheaper and (dearer or high < 0)) or (dearer and low > 0):
        return "trades off"
    return "within noise"
