"""The run's Optuna study, for optuna-dashboard and `optuna.load_study`.

The trials' folders are the record, and this is brought in line with them, so a worker may die at
any point. Every trial is entered, in order, so that it has the same number here.
"""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from nas_mask.search.outcomes import conclude, make_study, outcome
from nas_mask.search.run import Run
from nas_mask.search.space import Space
from nas_mask.search.storage import mend_journal, open_storage, storage_errors
from nas_mask.search.trial import Trial

_NUMBERED = "numbered_as_the_run"


class StoredStudy:
    """Use it under the run's lock."""

    def __init__(self, run: Run, space: Space, url: str | None) -> None:
        self._run, self._url = run, url
        self._axes = {axis: _as_parameter(space, axis) for axis in space.axes}
        self._synced: dict[int, Trial] = {}
        run.reload()
        with storage_errors(url, run.folder):
            self._storage = open_storage(url, run.folder)
            self._study = make_study(self._storage, run.settings.study, run.experiment.objectives)
            if _NUMBERED not in self._study.user_attrs:
                if self._study.get_trials(deepcopy=False):
                    # Versions up to 0.3 numbered otherwise. Their study stays, with any notes.
                    run.update(study=f"{run.settings.study}-2")
                    objectives = run.experiment.objectives
                    self._study = make_study(self._storage, run.settings.study, objectives)
                self._study.set_user_attr(_NUMBERED, True)

    def sync(self) -> None:
        with storage_errors(self._url, self._run.folder):
            if not self._url:
                mend_journal(self._run.folder)
            entered = self._study.get_trials(deepcopy=False)
            count = len(entered)
            for trial in self._run.trials(superseded=True):
                if self._synced.get(trial.number) is trial:
                    continue
                for _ in range(count, trial.number):  # a folder that the user has removed
                    self._study.add_trial(optuna.create_trial(state=TrialState.FAIL))
                if trial.number >= count:
                    self._study.add_trial(self._new(trial))
                    count = trial.number + 1
                elif not (stored := entered[trial.number]).state.is_finished():
                    standing = self._standing(trial)
                    if stored.state == TrialState.WAITING != standing["state"]:
                        self._storage.set_trial_state_values(stored._trial_id, TrialState.RUNNING)
                    if standing["state"].is_finished():
                        conclude(self._study, self._storage, stored, **standing)
                self._synced[trial.number] = trial

    def _new(self, trial: Trial) -> optuna.trial.FrozenTrial:
        standing = self._standing(trial)
        return optuna.create_trial(
            params={axis: self._axes[axis][1][label] for axis, label in trial.choices.items()},
            distributions={axis: self._axes[axis][0] for axis in trial.choices},
            user_attrs={"trial": trial.number, **standing.pop("user_attrs", {})},
            **standing,
        )

    def _standing(self, trial: Trial) -> dict[str, Any]:
        """Optuna cannot reopen a trial, so one that may yet be promoted or retried is waiting."""
        latest = trial.latest
        if latest.result and not (trial.is_waiting or latest.result.is_transient):
            return outcome(trial, latest, self._run.experiment.objectives)
        if not self._run.is_current(latest):
            return {"state": TrialState.PRUNED}
        runs = latest.job.is_final and not latest.result
        return {"state": TrialState.RUNNING if runs else TrialState.WAITING}


def _as_parameter(space: Space, axis: str) -> tuple[BaseDistribution, dict[str, Any]]:
    """An axis's distribution, and each label's value in it: its number, where all have one."""
    options = space.axes[axis]
    numbers = {label: own.get(axis) if len(own) == 1 else None for label, own in options.items()}
    values: list[Any] = list(numbers.values())
    if all(type(value) is int for value in values):
        return IntDistribution(min(values), max(values)), numbers
    if all(type(value) in (int, float) for value in values):
        return FloatDistribution(min(values), max(values), log=min(values) > 0), numbers
    return CategoricalDistribution(list(options)), {label: label for label in options}
