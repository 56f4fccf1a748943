"""What a worker does for a search: keep it supplied with candidates until the budget is met."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.jobs.records import Job, Result
from nas_mask.search.front import complete_trials, costs, make_entry
from nas_mask.search.pareto import best_layers
from nas_mask.search.run import EVERY_JOB, SEARCH_JOBS, TRIALS, Record, Run, Timings
from nas_mask.search.space import Choices, Design, Space
from nas_mask.search.study import Study
from nas_mask.training.task import STATE_FILE

KEPT_CHECKPOINTS = 100
_FAILURES_AT_START, _FAILURES_LATER, _REJECTIONS = 5, 15, 100


class SearchAgenda:
    def __init__(
        self, run: Run, space: Space, url: str | None, timings: Timings, prefixes: tuple[str, ...]
    ) -> None:
        self.prefixes = prefixes
        self._run, self._space, self._timings = run, space, timings
        self._study = Study(run, space, url)
        self._max_params = run.experiment.max_params or space.max_params
        self._keys: dict[int, str] = {}
        # Per rung, since candidates that pass a low one may all fail at the next.
        self._streaks: dict[int | None, Counter[str]] = defaultdict(Counter)
        self._exhausted = False
        self._reopen_jobs()

    def extend(self) -> bool:
        records = self._run.records()
        if self._exhausted or self._has_enough(records):
            return False
        self._study.sync(records, self._timings.calibration_ms)
        number = self._review(records)
        if job := self._new_job(self._study, number):
            self._run.board.post(f"{TRIALS}/{number:04}", job)
        return job is not None

    def _has_enough(self, records: Sequence[Record]) -> bool:
        wanted = self._run.budget.trials
        counted = sum(record.state in ("complete", "open") for record in records)
        return wanted is not None and counted >= wanted

    def _has_more(self) -> bool:
        """Whether any model is left to train."""
        return not self._exhausted

    def _review(self, tried: Sequence[Record]) -> int:
        """Takes note of what all workers have proposed. Returns the next candidate's number."""
        self._keys |= {r.number: r.job.key for r in tried if r.number not in self._keys}
        return tried[-1].number + 1 if tried else 0

    def _new_job(self, study: Study, number: int, parents: Sequence[Choices] = ()) -> Job | None:
        job = study.propose(number, set(self._keys.values()), self._job, parents)
        if job is None:
            log.warning("Every model in the space has been proposed.")
            self._exhausted = True
        else:
            self._keys[number] = job.key
        return job

    def _reopen_jobs(self) -> None:
        """In case a worker died while posting one."""
        for kind in SEARCH_JOBS:
            for record in self._run.records(kind):
                if record.state == "open":
                    self._run.board.reopen(record.name)

    def _job(self, design: Design, choices: Choices) -> Job:
        experiment = self._run.experiment
        return Job(
            architecture=design.architecture.to_json(),
            recipe=design.recipe.to_json(),
            seed=experiment.seed,
            steps=experiment.trial_steps,
            ranks=experiment.gpus_per_trial,
            dataset=self._run.searched_file,
            train_on="fit",
            score_on="selection",
            target=experiment.target,
            max_latency=experiment.max_latency,
            max_params=self._max_params,
            calibration_ms=self._timings.calibration_ms,
            choices=choices,
        )

    def settle(self, job: str, result: Result) -> None:
        if result.state == "failed":
            log.warning("%s failed: %s", job, result.cause)
        if job.startswith(SEARCH_JOBS):
            self._settle_own(job, Job.load(self._run.folder / job), result)

    def _settle_own(self, name: str, job: Job, result: Result) -> None:
        if job.stop_at is None or result.state != "complete":  # no trial is tried again
            (self._run.folder / name / STATE_FILE).unlink(missing_ok=True)
        streak = self._streaks[job.stop_at]
        streak[result.state] += 1
        if result.state == "complete":
            streak.clear()
            if name.startswith(TRIALS) and len(complete_trials(self._run)) % 10 == 0:
                self.remove_useless_checkpoints()
        elif streak["failed"] >= (
            _FAILURES_LATER if complete_trials(self._run) else _FAILURES_AT_START
        ):
            raise UserError(
                f"the search stopped: {streak['failed']} trials in a row failed. "
                f"The last: {result.cause}"
            )
        elif streak["rejected"] >= _REJECTIONS:
            raise UserError(
                f"the search stopped: {_REJECTIONS} candidates in a row were over the limits. The "
                f"last: {result.cause}. Raise the limit, or search a space of smaller models"
            )

    def is_done(self) -> bool:
        self._reopen_jobs()
        if self._run.board.offered(self.prefixes, self._run.experiment.gpus_per_trial):
            return False
        if self.prefixes == EVERY_JOB and self._run.board.expects_more():
            return False
        return self._has_enough(complete_trials(self._run)) or not self._has_more()

    def finish(self) -> None:
        self._study.sync(self._run.records(), self._timings.calibration_ms)
        self.remove_useless_checkpoints()

    def remove_useless_checkpoints(self) -> None:
        """Keeps the front and the fronts behind it, which another target may prefer."""
        run, records = self._run, complete_trials(self._run)
        if len(records) <= KEPT_CHECKPOINTS:
            return
        wanted = {number for timings in run.all_timings() for number in timings.latency_ms}
        found = [make_entry(run, record, record, self._timings) for record in records]
        for place in np.flatnonzero(
            ~best_layers(costs(found, run.experiment.objectives), KEPT_CHECKPOINTS)
        ):
            if records[place].number not in wanted:
                (run.folder / records[place].checkpoint).unlink(missing_ok=True)
