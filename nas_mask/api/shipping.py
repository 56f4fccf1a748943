"""`evaluate`, `export` and `bench`."""

from collections.abc import Sequence
from pathlib import Path

from nas_mask.api.arguments import Options, PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.files import write_json
from nas_mask.base.progress import log
from nas_mask.base.values import choose
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.data.readers.listing import split_named
from nas_mask.data.shape import Size
from nas_mask.deploy.benchmark import Speed, bench_export, bench_models
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.evaluation import detect_split, score_split
from nas_mask.deploy.export import Exported, Exporter, format_names
from nas_mask.jobs.records import JOB_FILE, MODEL_FILE
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import as_records
from nas_mask.models.presets import load_architecture, preset_name
from nas_mask.search.front import Entry, complete_trials, front
from nas_mask.search.picking import best_weights, pick_winners
from nas_mask.search.retiming import time_records
from nas_mask.search.run import Run


class Evaluation(Accuracy):
    split: str
    steps: int | None


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    split: str = "val",
    predictions: PathLike | None = None,
    labels: str | None = None,
) -> Evaluation:
    """Scores a checkpoint or an export. `predictions` gets exactly the scored detections."""
    detector, source = Detector.load(model), data_source(data, labels)
    dataset = source.read()
    split = split_named(split) or choose(
        "split", split, ("train", "val", "test", "all", "selection")
    )
    if split not in dataset.splits:
        dataset = source.prepare(dataset)
        if split in dataset.splits:
            log.warning("The data has no %s split, so it is made as training makes it.", split)
    found = detect_split(detector, dataset, split)
    accuracy = score_split(found, dataset, split)
    if predictions:
        files = [dataset.files[image] for image in dataset.split(split)]
        names = [Path(file).name for file in files]
        names = names if len(set(names)) == len(names) else files
        pairs = zip(names, found, strict=True)
        records = [
            r for name, own in pairs for r in as_records(own, dataset.classes, file_name=name)
        ]
        write_json(Path(predictions), records, indent=None)
    return Evaluation(**dict(accuracy), split=split, steps=detector.signature.steps)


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
    """Exports a checkpoint, or a run's winner, and verifies each file in its runtime."""
    names, checkpoint = format_names(formats), Path(source)
    options = Options.of(max_latency=max_latency, target=target)
    if checkpoint.is_dir() and not (checkpoint / MODEL_FILE).exists():
        run = Run(source)
        winner = pick_winners(run, [] if trial is None else [trial], max_latency, options.target)[0]
        chosen = best_weights(run, winner)
        kind = "trial's" if chosen is winner else "finalized"
        log.info(
            "Exporting trial %d, with its %s weights of %d steps.", chosen.trial, kind, chosen.steps
        )
        checkpoint = run.folder / chosen.checkpoint
    elif trial is not None or max_latency is not None:
        raise UserError(f"{source}: --trial and --max-latency pick from a search's folder")
    elif checkpoint.is_dir():
        checkpoint /= MODEL_FILE
    model = Model.load(checkpoint)
    dataset = data_source(data, labels).prepare() if data else _trained_on(checkpoint)
    return Exporter(model, dataset).export(names, Path(out))


def bench(
    source: PathLike,
    *,
    target: str | None = None,
    size: Size | None = None,
    classes: int = 3,
    data: PathLike | None = None,
) -> Speed | list[Entry]:
    """Times a model or an architecture. For a run: times its candidates, and returns that front."""
    target, path = Options.of(target=target, classes=classes).target, Path(source)
    if path.is_dir() and not preset_name(source):
        run = Run(path)
        target = target or run.experiment.target
        records = [r for r in complete_trials(run) if (run.folder / r.checkpoint).exists()]
        if not records:
            raise UserError(f"{source}: has no finished model yet; see nas-mask status")
        run.save_timings(time_records(run, records, target))
        return front(run, target)
    dataset = data_source(data).prepare() if data else _trained_on(path)
    if path.suffix in (".ckpt", ".onnx", ".param") and size:
        raise UserError(f"{source}: a trained model has its own input size; leave out --size")
    if path.suffix in (".onnx", ".param"):
        return bench_export(path, target, dataset)
    if path.suffix == ".ckpt":
        model = Model.load(path)
    else:
        names = dataset.classes if dataset else tuple(map(str, range(classes)))
        model = Model.untrained(load_architecture(source, size), names)
    return bench_models([model], target or "onnx-cpu", dataset)[0]


def _trained_on(checkpoint: Path) -> Dataset | None:
    """The data of the training or run that a checkpoint lies in, if it is still on this machine."""
    folder = checkpoint.absolute().parent
    if checkpoint.suffix == ".ckpt" and (folder / JOB_FILE).exists():
        for root in (folder, folder.parent.parent):
            if (root / DATASET_FILE).exists():
                dataset = Dataset.load(root / DATASET_FILE)
                return dataset if dataset.path(0).exists() else None
    return None
