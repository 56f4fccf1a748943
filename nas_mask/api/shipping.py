"""`evaluate`, `export` and `bench`. Only a checkpoint, an architecture or a run needs torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_mask.analysis.error_report import check_error_report, write_error_report
from nas_mask.api.arguments import Options, PathLike
from nas_mask.api.model_data import count_trained_on, dataset_for, provenance_of
from nas_mask.base.errors import UserError
from nas_mask.base.files import write_json
from nas_mask.base.outputs import OutputFile
from nas_mask.base.progress import log
from nas_mask.base.values import choose
from nas_mask.data.readers.listing import split_named
from nas_mask.data.shape import Size
from nas_mask.deploy.backends import backend_name
from nas_mask.deploy.benchmark import Speed, bench_export, bench_models
from nas_mask.deploy.detection_files import read_detections, split_records
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.evaluation import detect_images, score_split
from nas_mask.deploy.export import Exported, Exporter, export_output, format_names
from nas_mask.jobs.job import MODEL_FILE
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.decoding import HEADS
from nas_mask.models.detections import SCORING_THRESHOLD
from nas_mask.models.signature import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    from nas_mask.search.front import Entry


class Evaluation(Accuracy):
    split: str
    steps: int | None
    trained_on: int  # how many of the scored images the model is known to have been trained on


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    split: str = "val",
    threshold: float | None = None,
    predictions: PathLike | None = None,
    report: PathLike | None = None,
    photos: bool = True,
    labels: str | None = None,
) -> Evaluation:
    """Scores a model on a dataset, by COCO's rules. Classes are matched by name.

    Args:
        model: A checkpoint, an export, an Ultralytics ONNX export, or a JSON file of detections.
        data: A dataset's folder or descriptor, or an experiment file.
        split: "train", "val", "test" or "all".
        threshold: For precision, recall and F1. Default: the model's own, or else 0.25.
        predictions: A JSON file that gets exactly the scored detections, with COCO's ids too
            if the dataset has them.
        report: An .html file that gets a page of the model's errors.
        photos: Whether that page shows the dataset's photographs.
        labels: "voc", "yolo" or "coco", if the folder holds several.

    Example:
        >>> api.evaluate("shipped/model.onnx", "DATA", split="test").map
    """
    Options.of(threshold=threshold)
    listing = OutputFile(predictions, "predictions") if predictions else None
    if report:
        check_error_report(report)
    detector = None if Path(model).suffix.lower() == ".json" else Detector.load(model)
    signature = detector.signature if detector else None
    split = split_named(split) or choose(
        "split", split, ("train", "val", "test", "all", "selection")
    )
    dataset = dataset_for(Path(model), signature, data, labels, split)
    assert dataset is not None
    if split == "all":
        dataset = replace(dataset, splits={"all": np.arange(len(dataset.files))})
    # Nothing is known of the training behind another tool's model.
    is_ours = signature is not None and signature.head in HEADS
    trained_on = count_trained_on(Path(model), signature, dataset, split) if is_ours else 0
    if detector:
        threshold = detector.threshold(threshold)
        least = min(threshold, SCORING_THRESHOLD)
        found = detect_images(detector, dataset, dataset.split(split), least)
    else:
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        found = read_detections(Path(model), dataset, split)
    accuracy = score_split(found, dataset, split, threshold)
    if listing:
        with listing.writing() as path:
            write_json(path, split_records(dataset, split, found), indent=None)
    if report:
        write_error_report(dataset, split, found, threshold, report, Path(model).name, photos)
    steps = signature.steps if signature else None
    return Evaluation(**dict(accuracy), split=split, steps=steps, trained_on=trained_on)


def export(
    source: PathLike,
    out: PathLike,
    *,
    formats: str | Sequence[str] = "onnx",
    trial: int | None = None,
    max_latency: float | None = None,
    target: str | None = None,
    data: PathLike | None = None,
    labels: str | None = None,
) -> dict[str, Exported]:
    """Exports a model, and verifies each file in its runtime. All formats are written, or none.

    Args:
        source: A checkpoint, a training's folder, or a search's folder.
        out: The folder to write to. An earlier export there is replaced; nothing else is.
        formats: Names of backends, as a list or between commas.
        trial: The search's trial to take. Default: its finalist, or else the front's knee.
        max_latency: Take the search's most accurate model within this many milliseconds.
        target: The target whose latencies `max_latency` means. Default: the search's.
        data: The dataset to calibrate and verify on. Default: the one it was trained on.
        labels: "voc", "yolo" or "coco", if that folder holds several.

    Example:
        >>> api.export("runs/a", "shipped", formats="onnx,openvino-int8")["onnx"].path
    """
    names, checkpoint = format_names(formats), Path(source)
    options = Options.of(max_latency=max_latency, target=target)
    output = export_output(Path(out), names)
    from nas_mask.models.checkpoint import Model
    from nas_mask.search.picking import best_weights, describe_weights, pick_winners
    from nas_mask.search.run import Run

    if checkpoint.is_dir() and not (checkpoint / MODEL_FILE).exists():
        run, trials = Run(source), [] if trial is None else [trial]
        chosen = best_weights(run, pick_winners(run, trials, max_latency, options.target)[0])
        log.info("Exporting %s.", describe_weights(run, chosen))
        checkpoint = Path(chosen.checkpoint)
    elif trial is not None or max_latency is not None:
        raise UserError(f"{source}: --trial and --max-latency pick from a search's folder")
    elif checkpoint.is_dir():
        checkpoint /= MODEL_FILE
    model = Model.load(checkpoint)
    dataset = dataset_for(checkpoint, model.signature, data, labels)
    if dataset:
        count_trained_on(checkpoint, model.signature, dataset, "val")
    # An old checkpoint's folder tells what it was trained on, but will not travel with the export.
    provenance = provenance_of(checkpoint, model.signature)
    model.signature = model.signature.replace(provenance=provenance)
    return Exporter(model, dataset).export(names, output)


def bench(
    source: PathLike,
    *,
    target: str | None = None,
    size: Size | None = None,
    classes: int = 3,
    data: PathLike | None = None,
) -> "Speed | list[Entry]":
    """Measures latency at batch 1. For a search: times its candidates, and returns that front.

    Args:
        source: A checkpoint, an export, an Ultralytics ONNX export, a preset's name, an
            architecture's file, or a search's folder.
        target: Such as "openvino-int8-cpu" or "onnx-cpu-4threads". Default: an export's own
            runtime, a search's own target, or else "onnx-cpu".
        size: An architecture's input size.
        classes: An architecture's number of classes.
        data: A dataset whose images the end-to-end time is taken on.

    Example:
        >>> api.bench("nano", size="448x256", target="ncnn-cpu").latency_ms
    """
    target, path = Options.of(target=target, classes=classes).target, Path(source)
    backend = backend_name(path)
    if backend and size:
        raise UserError(f"{source}: a trained model has its own input size; leave out --size")
    if backend and backend != "torch":
        return bench_export(path, target, dataset_for(path, None, data))
    from nas_mask.models.checkpoint import Model
    from nas_mask.models.presets import load_architecture, preset_name

    if path.is_dir() and not preset_name(source):
        return _bench_run(path, target)
    model = Model.load(path) if backend else None
    dataset = dataset_for(path, model.signature if model else None, data)
    if model is None:
        names = dataset.classes if dataset else tuple(map(str, range(classes)))
        model = Model.untrained(load_architecture(source, size), names)
    return bench_models([model], target or "onnx-cpu", dataset)[0]


def _bench_run(folder: Path, target: str | None) -> "list[Entry]":
    from nas_mask.search.front import complete_trials, front, no_finished_model
    from nas_mask.search.retiming import time_records
    from nas_mask.search.run import Run

    run = Run(folder)
    target = target or run.experiment.target
    records = [r for r in complete_trials(run) if (run.folder / r.checkpoint).exists()]
    if not records:
        raise no_finished_model(run)
    run.save_timings(time_records(run, records, target))
    return front(run, target)
