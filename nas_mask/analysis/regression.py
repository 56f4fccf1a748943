"""What a design choice adds to mAP50-95 at equal latency, with the other choices held fixed.

First the trend of accuracy with log latency is taken out. What is left is regressed on the choices
together, since a sampler favours good choices jointly and would lend one the credit of another.
One regression on both could not work: latency follows from the choices, so it has no effect of its
own to estimate.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nas_mask.search.front import Entry

_FEWEST_ON_A_SIDE = 3
_LEAST_FREEDOM = 3


class Estimate(NamedTuple):
    gain: float
    error: float  # its standard error
    freedom: int


def latency_trend(found: Sequence[Entry]) -> np.ndarray:
    """[trials, terms]: orthonormal polynomials in log latency, more of them with more trials."""
    cost = np.log([entry.latency_ms for entry in found])
    return _basis(np.vander(cost - cost.mean(), 2 + (len(found) >= 32) + (len(found) >= 200)))


def surplus_at_like_cost(found: Sequence[Entry], accuracy: np.ndarray) -> np.ndarray:
    """What is left of each entry's `accuracy` once the trend with latency is taken out."""
    trend = latency_trend(found)
    return accuracy - trend @ (trend.T @ accuracy)


class Regression:
    def __init__(self, found: Sequence[Entry]) -> None:
        self._trend = latency_trend(found)
        self._surplus = surplus_at_like_cost(found, np.array([entry.map for entry in found]))
        self._fits: dict[frozenset[str], _Fit] = {}
        self.counts: dict[str, dict[str, int]] = {}  # axis -> choice -> trials
        self._columns: dict[str, np.ndarray] = {}
        for axis in dict.fromkeys(axis for entry in found for axis in entry.choices):
            own = [entry.choices.get(axis) for entry in found]
            labels = sorted({label for label in own if label is not None})
            chosen = np.array([[label == other for other in labels] for label in own], float)
            counts = chosen.sum(axis=0)
            self.counts[axis] = dict(zip(labels, map(int, counts), strict=True))
            if len(labels) > 1:
                # Centred where the axis is active, so that the axis it hangs on keeps its meaning.
                active = chosen.sum(axis=1, keepdims=True)
                self._columns[axis] = chosen - active * counts / counts.sum()

    def contrast(self, axis: str, choice: str, against: Sequence[str]) -> Estimate | None:
        """None if too few trials differ in it, or if it always went with some other choice."""
        counts = self.counts.get(axis, {})
        others = {label: counts.get(label, 0) for label in against}
        if min(counts.get(choice, 0), total := sum(others.values())) < _FEWEST_ON_A_SIDE:
            return None
        weights = [1 if label == choice else -others.get(label, 0) / total for label in counts]
        if (axes := self._held_with(axis)) not in self._fits:
            columns = {name: own for name, own in self._columns.items() if name in axes}
            self._fits[axes] = _Fit(columns, self._trend, self._surplus)
        return self._fits[axes].estimate(axis, np.array(weights))

    @cached_property
    def _bases(self) -> dict[str, np.ndarray]:
        return {axis: _basis(columns) for axis, columns in self._columns.items()}

    def _held_with(self, axis: str) -> frozenset[str]:
        """Every axis if there are two trials to a term, or else those most tied to this one."""
        terms = {name: own.shape[1] - 1 for name, own in self._columns.items()}
        room = len(self._surplus) // 2 - self._trend.shape[1]
        if sum(terms.values()) <= room:
            return frozenset(terms)
        bases = self._bases
        ties = {
            name: np.square(bases[axis].T @ bases[name]).sum() / terms[name] ** 0.5
            for name in terms
        }
        held = {axis}
        for name in sorted(terms.keys() - held, key=lambda name: (-ties[name], name)):
            if terms[name] + sum(terms[other] for other in held) <= room:
                held.add(name)
        return frozenset(held)


class _Fit:
    def __init__(
        self, columns: Mapping[str, np.ndarray], trend: np.ndarray, surplus: np.ndarray
    ) -> None:
        self._owners = np.repeat(list(columns), [own.shape[1] for own in columns.values()])
        self._design = np.hstack(list(columns.values()))
        self._inverse = np.linalg.pinv(self._design, rtol=1e-9)
        self._trend, self._surplus = trend, surplus
        both = _basis(np.hstack([self._design, trend]))
        residuals, free = surplus - both @ (both.T @ surplus), 1 - (both**2).sum(axis=1)
        self._freedom = len(surplus) - both.shape[1]
        self._noise = residuals @ residuals / max(self._freedom, 1)
        self._own_noise = np.where(free > 1e-6, residuals**2 / free.clip(min=1e-6), self._noise)

    def estimate(self, axis: str, weights: np.ndarray) -> Estimate | None:
        wanted = np.zeros(len(self._owners))
        wanted[self._owners == axis] = weights
        by_trial = wanted @ self._inverse
        if self._freedom < _LEAST_FREEDOM or not np.allclose(
            by_trial @ self._design, wanted, 0, 1e-6
        ):
            return None
        along_trend = self._trend.T @ by_trial
        squares = (by_trial - self._trend @ along_trend) ** 2
        # Some choices train less steadily, so take the larger of the usual and the robust variance.
        variance = max(self._noise * squares.sum(), self._own_noise @ squares)
        # The trend itself is uncertain, by how the choices happened to fall along it.
        scatter = self._surplus @ self._surplus / (len(by_trial) - self._trend.shape[1])
        variance += max(scatter - self._noise, 0) * (along_trend @ along_trend)
        return Estimate(float(by_trial @ self._surplus), float(variance**0.5), self._freedom)


def _basis(columns: np.ndarray) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-9 * sizes.max()]
