"""Turns halving's decisions into jobs."""

from collections.abc import Sequence

from nas_mask.search.halving.affordability import affordable
from nas_mask.search.halving.promotion import (
    WORTH_SHIPPING,
    finished_front,
    next_to_promote,
    rung_steps,
    screened_one_in,
)
from nas_mask.search.halving.sizes import nearby_sizes, within_latency
from nas_mask.search.run import RUNGS, TRIALS
from nas_mask.search.scheduler import SearchScheduler
from nas_mask.search.trial import Trial


class HalvingScheduler(SearchScheduler):
    def _plan(self) -> bool:
        trials = self._run.trials()
        # A starting point is promoted whatever it scores.
        starts = self._starting_trials(trials)
        certain = [own for own in trials if own.number in starts or own.latest.job.is_final]
        for trial in certain:
            if trial.is_waiting:
                return self._promote(trial)
        if self._has_enough(certain):
            return False
        if self._retry(trials) or self._repeat():
            return True
        measured = [trial for trial in trials if trial.reached is not None]
        rungs, limits, front = self._rungs(), self._cost_limits(), self._front(measured)
        starting = sum(own.weights_of is None for own in trials) < len(self._starts)
        # The time may end before every inherited model has had its turn.
        may_resize = not starting or bool(self._run.settings.donors)
        # Under a count of trials, time is not what is short, and each should be a training.
        if may_resize and self._run.budget.trials is None and self._resize(front, trials):
            return True
        # A dearer one waits for a larger budget.
        within = affordable(measured, rungs[-1], self._run.budget.seconds)
        exempt = starts | {own.number for own in trials if own.weights_of is not None}
        chosen = next_to_promote(within, rungs, limits, exempt)
        # Enough to earn a promotion at once, since looking over a large run takes time.
        count = 1 if starting else screened_one_in(rungs[-1])
        parents = [own.choices for own in front]
        if chosen is None and self._post_new(
            trials, count, lambda number: f"{RUNGS}/{number:04}-0", "measure", parents
        ):
            return True
        chosen = chosen or next_to_promote(measured, rungs, limits, exempt, last_ones=True)
        return chosen is not None and self._promote(chosen)

    def _starting_trials(self, trials: Sequence[Trial]) -> set[int]:
        """Their numbers. One that is over the latency limit starts again at a size that fits."""
        numbers, limit = set(), self._limits.max_latency
        for trial in trials:
            if trial.choices in self._starts:
                numbers.add(trial.number)
                rejected = trial.latest.state == "rejected"
                smaller = within_latency(self._space, trial, limit) if limit and rejected else None
                if smaller and smaller not in self._starts:
                    self._starts.append(smaller)
                    self._proposer.start_with(smaller)
        return numbers

    def _resize(self, front: Sequence[Trial], trials: Sequence[Trial]) -> bool:
        """Posts a model of the front at another size, as a new trial or as one that was timed."""
        self._proposer.observe(trials)
        known = {frozenset(own.choices.items()): own for own in trials}
        for trained, choices in nearby_sizes(self._space, front, trials):
            if choices in self._starts:
                continue
            if same := known.get(frozenset(choices.items())):
                number = same.number if same.is_waiting and not same.scores else None
            else:
                number = self._next_number(trials) if self._proposer.claim(choices) else None
            if number is not None:
                job = self._job(choices, kind="resized", weights_of=trained.latest.name)
                self._run.board.post(f"{TRIALS}/{number:04}", job)
                self._study.sync()
                return True
        return False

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

    def _front(self, trials: Sequence[Trial]) -> list[Trial]:
        """The part of it that is worth shipping."""
        full = self._rungs()[-1]
        front = finished_front(trials, full, self._cost_limits())
        least = WORTH_SHIPPING * max((own.scores[full] for own in front), default=0)
        return [own for own in front if own.scores[full] >= least]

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
