"""Keeps a search's workers supplied with jobs until its budget is met."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

from optuna.samplers import BaseSampler

from nas_mask.base.progress import log
from nas_mask.jobs.job import Job, Limits, Result
from nas_mask.search.breaker import CircuitBreaker
from nas_mask.search.front import complete_trials
from nas_mask.search.length import earlier_winners
from nas_mask.search.planner import PlannerRole
from nas_mask.search.proposer import Proposer
from nas_mask.search.retention import Retention
from nas_mask.search.run import EVERY_JOB, REPEATS, SEARCH_JOBS, TRIALS, Donor, Run, Timings
from nas_mask.search.space import Choices, Space
from nas_mask.search.study import StoredStudy
from nas_mask.search.trial import Trial
from nas_mask.training.spec import TrainSpec

# When so many trials are complete, the first is trained again with another seed.
REPEATS_AT = (5, 20, 32, 48)


class SearchScheduler:
    """Trains every candidate in full. Use it under the run's lock, but for `catch_up`."""

    def __init__(
        self,
        run: Run,
        space: Space,
        url: str | None,
        timings: Timings,
        prefixes: tuple[str, ...],
        sampler: BaseSampler | None = None,
    ) -> None:
        self.prefixes = prefixes
        self._run, self._space, self._began = run, space, time.time()
        self._limits = Limits(
            max_latency=run.experiment.max_latency,
            max_params=run.experiment.max_params or space.max_params,
            calibration_ms=timings.calibration_ms,
        )
        self._starts = [*space.starting_points(), *earlier_winners(run)]
        self._study, self._breaker = StoredStudy(run, space, url), CircuitBreaker()
        self._proposer = Proposer(run, space, self._spec, self._starts, sampler)
        # No other worker could propose in place of the user's own sampler.
        self._role = PlannerRole(run.board, takes_part=sampler is None)
        self._retention, self._exhausted = Retention(run), False
        self._reopen_jobs()

    @property
    def supplies_others(self) -> bool:
        return self._role.is_mine

    def catch_up(self) -> None:
        if not self._role.is_elsewhere():
            self._proposer.observe(self._run.trials())

    def extend(self) -> bool:
        return not self._role.is_elsewhere() and self._plan()

    def supply(self) -> None:
        if self._role.is_elsewhere():
            return
        board, ranks = self._run.board, self._run.experiment.gpus_per_trial
        spare = self._role.spare_jobs()
        for _ in range(spare):
            if len(list(board.unclaimed(SEARCH_JOBS, ranks))) >= spare or not self._plan():
                break
        if spare and board.offered(SEARCH_JOBS, ranks):
            self._role.take()
            self._tidy()
        else:  # at the end, each worker must see for itself that the search is done
            self._role.leave()

    def settle(self, job: str, result: Result) -> None:
        if result.state == "failed":
            log.warning("%s failed: %s", job, result.cause)
        if not job.startswith(SEARCH_JOBS):
            return
        settled = Job.load(self._run.folder / job)
        self._retention.settle(job, settled, result)
        if settled.kind != "measure" and not self._role.is_elsewhere():
            self._tidy()
        self._breaker.hear(self._run, settled, result)

    def is_done(self) -> bool:
        if self._role.is_elsewhere():
            return False
        self._reopen_jobs()
        if self._run.board.offered(self.prefixes, self._run.experiment.gpus_per_trial):
            return False
        if self.prefixes == EVERY_JOB and self._run.board.expects_more():
            return False
        trials = self._run.trials()
        full = [own for own in trials if own.latest.job.is_final and own.reached == own.sent_to]
        return self._has_enough(full) or (self._exhausted and not any(t.is_waiting for t in trials))

    def finish(self) -> None:
        self._role.leave()
        self._tidy(last=True)

    def _plan(self) -> bool:
        """Posts the next job or jobs. Returns whether there were any."""
        trials = self._run.trials()
        if self._has_enough(trials):
            return False
        if self._retry(trials) or self._repeat():
            return True
        posted = self._post_new(trials, 1, lambda number: f"{TRIALS}/{number:04}")
        self._study.sync()
        return posted

    def _tidy(self, last: bool = False) -> None:
        self._study.sync()
        self._retention.sweep(last)

    def _has_enough(self, bound_for_full: Sequence[Trial]) -> bool:
        wanted = self._run.budget.trials
        counted = sum(trial.latest.state in ("complete", "open") for trial in bound_for_full)
        return wanted is not None and counted >= wanted

    def _post_new(
        self,
        trials: Sequence[Trial],
        count: int,
        name_of: Callable[[int], str],
        kind: Literal["measure", "full"] = "full",
        parents: Sequence[Choices] = (),
    ) -> bool:
        """Posts up to `count` new trials. Returns whether the space had any."""
        if self._exhausted:
            return False
        self._proposer.observe(trials)
        first = self._next_number(trials)
        for number in range(first, first + count):
            if (choices := self._proposer.propose(number, parents)) is None:
                log.warning("Every model in the space has been proposed.")
                self._exhausted = True
                return number > first
            self._run.board.post(name_of(number), self._job(choices, kind=kind))
        return True

    def _next_number(self, trials: Sequence[Trial]) -> int:
        every = trials or self._run.trials(superseded=True)
        return every[-1].number + 1 if every else 0

    def _job(self, choices: Choices, **fields: Any) -> Job:
        experiment = self._run.experiment
        return Job(
            spec=self._spec(choices),
            init=donor.file if (donor := self._donor(choices)) else None,
            score_on="selection",
            target=experiment.target,
            limits=self._limits,
            choices=choices,
            data_settings=experiment.data.settings,
            **fields,
        )

    def _spec(self, choices: Choices) -> TrainSpec:
        experiment = self._run.experiment
        return TrainSpec.of(
            *self._space.trial_design(choices),
            seed=experiment.seed,
            steps=experiment.trial_steps,
            ranks=experiment.gpus_per_trial,
            dataset=self._run.searched_file,
            train_on="fit",
            init=donor.digest if (donor := self._donor(choices)) else None,
        )

    def _donor(self, choices: Choices) -> Donor | None:
        """The inherited model that is most like a candidate, which takes the weights that fit."""
        donors = self._run.settings.donors
        return max(donors, key=lambda own: len(own.choices.items() & choices.items()), default=None)

    def _retry(self, trials: Sequence[Trial]) -> bool:
        """What the surroundings may have caused under an earlier command gets another chance."""
        for trial in trials:
            result = trial.latest.result
            if result and result.is_transient and result.finished < self._began:
                self._run.board.retry(trial.latest.name)
                return True
        return False

    def _repeat(self) -> bool:
        """Measures seed noise."""
        current = filter(self._run.is_current, complete_trials(self._run))
        complete = [record for record in current if record.job.kind == "full"]
        repeats = list(filter(self._run.is_current, self._run.records(REPEATS)))
        if len(repeats) >= sum(len(complete) >= count for count in REPEATS_AT):
            return False
        number = repeats[0].number if repeats else complete[0].number
        job = next(record.job for record in complete if record.number == number)
        spec = job.spec.replace(seed=(job.spec.seed + 1 + len(repeats)) % 2**32)
        again = job.replace(spec=spec, target=None, continues=None)
        self._run.board.post(f"{REPEATS}/{number:04}-{spec.seed}", again)
        return True

    def _reopen_jobs(self) -> None:
        """In case a worker died while posting one."""
        for parent in SEARCH_JOBS:
            for record in self._run.records(parent):
                if record.state == "open" and self._run.is_current(record):
                    self._run.board.reopen(record.name)
