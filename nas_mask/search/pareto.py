"""Pareto maths on [points, objectives] arrays in which lower is better."""

import numpy as np


def non_dominated(costs: np.ndarray) -> np.ndarray:
    """A mask. Equal points do not dominate each other."""
    kept = np.ones(len(costs), bool)
    for point in np.lexsort(costs.T) if len(costs) else ():
        if kept[point]:
            kept &= (costs < costs[point]).any(axis=1) | (costs == costs[point]).all(axis=1)
    return kept


def best_layers(costs: np.ndarray, at_least: int) -> np.ndarray:
    """A mask of the front, and of the fronts behind it until there are `at_least` points."""
    chosen = np.zeros(len(costs), bool)
    while chosen.sum() < min(at_least, len(costs)):
        rest = np.flatnonzero(~chosen)
        chosen[rest[non_dominated(costs[rest])]] = True
    return chosen


def hypervolume(costs: np.ndarray, reference: np.ndarray) -> float:
    """The area, for two objectives, that the points dominate up to `reference`."""
    inside = costs[(costs < reference).all(axis=1)]
    first, second = inside[np.argsort(inside[:, 0])].T
    heights = reference[1] - np.minimum.accumulate(second)
    return float(np.diff(first, append=reference[0]) @ heights)


def knee(accuracies: np.ndarray, costs: np.ndarray) -> int:
    """The point past which more accuracy is dearest, by accuracy against log cost."""
    front = np.flatnonzero(non_dominated(np.stack([-accuracies, costs], axis=1)))
    gain, price = (
        (values - values.min()) / (np.ptp(values) or 1)
        for values in (accuracies[front], np.log(costs[front]))
    )
    # The small bonus settles a tie, as between two ends, for the more accurate.
    return int(front[np.argmax(gain * 1.001 - price)])
