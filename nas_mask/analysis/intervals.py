"""The 95 % interval of a difference in mAP50-95, over both new images and new seeds.

Images are many, so their noise is bootstrapped, paired between the models. Seeds are few: a
bootstrap over two or three is far too narrow, so their noise gets Welch's t interval. The two
margins are added in squares.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nas_mask.metrics.resampling import Matches

SAMPLES = 400


class Resampled(NamedTuple):
    """One model's mAP50-95. All models that are scored on one split get the same samples."""

    scores: np.ndarray  # [seeds] on the split itself
    samples: np.ndarray  # [seeds, samples] on its bootstrap samples
    images: int

    @classmethod
    def of(cls, seeds: Sequence[Matches], samples: int = SAMPLES) -> "Resampled":
        images = len(seeds[0].objects)
        drawn = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), samples)
        repeats = np.vstack([np.ones(images, int), drawn])
        scores = np.array([matches.mean_ap(repeats) for matches in seeds])
        return cls(scores[:, 0], scores[:, 1:], images)

    def interaction(self) -> float:
        """The variance of a seed's score that comes from images that suit it and not the others."""
        shifts = self.samples - self.samples.mean(axis=1, keepdims=True)
        return float(shifts.var(axis=0, ddof=1).mean())


@lru_cache(maxsize=256)
def t_quantile(freedom: float, level: float = 0.95) -> float:
    """How many standard errors a two-sided interval reaches, for one degree of freedom or more.

    Integrated here, since an installed SciPy slows every start of torchmetrics by a second.
    With t = sqrt(freedom) * tan(angle), the density is that of cos(angle) ** (freedom - 1).
    """
    edges = np.linspace(min(np.pi / 2, 9 / freedom**0.5), 0, 4097)
    tails = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return float(freedom**0.5 * np.tan(np.interp(1 - level, tails / tails[-1], edges[1:])))


def margin_of_difference(first: Resampled, second: Resampled) -> float:
    """Half the interval's width. A model with one seed is taken as those very weights."""
    if first.images < 2:
        return 1.0
    of_images = (first.samples.mean(axis=0) - second.samples.mean(axis=0)).var(ddof=1)
    variances, freedoms = [], []
    for model in (first, second):
        if (seeds := len(model.scores)) > 1:
            variances.append(model.scores.var(ddof=1) / seeds)
            freedoms.append(seeds - 1)
            of_images -= model.interaction() / seeds  # the spread of the seeds holds it already
    freedom = first.images - 1
    squared = t_quantile(freedom) ** 2 * max(of_images, 0) * first.images / freedom
    if (of_seeds := sum(variances)) > 0:
        welch = 1 / np.sum((np.array(variances) / of_seeds) ** 2 / freedoms)
        squared += t_quantile(welch) ** 2 * of_seeds
    return float(squared**0.5)
