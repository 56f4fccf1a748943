"""A trial's outcome in Optuna's terms."""

import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from nas_mask.search.experiment import MAXIMISED
from nas_mask.search.trial import Record, Trial


def make_study(
    storage: BaseStorage, name: str, objectives: Sequence[str], sampler: BaseSampler | None = None
) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    study = optuna.create_study(
        storage=storage,
        study_name=name,
        directions=["maximize" if own in MAXIMISED else "minimize" for own in objectives],
        sampler=sampler or optuna.samplers.RandomSampler(),
        load_if_exists=True,
    )
    if study.metric_names is None:
        study.set_metric_names(list(objectives))
    return study


def outcome(trial: Trial, record: Record, objectives: Sequence[str]) -> dict[str, Any]:
    """Arguments of `optuna.create_trial`, for a trial that is judged by its finished `record`."""
    result, limits = record.result, record.job.limits
    assert result is not None
    if result.state == "failed":
        return {"state": TrialState.FAIL, "user_attrs": {"cause": result.cause}}
    bounds = {"params": limits.max_params, "latency": limits.max_latency}
    constraints = {
        name: trial.costs.get(name, 0) / most - 1 for name, most in bounds.items() if most
    }
    if result.accuracy is None:
        return {"state": TrialState.PRUNED, "constraints": constraints}
    figures = trial.costs | {"map": result.accuracy.map, "map50": result.accuracy.map50}
    values = [float(figures.get(name, 0)) for name in objectives]
    return {"state": TrialState.COMPLETE, "values": values, "constraints": constraints}


def conclude(
    study: optuna.Study, storage: BaseStorage, running: FrozenTrial, **ending: Any
) -> None:
    """Tells the study how a running trial ended. `ending` is an `outcome`."""
    ended = optuna.create_trial(**ending)
    for key, value in ended.system_attrs.items():  # the constraints
        storage.set_trial_system_attr(running._trial_id, key, value)
    for key, value in ended.user_attrs.items():
        storage.set_trial_user_attr(running._trial_id, key, value)
    study.tell(running.number, ended.values, ended.state)
