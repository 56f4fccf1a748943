"""Predicts a candidate's accuracy from every score so far, by a Gaussian process.

One short, noisy score says little alone. Pooled with those of models of like cost and like choices
it says much more, and a candidate that has only been timed gets a forecast too.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nas_mask.search.trial import SHARED_NOISE, Trial

# In units of a rung's variance; fitted by likelihood to the benchmark's selection scores.
_BY_COST, _BY_CHOICES, _OWN, _NOISE, _OFFSET = 3.0, 0.5, 0.04, 0.14, 1.0
_OTHER_BACKBONE = 0.3  # a pretrained one has a curve of its own over cost
_COST_SCALE = 2.5  # in natural logs
_LIKENESS_PER_DOUBLING = 0.8  # of the steps, between one model's scores
_FEWEST_SCORES, _MOST_SCORES = 3, 400
_LEAST_SPREAD = 1e-3


class _Point(NamedTuple):
    """All that the process knows of a model."""

    owner: int
    latency: float
    macs: float
    backbone: str
    axes: tuple[str, ...]
    labels: tuple[str, ...]

    @classmethod
    def of(cls, trial: Trial) -> "_Point":
        costs, choices = trial.costs, trial.choices
        kind, labels = choices.get("backbone", ""), tuple(choices.values())
        return cls(trial.owner, costs["latency"], costs["macs"], kind, tuple(choices), labels)

    @property
    def choices(self) -> Iterator[tuple[str, str]]:
        return zip(self.axes, self.labels, strict=True)


def forecast(known: Sequence[Trial], asked: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations, at the highest rung that has a few scores.

    A candidate that was scored there has that score as its mean, since the front will use it.
    """
    seen = [(own, rung, score) for own in known for rung, score in own.scores.items()]
    counts = Counter(rung for _, rung, _ in seen[-_MOST_SCORES:])
    seen = [row for row in seen[-_MOST_SCORES:] if counts[row[1]] >= _FEWEST_SCORES]
    if not seen:
        return np.ones(len(asked)), np.ones(len(asked))
    process = _fitted(tuple((_Point.of(own), rung, score) for own, rung, score in seen))
    guesses, deviations = process.predict(list(map(_Point.of, asked)))
    means = [own.scores.get(process.top, guess) for own, guess in zip(asked, guesses, strict=True)]
    return np.array(means), deviations


class _Process:
    def __init__(self, seen: tuple[tuple[_Point, int, float], ...]) -> None:
        self._points = [point for point, _, _ in seen]
        self._rungs, scores = np.array([row[1:] for row in seen]).T
        self.top, self._standard = int(self._rungs.max()), np.empty_like(scores)
        for rung in np.unique(self._rungs):  # ends on the highest
            own = self._rungs == rung
            self._centre, self._spread = scores[own].mean(), max(_LEAST_SPREAD, scores[own].std())
            self._standard[own] = (scores[own] - self._centre) / self._spread
        owners = np.array([point.owner for point in self._points])
        alike = (owners[:, None] == owners) & (self._rungs[:, None] == self._rungs)
        noise = SHARED_NOISE * alike + (1 - SHARED_NOISE) * np.eye(len(seen))
        pairs = sorted({pair for point in self._points for pair in point.choices})
        self._column = {pair: place for place, pair in enumerate(pairs)}
        self._chosen, self._costs = self._one_hot(self._points), _log_costs(self._points)
        self._inverse = np.linalg.inv(self._covariance(self._points, self._rungs) + _NOISE * noise)
        self._predicted: dict[_Point, tuple[float, float]] = {}

    def predict(self, points: Sequence[_Point]) -> np.ndarray:
        """A row of means, and one of standard deviations."""
        if new := [point for point in points if point not in self._predicted]:
            between = self._covariance(new, np.full(len(new), self.top))
            weights = between @ self._inverse
            variance = _BY_COST + _BY_CHOICES + _OWN + _OFFSET - (weights * between).sum(axis=1)
            means = self._centre + self._spread * weights @ self._standard
            deviations = self._spread * np.sqrt(variance.clip(1e-6))
            self._predicted.update(zip(new, zip(means, deviations, strict=True), strict=True))
        return np.reshape([self._predicted[point] for point in points], (-1, 2)).T

    def _covariance(self, points: Sequence[_Point], rungs: np.ndarray) -> np.ndarray:
        """Of these with the scores seen."""
        costs = zip(_log_costs(points).T, self._costs.T, strict=True)
        distances = sum((own[:, None] - seen) ** 2 for own, seen in costs) / 2
        both, split = [*points, *self._points], len(points)
        owners = np.array([point.owner for point in both])
        backbones = np.unique([point.backbone for point in both], return_inverse=True)[1]
        kin = np.where(backbones[:split, None] == backbones[split:], 1, _OTHER_BACKBONE)
        likeness = (
            _BY_COST * np.exp(-distances / 2) * kin
            + _BY_CHOICES * self._one_hot(points) @ self._chosen.T
            + _OWN * (owners[:split, None] == owners[split:])
        )
        distinct, places = np.unique(rungs, return_inverse=True)
        doublings = np.abs(np.log2(distinct[:, None] / self._rungs))
        kept, offsets = _LIKENESS_PER_DOUBLING**doublings, _OFFSET * (doublings == 0)
        return likeness * kept[places] + offsets[places]

    def _one_hot(self, points: Sequence[_Point]) -> np.ndarray:
        """Rows of length 1, but for the choices that no scored model has."""
        rows, column = np.zeros((len(points), len(self._column))), self._column
        for row, point in zip(rows, points, strict=True):
            row[[column[own] for own in point.choices if own in column]] = 1
        return rows / np.sqrt([[len(point.axes)] for point in points])


# Many promotions may be decided between two scores.
_fitted = lru_cache(maxsize=1)(_Process)


def _log_costs(points: Sequence[_Point]) -> np.ndarray:
    return np.log([[point.latency, point.macs] for point in points]) / _COST_SCALE
