"""A run's finished models, their Pareto front, and picking from it."""

import os
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from pydantic import Field

from nas_mask.base.errors import UserError
from nas_mask.base.values import Value
from nas_mask.data.shape import Size
from nas_mask.search.experiment import MAXIMISED, OBJECTIVES
from nas_mask.search.pareto import non_dominated
from nas_mask.search.run import FINALISTS, Run, Timings
from nas_mask.search.trial import Record


class Entry(Value):
    """A trained model. Its accuracy is on `split`, after `steps` steps."""

    trial: int
    map50: float
    map: float
    split: str
    steps: int
    latency_ms: float
    fps: float
    params: int
    macs: int
    size: Size
    checkpoint: str  # an absolute path
    target: str
    device: str
    retimed: bool  # in a quiet pass, rather than beside other trials
    choices: dict[str, str]
    # The trial that trained these weights, at another size.
    weights_of: int | None = Field(None, exclude=True)

    @property
    def owner(self) -> int:
        """The trial that trained its weights."""
        return self.trial if self.weights_of is None else self.weights_of


def as_table(found: Sequence[Entry]) -> tuple[list[str], list[list[Any]]]:
    """A header and rows."""
    columns = [name for name in Entry.model_fields if name not in ("choices", "weights_of")]
    return columns, [[getattr(entry, name) for name in columns] for entry in found]


def make_entry(run: Run, record: Record, trial: Record, timings: Timings) -> Entry:
    """`record` has the weights; `trial` is the search's trial of the same architecture."""
    result, measured = record.result, trial.result
    assert result and result.accuracy and measured and measured.timing
    assert result.params is not None and result.macs is not None
    retimed = trial.number in timings.latency_ms
    estimate = measured.timing.at_calibration(timings.calibration_ms)
    latency = timings.latency_ms.get(trial.number, estimate)
    return Entry.model_construct(
        trial=trial.number,
        map50=result.accuracy.map50,
        map=result.accuracy.map,
        split=record.job.score_on,
        steps=result.steps,
        latency_ms=latency,
        fps=1000 / latency,
        params=result.params,
        macs=result.macs,
        size=record.job.spec.architecture["size"],
        checkpoint=os.path.join(run.board.root, record.checkpoint),
        target=timings.target,
        device=timings.device if retimed else measured.timing.device,
        retimed=retimed,
        choices=trial.job.choices,
        weights_of=record.weights_of,
    )


def complete_trials(run: Run, trial_steps: int | None = None) -> list[Record]:
    """Those of one length, since no front may mix two: by default the longest that has any."""
    done = [record for record in run.records() if record.state == "complete"]
    trial_steps = trial_steps or max((record.job.steps for record in done), default=0)
    return [record for record in done if record.job.steps == trial_steps]


def entries(run: Run, target: str | None = None, trial_steps: int | None = None) -> list[Entry]:
    """Every complete trial that has a latency for `target` from one and the same device."""
    target = target or run.experiment.target
    timings = run.timings(target)
    if timings is None:
        if target == run.experiment.target:
            return []
        raise UserError(
            f"{run.folder}: is not timed on {target}; run nas-mask bench with that --target"
        )
    found = [
        make_entry(run, record, record, timings) for record in complete_trials(run, trial_steps)
    ]
    own_target = target == run.experiment.target
    return [e for e in found if e.retimed or (own_target and e.device == timings.device)]


def costs(found: Sequence[Entry], objectives: Sequence[str]) -> np.ndarray:
    signs = [-1 if objective in MAXIMISED else 1 for objective in objectives]
    values = [[getattr(entry, OBJECTIVES[name]) for name in objectives] for entry in found]
    return np.reshape(values, (len(found), len(objectives))) * signs


def front_of(run: Run, found: Sequence[Entry]) -> list[Entry]:
    """From the fastest to the slowest."""
    experiment = run.experiment
    if limit := experiment.max_latency:
        found = [e for e in found if e.target != experiment.target or e.latency_ms <= limit]
    kept = non_dominated(costs(found, experiment.objectives))
    return sorted(compress(found, kept), key=lambda e: e.latency_ms)


def ranking_scores(run: Run) -> dict[int, float]:
    """Of the complete trials, by number."""
    results = {record.number: record.result for record in run.records()}
    return {
        n: run.ranking_score(own.accuracy) for n, own in results.items() if own and own.accuracy
    }


def leaders(run: Run, found: Sequence[Entry]) -> list[Entry]:
    """The front, and the models that would be on it by their ranking scores. Fastest first."""
    scores, measure = ranking_scores(run), run.experiment.measure
    ranked = [own.model_copy(update={measure: scores[own.trial]}) for own in found]
    numbers = {own.trial for own in (*front_of(run, found), *front_of(run, ranked))}
    return sorted((own for own in found if own.trial in numbers), key=lambda e: e.latency_ms)


def no_finished_model(run: Run) -> UserError:
    return UserError(f"{run.folder}: has no finished model yet; see nas-mask status")


def front(run: Run, target: str | None = None) -> list[Entry]:
    return front_of(run, entries(run, target))


def finalists(run: Run, target: str | None = None) -> list[Entry]:
    """For each finalized trial, the training that was shown most images."""
    timings = run.timings(target or run.experiment.target)
    trials = {record.number: record for record in run.records()}
    finished = [record for record in run.records(FINALISTS) if record.state == "complete"]
    longest = {record.number: record for record in sorted(finished, key=_images_shown)}
    return [
        make_entry(run, own, trials[own.number], timings) for own in longest.values() if timings
    ]


def _images_shown(record: Record) -> int:
    spec = record.job.spec
    return record.result.steps * spec.recipe["batch"] * spec.ranks if record.result else 0
