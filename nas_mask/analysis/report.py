"""One self-contained HTML page about a run."""

import os
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas_mask.analysis.effects import effects_of
from nas_mask.analysis.error_report import check_error_report
from nas_mask.analysis.inspection import Inspection, spread_out
from nas_mask.analysis.page import write_page
from nas_mask.analysis.reliability import Noise, first_rung, image_noise, seed_noise
from nas_mask.analysis.results import load_comparison
from nas_mask.analysis.stored import Training, stored_space, trainings
from nas_mask.analysis.trial_data import trial_data
from nas_mask.base.outputs import OutputFile
from nas_mask.base.plugins import PLUGINS_VARIABLE
from nas_mask.data.dataset import Dataset
from nas_mask.search.front import Entry, entries, finalists, front_of
from nas_mask.search.pareto import hypervolume, non_dominated
from nas_mask.search.picking import best_weights, pick_winners
from nas_mask.search.run import REPORT_FILE, Run
from nas_mask.search.status import status_of

IN_PASSING_SECONDS = 3  # for models' errors, when the report ends some other command


def check_report(run: Run, out: Path | None = None) -> OutputFile:
    """Raises if a file that is not ours to replace lies where the report would go."""
    elsewhere = out and out.resolve() != (run.folder / REPORT_FILE).resolve()
    return check_error_report(out) if out and elsewhere else run.output(REPORT_FILE)


def write_report(
    run: Run,
    dataset: Dataset | None = None,
    target: str | None = None,
    *,
    trials: Sequence[int] = (),
    photos: bool = True,
    out: Path | None = None,
    seconds: float = IN_PASSING_SECONDS,
) -> Path:
    """It shows the errors of the picked model and of `trials`, and for `seconds` of more."""
    output, dataset, found = check_report(run, out), dataset or run.dataset, entries(run, target)
    best, status, failures = front_of(run, found), status_of(run), defaultdict(list)
    for failure in status.failures:
        failures[failure.cause].append(failure.trial)
    page: dict[str, Any] = {
        "name": run.board.root.name,
        "experiment": run.experiment,
        "dataset": dataset,
        "searched": run.searched,
        "status": status,
        "failures": failures,
        "best": best,
        "elsewhere": status.trials.complete - len(found),
    }
    data: dict[str, Any] = {}
    if best:
        target, trained = best[0].target, trainings(run)
        picked = pick_winners(run, target=target)
        asked = (
            [best_weights(run, own) for own in pick_winners(run, trials, target=target)]
            if trials
            else []
        )
        finalized = finalists(run, target)
        data, weights = trial_data(run, found, finalized, trained)
        others = sorted(found, key=lambda entry: -entry.map)
        order = [*asked, *picked, *spread_out(best), *others]
        inspection = _inspect(run, dataset, order, len(asked) + 1, weights, trained, seconds)
        comparison = load_comparison(run.folder, target, best[0].device)
        scored_alike = inspection.matches.get(best[0].split) or next(
            iter(inspection.matches.values()), []
        )
        noise = Noise(image_noise(scored_alike), seed_noise(run, comparison))
        rung, progress = first_rung(run, found), _progress(run, found, trained)
        page |= {
            "picked": picked[0],
            "finalists": finalized,
            "comparison": comparison,
            "rung": rung,
            "noise": noise,
            "effects": effects_of(found, stored_space(run)["axes"]),
        }
        data |= inspection.gallery.shared(dataset, photos) | {
            "picked": (asked or picked)[0].trial,
            "commands": _commands(run, dataset, target),
            "errors": inspection.errors,
            "problems": inspection.problems,
            "noise": {
                "deviation": noise.deviation,
                "least": noise.least_difference,
                "seeds": bool(noise.seeds),
            },
            "compared": [m.model_dump(exclude={"per_class"}) for m in comparison.models]
            if comparison
            else [],
            "comparedOn": comparison and comparison.split,
            "referenceParams": {} if comparison else _reference_params(len(dataset.classes)),
            "progress": progress,
            "firstRung": rung and {"steps": rung.steps, "scores": rung.scores},
        }
    write_page(output, "report.html.j2", data, **page)
    return output.path


def _inspect(
    run: Run,
    dataset: Dataset,
    order: Sequence[Entry],
    needed: int,
    weights: Mapping[int, Entry],
    trained: Mapping[str, Training],
    seconds: float,
) -> Inspection:
    """The first `needed` of `order`, and then as many as fit."""
    inspection, searched = Inspection(seconds), run.searched.moved_to(dataset)
    for place, entry in enumerate(order):
        if place >= needed and inspection.is_full:
            break
        own = weights.get(entry.trial)
        if own and own.trial not in inspection.errors | inspection.problems:
            scored_on = searched if own.split == "selection" else dataset
            inspection.add(own, scored_on, trained[own.checkpoint].accuracy.threshold)
    return inspection


def _commands(run: Run, dataset: Dataset, target: str) -> dict[str, str]:
    """Each lacks only its `--trial`. Their paths are absolute, so that they work from anywhere."""
    options = ["--target", target] * (target != run.experiment.target)
    if dataset.place != run.dataset.place and not dataset.folders:
        options += ["--data", str(dataset.root.absolute())]
    for plugin in filter(None, os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep)):
        options += ["--plugin", plugin]
    return {
        name: shlex.join(["nas-mask", name, str(run.board.root), *options, *more])
        for name, more in {"export": ["--out", "shipped"], "finalize": [], "report": []}.items()
    }


def _progress(run: Run, found: Sequence[Entry], trained: Mapping[str, Training]) -> dict[str, Any]:
    """The front's area over mAP50-95 and log latency, whenever it grew."""
    slowest = run.experiment.max_latency or 2 * max(entry.latency_ms for entry in found)
    in_order = sorted(found, key=lambda entry: trained[entry.checkpoint].finished)
    first, corner = trained[in_order[0].checkpoint], np.array([0, np.log(slowest)])
    front, minutes, areas = np.empty((0, 2)), [], []
    for entry in in_order:
        point = np.array([-entry.map, np.log(entry.latency_ms)])
        if entry is in_order[-1] or not (front <= point).all(axis=1).any():
            front = np.vstack([front, point])
            front = front[non_dominated(front)]
            minutes.append(
                (trained[entry.checkpoint].finished - first.finished + first.seconds) / 60
            )
            areas.append(hypervolume(front, corner))
    return {"slowest": slowest, "minutes": minutes, "areas": areas}


def _reference_params(classes: int) -> dict[str, int]:
    from nas_mask.metrics.cost import count_params
    from nas_mask.models.network import Network
    from nas_mask.models.presets import REFERENCES, load_architecture

    return {name: count_params(Network(load_architecture(name), classes)) for name in REFERENCES}
