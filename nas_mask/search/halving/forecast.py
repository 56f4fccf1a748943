"""Predicts a candidate's accuracy from every score so far, by a Gaussian process.

One short, noisy score says little alone. Pooled with those of models of like cost and like choices
it says much more, and a candidate that has only been timed gets a forecast too.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nas_mask.search.trial import SHARED_NOISE, Trial

# In units of a rung's variance; fitted by likelihood to the benchmark's selection scores.
_BY_COST, _BY_CHOICES, _OWN, _NOISE, _OFFSET = 3.0, 0.5, 0.04, 0.14, 1.0
_OTHER_BACKBONE = 0.3  # a pretrained one has a curve of its own over cost
_COST_SCALE = 2.5  # in natural logs
_LIKENESS_PER_DOUBLING = 0.8  # of the steps, between one model's scores
_FEWEST_SCORES, _MOST_SCORES = 3, 400
_LEAST_SPREAD = 1e-3


def forecast(known: Sequence[Trial], asked: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations, at the highest rung that has a few scores.

    A candidate that was scored there has that score as its mean, since the front will use it.
    """
    seen = [(own, rung, score) for own in known for rung, score in own.scores.items()]
    counts = Counter(rung for _, rung, _ in seen[-_MOST_SCORES:])
    seen = [row for row in seen[-_MOST_SCORES:] if counts[row[1]] >= _FEWEST_SCORES]
    if not seen:
        return np.ones(len(asked)), np.ones(len(asked))
    models = [own for own, _, _ in seen]
    rungs, scores = np.array([row[1:] for row in seen]).T
    standard = np.empty_like(scores)
    for rung in np.unique(rungs):  # ends on the highest
        own = rungs == rung
        centre, spread = scores[own].mean(), max(_LEAST_SPREAD, scores[own].std())
        standard[own] = (scores[own] - centre) / spread
    top = np.full(len(asked), rungs.max())
    owners = np.array([own.owner for own in models])
    alike = (owners[:, None] == owners) & (rungs[:, None] == rungs)
    noise = SHARED_NOISE * alike + (1 - SHARED_NOISE) * np.eye(len(seen))
    among = _covariance(models, rungs, models, rungs) + _NOISE * noise
    between = _covariance(asked, top, models, rungs)
    weights = between @ np.linalg.inv(among)
    variance = _BY_COST + _BY_CHOICES + _OWN + _OFFSET - (weights * between).sum(axis=1)
    guesses = zip(asked, centre + spread * weights @ standard, strict=True)
    means = np.array([own.scores.get(int(rungs.max()), guess) for own, guess in guesses])
    return means, spread * np.sqrt(variance.clip(1e-6))


def _covariance(
    first: Sequence[Trial],
    first_rungs: np.ndarray,
    second: Sequence[Trial],
    second_rungs: np.ndarray,
) -> np.ndarray:
    both, split = [*first, *second], len(first)
    costs = np.log([[own.costs["latency"], own.costs["macs"]] for own in both]) / _COST_SCALE
    distances = sum((own[:split, None] - own[split:]) ** 2 for own in costs.T) / costs.shape[1]
    columns: dict[tuple[str, str], int] = {}
    taken = [[columns.setdefault(pair, len(columns)) for pair in t.choices.items()] for t in both]
    chosen = np.zeros((len(both), len(columns)))
    for row, own in zip(chosen, taken, strict=True):
        row[own] = 1
    chosen /= np.sqrt(chosen.sum(axis=1, keepdims=True))
    numbers = np.array([own.owner for own in both])
    backbones = np.unique([own.choices.get("backbone", "") for own in both], return_inverse=True)[1]
    kin = np.where(backbones[:split, None] == backbones[split:], 1, _OTHER_BACKBONE)
    likeness = (
        _BY_COST * np.exp(-distances / 2) * kin
        + _BY_CHOICES * chosen[:split] @ chosen[split:].T
        + _OWN * (numbers[:split, None] == numbers[split:])
    )
    doublings = np.abs(np.log2(first_rungs[:, None] / second_rungs))
    return likeness * _LIKENESS_PER_DOUBLING**doublings + _OFFSET * (doublings == 0)
