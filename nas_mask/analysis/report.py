"""One self-contained HTML page about a run."""

import shlex
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from nas_mask.analysis.effects import (
    FEWEST_TRIALS,
    effects_at_like_cost,
    hypervolume_history,
    importances,
)
from nas_mask.analysis.reliability import first_rung, seed_noise
from nas_mask.analysis.results import load_comparison
from nas_mask.analysis.samples import sample_pairs
from nas_mask.base.errors import UserError
from nas_mask.base.outputs import OutputFile
from nas_mask.data.dataset import Dataset
from nas_mask.data.drawing import class_colour
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.detector import Detector
from nas_mask.metrics.cost import count_params
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.network import Network
from nas_mask.models.presets import REFERENCES, load_architecture
from nas_mask.search.front import Entry, entries, finalists, front_of
from nas_mask.search.picking import best_weights, pick_winners
from nas_mask.search.run import REPORT_FILE, Run
from nas_mask.search.status import status_of
from nas_mask.search.trial import Record


def check_report(run: Run) -> OutputFile:
    """Raises if the run's folder holds a report.html that is not ours to replace."""
    return run.output(REPORT_FILE)


def write_report(run: Run, dataset: Dataset | None = None, target: str | None = None) -> Path:
    output = check_report(run)
    dataset, found = dataset or run.dataset, entries(run, target)
    best, status = front_of(run, found), status_of(run)
    records = {record.number: record for record in run.records()}
    failures = defaultdict(list)
    for failure in status.failures:
        failures[failure.cause].append(failure.trial)
    page: dict[str, Any] = {
        "name": run.board.root.name,
        "experiment": run.experiment,
        "dataset": dataset,
        "searched": run.searched,
        "colours": [
            "rgb({}, {}, {})".format(*class_colour(n)) for n in range(len(dataset.classes))
        ],
        "status": status,
        "failures": failures,
        "best": best,
        "elsewhere": status.trials.complete - len(found),
    }
    if best:
        page |= _findings(run, dataset, found, best, records, page["colours"])
    environment = Environment(
        loader=PackageLoader("nas_mask.analysis"), autoescape=True, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    plotly = (
        files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8") if best else ""
    )
    with output.writing() as path:
        path.write_text(
            environment.get_template("report.html.j2").render(page, plotly=plotly), "utf-8"
        )
    return run.folder / REPORT_FILE


def _findings(
    run: Run,
    dataset: Dataset,
    found: list[Entry],
    best: list[Entry],
    records: dict[int, Record],
    colours: list[str],
) -> dict[str, Any]:
    target, results = best[0].target, {n: r.result for n, r in records.items() if r.result}
    knee = pick_winners(run, target=target)[0]
    comparison = load_comparison(run.folder, target, best[0].device)
    in_order = sorted(found, key=lambda entry: results[entry.trial].finished)
    first = results[in_order[0].trial]
    slowest = run.experiment.max_latency or 2 * max(entry.latency_ms for entry in found)
    on_front, shares = {entry.trial for entry in best}, importances(found)
    effects, rung = effects_at_like_cost(found), first_rung(run, found)
    where = [] if target == run.experiment.target else ["--target", target]
    plotted = {
        "knee": knee.trial,
        "colours": dict(zip(dataset.classes, colours, strict=True)),
        "export": shlex.join(["nas-mask", "export", str(run.folder), *where, "--out", "shipped"]),
        "models": [_model(entry, records[entry.trial], entry.trial in on_front) for entry in found],
        "compared": [model.model_dump(exclude={"per_class"}) for model in comparison.models]
        if comparison
        else [],
        "comparedOn": comparison and comparison.split,
        "referenceParams": {} if comparison else _reference_params(len(dataset.classes)),
        "minutes": [
            (results[e.trial].finished - first.finished + first.seconds) / 60 for e in in_order
        ],
        "hypervolume": hypervolume_history(in_order, slowest),
        "importances": shares,
        "firstRung": rung and {"steps": rung.steps, "scores": rung.scores},
    }
    return {
        "knee": knee,
        "finalists": finalists(run, target),
        "comparison": comparison,
        "slowest": slowest,
        "rung": rung,
        "noise": seed_noise(run, comparison),
        "effects": dict(sorted(effects.items(), key=lambda axis: -shares.get(axis[0], 0))),
        "few_trials": len(found) < 4 * FEWEST_TRIALS,
        "plotted": plotted,
        **_samples(run, dataset, knee),
    }


def _model(entry: Entry, record: Record, on_front: bool) -> dict[str, Any]:
    assert record.result and record.result.accuracy
    # Curves are kept for the front alone, so that 2,000 trials stay a small page.
    per_class = {
        name: [round(own.map50, 3), round(own.map, 3), own.precisions if on_front else None]
        for name, own in record.result.accuracy.per_class.items()
    }
    figures = entry.model_dump(
        include={"trial", "map50", "map", "latency_ms", "fps", "params", "macs", "size", "choices"}
    )
    architecture = {
        key: value
        for key, value in record.job.spec.architecture.items()
        if value or Architecture.model_fields[key].default
    }
    return figures | {"front": on_front, "perClass": per_class, "architecture": architecture}


def _reference_params(classes: int) -> dict[str, int]:
    return {name: count_params(Network(load_architecture(name), classes)) for name in REFERENCES}


def _samples(run: Run, dataset: Dataset, knee: Entry) -> dict[str, Any]:
    try:
        shown = best_weights(run, knee)
        model = Model.load(run.folder / shown.checkpoint)
        detector = Detector(TorchRuntime(model.network), model.signature)
        return {"sampled": shown, "samples": sample_pairs(detector, dataset, shown.split)}
    except UserError as error:  # a copied run may have no images beside it
        return {"no_samples": str(error)}
