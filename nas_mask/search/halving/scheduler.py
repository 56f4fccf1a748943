"""Turns halving's decisions into jobs."""

from collections.abc import Sequence

import numpy as np

from nas_mask.search.halving.affordability import affordable_macs
from nas_mask.search.halving.promotion import (
    WORTH_SHIPPING,
    next_to_promote,
    rung_steps,
    screened_one_in,
)
from nas_mask.search.pareto import non_dominated
from nas_mask.search.run import RUNGS, TRIALS
from nas_mask.search.scheduler import SearchScheduler
from nas_mask.search.space import Choices
from nas_mask.search.trial import Trial


class HalvingScheduler(SearchScheduler):
    def extend(self) -> bool:
        trials = self._run.trials()
        # A starting point is promoted whatever it scores.
        starts = {trial.number for trial in trials if trial.choices in self._starts}
        certain = [own for own in trials if own.number in starts or own.latest.job.kind == "full"]
        for trial in certain:
            if trial.is_waiting:
                return self._promote(trial)
        if self._has_enough(certain):
            return False
        if self._retry(trials) or self._repeat():
            return True
        measured = [trial for trial in trials if trial.reached is not None]
        rungs, limits = self._rungs(), self._cost_limits()
        most = affordable_macs(measured, rungs[-1], self._run.budget.seconds)
        # A dearer one waits for a larger budget.
        within = [own for own in measured if own.sent_to or own.costs.get("macs", 0) <= most]
        chosen = next_to_promote(within, rungs, limits, starts)
        # Enough to earn a promotion at once, since looking over a large run takes time.
        count = 1 if len(trials) < len(self._starts) else screened_one_in(rungs[-1])
        if chosen is None and self._post_new(
            trials, count, lambda number: f"{RUNGS}/{number:04}-0", "measure", self._front(measured)
        ):
            return True
        chosen = chosen or next_to_promote(measured, rungs, limits, starts, last_ones=True)
        return chosen is not None and self._promote(chosen)

    def _rungs(self) -> tuple[int, ...]:
        assert self._run.experiment.trial_steps is not None
        return rung_steps(self._run.experiment.trial_steps)

    def _cost_limits(self) -> dict[str, float | None]:
        """For each cost that is an objective."""
        every = {
            "latency": self._limits.max_latency,
            "params": self._limits.max_params,
            "macs": None,
        }
        return {cost: every[cost] for cost in every if cost in self._run.experiment.objectives}

    def _front(self, trials: Sequence[Trial]) -> list[Choices]:
        """The part of it that is worth shipping."""
        full, costs = self._rungs()[-1], self._cost_limits()
        finished = [own for own in trials if full in own.scores]
        least = WORTH_SHIPPING * max((own.scores[full] for own in finished), default=0)
        finished = [own for own in finished if own.scores[full] >= least]
        rows = [[-own.scores[full], *(own.costs[name] for name in costs)] for own in finished]
        kept = non_dominated(np.array(rows))
        return [own.choices for own, on_front in zip(finished, kept, strict=True) if on_front]

    def _promote(self, trial: Trial) -> bool:
        lower = self._rungs()[:-1]
        name, job = f"{trial.number:04}", trial.latest.job.replace(continues=trial.latest.name)
        if rung := next((steps for steps in lower if steps > trial.sent_to), None):
            job = job.replace(kind="rung", rung_steps=rung, target=None)
            self._run.board.post(f"{RUNGS}/{name}-{rung}", job)
        else:
            job = job.replace(kind="full", rung_steps=None, target=self._run.experiment.target)
            self._run.board.post(f"{TRIALS}/{name}", job)
            self._study.sync()
        return True
