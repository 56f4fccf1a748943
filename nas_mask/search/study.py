"""Optuna proposes candidates and hears how they did. The trial folders remain the record."""

import random
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from nas_mask.base.errors import UserError
from nas_mask.jobs.records import Job
from nas_mask.search.experiment import MAXIMISED
from nas_mask.search.run import Record, Run
from nas_mask.search.space import Choices, Design, Space
from nas_mask.search.storage import mend_journal, open_storage, storage_errors

_STARTUP_TRIALS = 10
_RANDOM_TRIES = 2000
_CHANGES = (2, 5)  # the fewest and most axes drawn again when a parent is varied

JobMaker = Callable[[Design, Choices], Job]


class Study:
    """Use it under the run's lock. One that is not `stored` lives in this process alone."""

    def __init__(self, run: Run, space: Space, url: str | None, stored: bool = True) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        self._run, self._space, self._url = run, space, url
        self._has_journal = stored and not url
        objectives = run.experiment.objectives
        with storage_errors(url, run.folder):
            self._study = optuna.create_study(
                storage=open_storage(url, run.folder) if stored else None,
                study_name=run.settings.study,
                directions=["maximize" if name in MAXIMISED else "minimize" for name in objectives],
                sampler=self._sampler(0),
                load_if_exists=True,
            )
            if self._study.metric_names is None:
                self._study.set_metric_names(list(objectives))

    def _sampler(self, seed: int) -> BaseSampler:
        if self._run.experiment.strategy == "random":
            return RandomSampler(seed)
        return TPESampler(
            seed=seed, multivariate=True, group=True, n_startup_trials=_STARTUP_TRIALS
        )

    def sync(self, records: Sequence[Record], calibration_ms: float) -> None:
        """Tells Optuna every result that it lacks, whichever worker died before telling it."""
        with storage_errors(self._url, self._run.folder):
            if self._has_journal:
                mend_journal(self._run.folder)
            untold = {record.number: record for record in records}
            for trial in self._study.get_trials(deepcopy=False):
                record = untold.get(trial.user_attrs.get("trial", -1))
                dropped = trial.state == TrialState.FAIL and "cause" not in trial.user_attrs
                if record and trial.params == record.job.choices and not dropped:
                    del untold[record.number]
                    if trial.state == TrialState.RUNNING and record.result:
                        self._tell(
                            optuna.Trial(self._study, trial._trial_id), record, calibration_ms
                        )
                elif trial.state == TrialState.RUNNING:  # asked for, but never trained
                    self._study.tell(trial.number, state=TrialState.FAIL)
            for record in untold.values():  # the storage is new, or lost its tail
                if record.result:
                    self._tell(
                        self._adopt(record.job.choices, record.number), record, calibration_ms
                    )

    def propose(
        self, number: int, seen: set[str], make_job: JobMaker, parents: Sequence[Choices] = ()
    ) -> Job | None:
        """A candidate that is valid and new, or None if the space has no more.

        Starting points come first. Then it varies one of `parents`, or else asks the sampler.
        """

        def new_job(choices: Choices) -> Job | None:
            try:
                job = make_job(self._space.design(choices), choices)
            except UserError:
                return None
            return None if job.key in seen else job

        # The seed follows the trial's number, so that no two workers or restarts repeat each other.
        generator = random.Random(f"{self._run.experiment.seed}/{number}")

        def near(choices: Choices, changes: int) -> Job | None:
            tries = range(_RANDOM_TRIES)
            nearby = (self._vary(choices, generator, changes + n // 10) for n in tries)
            return next(filter(None, map(new_job, nearby)), None)

        with storage_errors(self._url, self._run.folder):
            starts = self._space.starting_points() if number < len(self._space.start) else []
            job = next(filter(None, map(new_job, starts)), None)
            if job is None and parents:
                return near(generator.choice(parents), generator.randint(*_CHANGES))
            if job is None:
                self._study.sampler = self._sampler(generator.getrandbits(32))
                trial = self._study.ask()
                choices = self._space.walk(partial(_suggest, trial))
                if job := new_job(choices):
                    trial.set_user_attr("trial", number)
                    return job
                self._study.tell(trial, state=TrialState.FAIL)
                # A repeat marks a promising spot, so try its neighbours before the whole space.
                job = near(choices, 1)
            if job:
                self._adopt(job.choices, number)
            return job

    def _vary(self, choices: Choices, generator: random.Random, changes: int) -> Choices:
        kept = generator.sample(sorted(choices), max(0, len(choices) - changes))
        return self._space.draw(generator, {axis: choices[axis] for axis in kept})

    def _adopt(self, choices: Choices, number: int) -> optuna.Trial:
        """Enters a candidate that the sampler did not propose."""
        self._study.sampler = optuna.samplers.PartialFixedSampler(choices, RandomSampler())
        axes = {axis: CategoricalDistribution(list(self._space.axes[axis])) for axis in choices}
        trial = self._study.ask(dict(axes))
        trial.set_user_attr("trial", number)
        return trial

    def _tell(self, trial: optuna.Trial, record: Record, calibration_ms: float) -> None:
        result, job = record.result, record.job
        assert result is not None
        if result.state == "failed":
            trial.set_user_attr("cause", result.cause)
            self._study.tell(trial, state=TrialState.FAIL)
            return
        latency = result.timing.at_calibration(calibration_ms) if result.timing else 0
        limits = {
            "params": (result.params or 0, job.max_params),
            "latency": (latency, job.max_latency),
        }
        for name, (value, limit) in limits.items():
            if limit and name not in trial.constraints:
                trial.set_constraint(name, value / limit - 1)
        if result.accuracy is None:
            self._study.tell(trial, state=TrialState.PRUNED)
            return
        values = {"latency": latency, "params": result.params, "macs": result.macs}
        values |= {"map": result.accuracy.map, "map50": result.accuracy.map50}
        self._study.tell(
            trial, [float(values[name] or 0) for name in self._run.experiment.objectives]
        )


def _suggest(trial: optuna.Trial, axis: str, labels: Sequence[str]) -> str:
    return trial.suggest_categorical(axis, labels)
