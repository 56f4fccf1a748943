"""What a search found beyond its starting points, and which of its front's models stand out."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_mask.analysis.listing import scored_trials
from nas_mask.analysis.stored import repeated_scores
from nas_mask.search.front import Entry, entries
from nas_mask.search.run import Run
from nas_mask.search.trial import SHARED_NOISE

# Seed noise in mAP50-95 on small selection splits. A few repeats say little, so it counts as
# two more of them.
_USUAL_NOISE, _USUAL_WEIGHT = 0.02, 2
_DRAWS, _BUDGETS = 200, 32


class Gain(NamedTuple):
    """In mAP50-95 at equal latency, over the more accurate half of the front."""

    mean: float
    margin: float  # of about 95 %

    def __str__(self) -> str:
        figure = f"{self.mean:+.3f} ± {self.margin:.3f} mAP50-95 at equal latency"
        if self.mean > self.margin:
            return f"The search gained {figure} over its starting points."
        return f"The search has shown no gain over its starting points: {figure}."


def trial_noise(run: Run) -> float:
    """The standard deviation of one trial's score."""
    scores = repeated[1] if (repeated := repeated_scores(run)) else [0.0]
    squares = len(scores) * statistics.pvariance(scores) + _USUAL_WEIGHT * _USUAL_NOISE**2
    return float((squares / (len(scores) - 1 + _USUAL_WEIGHT)) ** 0.5)


def search_gain(run: Run) -> Gain | None:
    """None unless the run has finished both a starting point and another trial."""
    trials = scored_trials(run, entries(run))
    starts = np.array([trial.start is not None for trial in trials])
    if starts.all() or not starts.any():
        return None
    latencies, scores = np.array([(trial.latency_ms, trial.map) for trial in trials]).T
    owners = np.unique([trial.owner for trial in trials], return_inverse=True)[1]
    return gain_over(starts, latencies, scores, trial_noise(run), owners)


def gain_over(
    starts: np.ndarray, latencies: np.ndarray, scores: np.ndarray, noise: float, owners: np.ndarray
) -> Gain:
    """The best of many noisy scores looks better than it is, so one score is split in two.

    Scores plus and minus the same fresh noise are independent. One half picks the best model
    within each latency, and the other half judges the pick. `owners` numbers the trainings from
    0: one's weights at several sizes share most of their noise.
    """
    apart, shared = np.random.default_rng(0).normal(0, noise, (2, _DRAWS, len(scores)))
    budgets = np.geomspace(latencies[starts].min(), latencies.max(), _BUDGETS)
    fits = latencies <= budgets[:, None] * (1 + 1e-9)
    gains, variances = [], []
    for fresh in (1 - SHARED_NOISE) ** 0.5 * apart + SHARED_NOISE**0.5 * shared[:, owners]:
        picking = scores + fresh
        found, given = (np.where(own, picking, -np.inf).argmax(1) for own in (fits, fits & starts))
        upper = picking[found] >= (picking[latencies.argmin()] + picking.max()) / 2
        counts = [np.bincount(own[upper], minlength=len(scores)) for own in (found, given)]
        weights = (counts[0] - counts[1]) / upper.sum()
        gains.append(weights @ (scores - fresh))
        pooled = np.bincount(owners, weights)
        squares = (1 - SHARED_NOISE) * weights @ weights + SHARED_NOISE * pooled @ pooled
        variances.append(2 * noise**2 * squares)
    # Averaging takes out the part of each draw's variance that the fresh noise put in.
    variance = max(np.mean(variances) - np.var(gains), np.mean(variances) / 2)
    return Gain(float(np.mean(gains)), 2 * float(variance) ** 0.5)


def leaders(front: Sequence[Entry], noise: float) -> list[Entry]:
    """Of a front from fastest to slowest: each that beats every faster leader by over `noise`."""
    chosen: list[Entry] = []
    for entry in front:
        if not chosen or entry.map > chosen[-1].map + noise:
            chosen.append(entry)
    return chosen
