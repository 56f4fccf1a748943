"""Which candidate goes up a rung next. Decided from numbers alone."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from nas_mask.data.sampling import PLAN_STEPS
from nas_mask.search.halving.forecast import forecast
from nas_mask.search.pareto import non_dominated
from nas_mask.search.trial import Trial

_RUNG_SHARE = 1 / 8
_SHORTEST_RUNG = 64  # steps; before that, hardly anything is detected
PROMOTED_ONE_IN = 2  # from the trained rung
_FEWEST_SCREENED, _MOST_SCREENED, _STEPS_PER_SCREENED = 3, 12, 80
# After so many, few are screened out, or a cluster would queue for the run's lock.
_SCREENED_STRICTLY = 1200
_MOST_FORECAST = 200  # of those waiting, and of those ahead of them
WORTH_SHIPPING = 0.8  # as a share of the best accuracy
_LEAST_GAIN, _PATIENCE = 0.007, 2
_GENEROSITY = 0.25  # people pick by the first cost, so most limits on the others are loose
_POINTS = 256
_SPACING = np.array([0.618034, 0.754878, 0.569840])  # irrational, so that points spread evenly

Limits = Mapping[str, float | None]  # for each cost that is an objective


def rung_steps(trial_steps: int) -> tuple[int, ...]:
    """A trial of fewer than 128 steps is only screened on its costs."""
    steps = max(_SHORTEST_RUNG, PLAN_STEPS * round(_RUNG_SHARE * trial_steps / PLAN_STEPS))
    return (0, steps, trial_steps) if 2 * steps <= trial_steps else (0, trial_steps)


def screened_one_in(trial_steps: int) -> int:
    """One in so many goes on from being timed. The dearer a trial, the more a choice is worth."""
    return min(_MOST_SCREENED, max(_FEWEST_SCREENED, trial_steps // _STEPS_PER_SCREENED))


def _screened_in(timed: int, trial_steps: int) -> int:
    early = min(timed, _SCREENED_STRICTLY)
    return early // screened_one_in(trial_steps) + (timed - early) // _FEWEST_SCREENED


def next_to_promote(
    candidates: Sequence[Trial],
    rungs: Sequence[int],
    limits: Limits,
    exempt: Collection[int] = (),
    last_ones: bool = False,
) -> Trial | None:
    """From the highest rung that has earned a promotion; of the `last_ones`, from the lowest.

    A trained rung whose best promises next to nothing promotes more slowly. The `exempt` numbers
    go up by themselves, and count for no rung.
    """
    for rung in sorted(rungs[:-1], reverse=not last_ones):
        passed = [c for c in candidates if (c.reached or 0) >= rung and c.number not in exempt]
        waiting = [own for own in passed if own.reached == own.sent_to == rung]
        earned = len(passed) // PROMOTED_ONE_IN if rung else _screened_in(len(passed), rungs[-1])
        sent = len(passed) - len(waiting)
        if waiting and (last_ones or sent < earned):
            waiting = waiting[-_MOST_FORECAST:]
            ahead = [own for own in candidates if own.sent_to > rung and not own.failed]
            gains = promise(candidates, waiting, _rivals(ahead, rungs[-1], limits), limits)
            if last_ones or not rung or gains.max() >= _LEAST_GAIN or sent < earned // _PATIENCE:
                return waiting[int(np.argmax(gains))]
    return None


def finished_front(trials: Sequence[Trial], steps: int, costs: Collection[str]) -> list[Trial]:
    """Of those scored after so many `steps`, the ones that no other beats in score and `costs`."""
    finished = [own for own in trials if steps in own.scores]
    rows = [[-own.scores[steps], *(own.costs[name] for name in costs)] for own in finished]
    return list(compress(finished, non_dominated(np.array(rows))))


def _rivals(ahead: Sequence[Trial], steps: int, limits: Limits) -> list[Trial]:
    """The latest, and the best of the earlier ones, so that a large run decides as quickly."""
    return [*finished_front(ahead[:-_MOST_FORECAST], steps, limits), *ahead[-_MOST_FORECAST:]]


def promise(
    candidates: Sequence[Trial],
    waiting: Sequence[Trial],
    ahead: Sequence[Trial],
    limits: Limits,
) -> np.ndarray:
    """The hypervolume that each waiting candidate is expected to add to those ahead of it.

    That favours the non-dominated, and among them those that fill a gap. Accuracy counts only
    from a share of the best, since nobody ships a far weaker model for its speed. The unit is that
    best accuracy at every cost.
    """
    everyone, split = [*waiting, *ahead], len(waiting)
    means, deviations = forecast(candidates, everyone)
    costs = np.log([[own.costs[name] for name in limits] for own in everyone])
    dearest = [
        math.log(limit) if limit else column.max() + math.log(2)
        for limit, column in zip(limits.values(), costs.T, strict=True)
    ]
    shares = np.arange(1, _POINTS + 1)[:, None] * _SPACING[: len(dearest)] % 1
    shares[:, 1:] **= _GENEROSITY
    budgets = costs.min(axis=0) + shares * (dearest - costs.min(axis=0))
    fits = (costs[:, None] <= budgets).all(axis=2)
    best = (fits[split:] * means[split:, None]).max(axis=0, initial=0)
    best = best.clip(min=WORTH_SHIPPING * best.max())
    gains = _expected_excess(means[:split, None] - best, deviations[:split, None])
    return (gains * fits[:split]).mean(axis=1) / (best.max() or 1)


def _expected_excess(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The mean of max(0, x), for a logistic x: close to a normal's, and in closed form."""
    scale = deviation * math.sqrt(3) / math.pi
    return scale * np.logaddexp(0, mean / scale)
