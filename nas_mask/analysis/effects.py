"""Which design choices mattered in a search, and how the front grew."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_mask.search.front import Entry
from nas_mask.search.pareto import hypervolume, non_dominated

FEWEST_TRIALS = 8


class Effect(NamedTuple):
    choice: str
    trials: int
    gain: float  # in mAP50-95, over models of the same latency
    error: float | None  # its standard error


def surplus_at_like_cost(found: Sequence[Entry], accuracy: np.ndarray) -> np.ndarray:
    """What is left of each entry's `accuracy` once the trend with log latency is taken out."""
    cost = np.log([entry.latency_ms for entry in found])
    trend = np.vander(cost - cost.mean(), 3 if len(found) >= 4 * FEWEST_TRIALS else 2)
    return accuracy - trend @ np.linalg.lstsq(trend, accuracy)[0]


def effects_at_like_cost(found: Sequence[Entry]) -> dict[str, list[Effect]]:
    """For each axis that varied."""
    surplus = surplus_at_like_cost(found, np.array([entry.map for entry in found]))
    grouped: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry, own in zip(found, surplus, strict=True):
        for axis, label in entry.choices.items():
            grouped[axis][label].append(own)

    def effect(label: str, values: list[float]) -> Effect:
        # The spread of all trials, since two or three that happen to agree prove nothing.
        error = float(surplus.std() / len(values) ** 0.5) if len(values) > 1 else None
        return Effect(label, len(values), float(np.mean(values)), error)

    return {
        axis: sorted((effect(*option) for option in options.items()), key=lambda own: -own.gain)
        for axis, options in grouped.items()
        if len(options) > 1
    }


def importances(found: Sequence[Entry]) -> dict[str, float]:
    """Each axis's share in making a model one of the most accurate, by Optuna's PED-ANOVA."""
    import optuna

    if len(found) < FEWEST_TRIALS:
        return {}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    labels = defaultdict(set)
    for entry in found:
        for axis, label in entry.choices.items():
            labels[axis].add(label)
    axes = {
        axis: optuna.distributions.CategoricalDistribution(sorted(own))
        for axis, own in labels.items()
    }
    study = optuna.create_study(direction="maximize")
    for entry in found:
        active = {axis: axes[axis] for axis in entry.choices}
        study.add_trial(
            optuna.create_trial(params=entry.choices, distributions=dict(active), value=entry.map)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {axis: float(share) for axis, share in shares.items() if len(labels[axis]) > 1}


def hypervolume_history(found: Sequence[Entry], slowest_ms: float) -> list[float]:
    """After each entry in turn: the area over mAP50-95 and log latency, from 0 and `slowest_ms`."""
    reference = np.array([0, np.log(slowest_ms)])
    front, history = np.empty((0, 2)), []
    for entry in found:
        point = np.array([-entry.map, np.log(entry.latency_ms)])
        if not (front <= point).all(axis=1).any():
            front = np.vstack([front, point])
            front = front[non_dominated(front)]
            area = hypervolume(front, reference)
        history.append(area)
    return history
