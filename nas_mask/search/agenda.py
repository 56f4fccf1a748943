"""What a worker does for a search: keep it supplied with candidates until the budget is met."""

from collections import Counter

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.jobs.records import Job, Result
from nas_mask.search.front import complete_trials, costs, make_entry
from nas_mask.search.pareto import best_layers
from nas_mask.search.run import TRIALS, Run, Timings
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
        self._keys: dict[int, str] = {}
        self._streak: Counter[str] = Counter()
        self._exhausted = False
        for record in run.records():
            run.board.reopen(record.name)

    def extend(self) -> bool:
        records = self._run.records()
        counted = sum(record.state in ("complete", "open") for record in records)
        wanted = self._run.budget.trials
        if self._exhausted or (wanted is not None and counted >= wanted):
            return False
        self._study.sync(records, self._timings.calibration_ms)
        self._keys |= {r.number: r.job.key for r in records if r.number not in self._keys}
        number = records[-1].number + 1 if records else 0
        job = self._study.propose(number, set(self._keys.values()), self._job)
        if job is None:
            log.warning("Every model in the space has been tried.")
            self._exhausted = True
            return False
        self._run.board.post(f"{TRIALS}/{number:04}", job)
        return True

    def _job(self, design: Design, choices: Choices) -> Job:
        experiment = self._run.experiment
        return Job(
            architecture=design.architecture.to_json(),
            recipe=design.recipe.to_json(),
            seed=experiment.seed,
            steps=experiment.trial_steps,
            ranks=experiment.gpus_per_trial,
            train_on="fit",
            score_on="selection",
            target=experiment.target,
            max_latency=experiment.max_latency,
            max_params=experiment.max_params or self._space.max_params,
            calibration_ms=self._timings.calibration_ms,
            choices=choices,
        )

    def settle(self, job: str, result: Result) -> None:
        if result.state == "failed":
            log.warning("%s failed: %s", job, result.cause)
        if not job.startswith(TRIALS):
            return
        (self._run.folder / job / STATE_FILE).unlink(missing_ok=True)  # no trial is tried again
        self._streak[result.state] += 1
        if result.state == "complete":
            self._streak.clear()
            if int(job.rpartition("/")[2]) % 10 == 0:
                self.remove_useless_checkpoints()
        patience = _FAILURES_LATER if complete_trials(self._run) else _FAILURES_AT_START
        if self._streak["failed"] >= patience:
            raise UserError(
                f"the search stopped: {patience} trials in a row failed. The last: {result.cause}"
            )
        if self._streak["rejected"] >= _REJECTIONS:
            raise UserError(
                f"the search stopped: {_REJECTIONS} candidates in a row were over the limits. The "
                f"last: {result.cause}. Raise the limit, or search a space of smaller models"
            )

    def is_done(self) -> bool:
        board, wanted = self._run.board, self._run.budget.trials
        for record in self._run.records():
            if record.state == "open":  # in case its worker died while posting it
                board.reopen(record.name)
        if board.offered(self.prefixes, self._run.experiment.gpus_per_trial):
            return False
        return self._exhausted or (wanted is not None and len(complete_trials(self._run)) >= wanted)

    def finish(self) -> None:
        self._study.sync(self._run.records(), self._timings.calibration_ms)
        self.remove_useless_checkpoints()

    def remove_useless_checkpoints(self) -> None:
        """Keeps the front and the fronts behind it, which another target may prefer."""
        run, records = self._run, complete_trials(self._run)
        if len(records) <= KEPT_CHECKPOINTS:
            return
        wanted = {number for timings in run.all_timings() for number in timings.latency_ms}
        found = [make_entry(record, record, self._timings) for record in records]
        for place in np.flatnonzero(
            ~best_layers(costs(found, run.experiment.objectives), KEPT_CHECKPOINTS)
        ):
            if records[place].number not in wanted:
                (run.folder / records[place].checkpoint).unlink(missing_ok=True)
