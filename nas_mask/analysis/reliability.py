"""How far a search's own scores can be trusted: its first rung, and its seed."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nas_mask.analysis.effects import surplus_at_like_cost
from nas_mask.analysis.results import Comparison
from nas_mask.search.front import Entry
from nas_mask.search.run import REPEATS, Run

_FEWEST_PAIRS = 4


class FirstRung(NamedTuple):
    steps: int
    scores: list[tuple[int, float, float]]  # trial, mAP50-95 at the rung and at the end
    agreement: float  # the share of pairs of models that both put in one order
    agreement_at_like_cost: float


class SeedNoise(NamedTuple):
    source: str
    seeds: int
    deviation: float

    @property
    def least_difference(self) -> float:
        """Two trainings of one model differ by less than this 19 times in 20."""
        return 2 * 2**0.5 * self.deviation


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Kendall's tau on a scale of 0 to 1, on which a tie counts half."""
    signs = [np.sign(values[:, None] - values) for values in (first, second)]
    return float((signs[0] * signs[1])[np.triu_indices(len(first), 1)].mean() + 1) / 2


def first_rung(run: Run, found: Sequence[Entry]) -> FirstRung | None:
    early = {}
    for trial in run.trials(superseded=True):
        number, history = trial.number, trial.records
        scored = (r.result for r in history if r.job.kind == "rung" and r.result)
        if (result := next(scored, None)) and result.accuracy:
            early[number], steps = result.accuracy.map, result.steps
    found = [entry for entry in found if entry.trial in early]
    if len(found) < _FEWEST_PAIRS:
        return None
    scores = [(entry.trial, early[entry.trial], entry.map) for entry in found]
    _, *both = np.array(scores).T
    surpluses = [surplus_at_like_cost(found, own) for own in both]
    return FirstRung(steps, scores, agreement(*both), agreement(*surpluses))


def seed_noise(run: Run, comparison: Comparison | None) -> SeedNoise | None:
    """From the search's own repeats, or else from the seeds of a reference check."""
    repeats = list(filter(run.is_current, run.records(REPEATS)))
    trial = [r for r in run.records() if repeats and r.number == repeats[0].number]
    scores = [r.result.accuracy.map for r in (*trial, *repeats) if r.result and r.result.accuracy]
    if len(scores) > 1:
        return SeedNoise(f"trial {trial[0].number}", len(scores), statistics.stdev(scores))
    if comparison and comparison.seeds > 1:
        variance = statistics.mean((own.map_spread or 0) ** 2 for own in comparison.models)
        return SeedNoise("each model of the reference check", comparison.seeds, variance**0.5)
    return None
