"""What the analyses read from a run's jobs and results. No other analysis knows their fields."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

from nas_mask.base.files import read_text
from nas_mask.metrics.scores import Accuracy
from nas_mask.search.run import FINALISTS, REPEATS, TRIALS, Run


class Training(NamedTuple):
    accuracy: Accuracy
    architecture: dict[str, Any]
    recipe: dict[str, Any]
    finished: float
    seconds: float


def stored_space(run: Run) -> dict[str, Any]:
    """As plain data, since parsing it needs torch."""
    assert isinstance(run.experiment.space, dict)
    return run.experiment.space


def trainings(run: Run) -> dict[str, Training]:
    """The complete trials and finalists, by `Entry.checkpoint`."""
    return {
        str(run.board.root / record.checkpoint): Training(
            result.accuracy,
            record.job.spec.architecture,
            record.job.spec.recipe,
            result.finished,
            result.seconds,
        )
        for record in (*run.records(TRIALS), *run.records(FINALISTS))
        if (result := record.result) and result.accuracy
    }


def first_rung_scores(run: Run) -> dict[int, tuple[int, float]]:
    """For each trial that was scored at a rung: its steps and mAP50-95 at the first."""
    early: dict[int, tuple[int, float]] = {}
    for trial in run.trials(superseded=True):
        scored = (own.result for own in trial.records if own.job.kind == "rung" and own.result)
        if (result := next(scored, None)) and result.accuracy:
            early[trial.number] = result.steps, result.accuracy.map
    return early


def repeated_scores(run: Run) -> tuple[int, list[float]] | None:
    """The trial that the search trained with several seeds, and each seed's mAP50-95."""
    if not (repeats := list(filter(run.is_current, run.records(REPEATS)))):
        return None
    seeds = [r for r in (*run.records(), *repeats) if r.number == repeats[0].number]
    scores = [r.result.accuracy.map for r in seeds if r.result and r.result.accuracy]
    return (repeats[0].number, scores) if len(scores) > 1 else None


def validation_curve(checkpoint: str) -> list[tuple[int, float, float]]:
    """Step, mAP50 and mAP50-95 wherever the training was scored. Early releases recorded none."""
    log = Path(checkpoint).with_name("metrics.csv")
    rows = csv.DictReader(read_text(log).splitlines() if log.exists() else [])
    return [
        (int(float(row["step"])), round(float(row["map50"]), 4), round(float(row["map"]), 4))
        for row in rows
        if row.get("map")
    ]
