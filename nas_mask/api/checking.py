"""`compare` and `ablate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nas_mask.analysis.paper import table_files, write_tables
from nas_mask.analysis.results import Comparison
from nas_mask.api.arguments import Duration, Options, PathLike, data_source
from nas_mask.api.model_data import count_trained_on
from nas_mask.base.errors import UserError
from nas_mask.base.files import write_json
from nas_mask.base.outputs import LEDGER_FILE, Output, OutputFile
from nas_mask.base.progress import Watcher, log, unwatched
from nas_mask.base.values import choose, listed
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.data.shape import InputShape, Size
from nas_mask.data.splits import announce, final_split
from nas_mask.data.visibility import check_visible
from nas_mask.jobs.board import Board
from nas_mask.jobs.job import Job, Result
from nas_mask.jobs.launcher import Launcher
from nas_mask.search.picking import pick_winners
from nas_mask.search.run import COMPARISON_FILE, REPORT_FILE, Run
from nas_mask.search.space import Space

if TYPE_CHECKING:
    from nas_mask.analysis.given import GivenModel

ABLATION_FILE = "ablation.json"
_SAVING_SECONDS = 3


def compare(
    run: PathLike,
    *,
    trial: int | Sequence[int] = (),
    max_latency: float | None = None,
    references: str | Sequence[str] | None = None,
    against: PathLike | Sequence[PathLike] = (),
    seeds: int = 3,
    rates: int = 3,
    epochs: float | None = None,
    steps: int | None = None,
    time: Duration | None = None,
    recipe: str = "same",
    teacher: bool = False,
    require: str | None = None,
    target: str | None = None,
    workers: int | None = None,
    data: PathLike | None = None,
    device: str = "auto",
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Comparison:
    """Retrains winners and references on equal terms, and judges. The same call resumes.

    Args:
        run: The run's folder.
        trial: The winners' numbers. By default the finalists, or else the front's knee.
        max_latency: Picks the winners within this many milliseconds.
        references: Presets; by default SMD-YOLO and DB-YOLO, or none with `against`.
        against: Your own models, which are scored as they are: any file that `evaluate` runs.
        seeds: Trainings of each model.
        rates: Learning rates to try for each reference, 1 to 5.
        epochs, steps: Each training's length, as one of these.
        time: A limit on this call.
        recipe: "same", or "paper" for the references' own size and recipe.
        teacher: Gives the winners and the references the teacher that finalists have.
        require: "dominates" or "not-dominated"; the result's `passed` says whether it is met.
        target: Where to time the models.
        data: Where the run's dataset lies on this machine, if it has moved.
        workers, device, watch, started: As for `search`.

    Example:
        >>> [own.verdict for own in api.compare("runs/a", steps=1000).verdicts]
    """
    options = Options.of(
        max_latency=max_latency, seeds=seeds, rates=rates, epochs=epochs, steps=steps, time=time,
        target=target, workers=workers, device=device,
    )  # fmt: skip
    deadline, opened = options.deadline(started) - _SAVING_SECONDS, Run(run)
    as_papers = choose("recipe", recipe, ("same", "paper")) == "paper"
    if teacher and as_papers:
        raise UserError("--teacher is for both sides alike, and the papers' recipes have none")
    numbers = [trial] if isinstance(trial, int) else trial
    # A target that the run is not timed on can still be the one to compare on.
    picked_on = options.target if options.target and opened.timings(options.target) else None
    winners = pick_winners(opened, numbers, max_latency, picked_on)
    files = list(
        dict.fromkeys(map(Path, [against] if isinstance(against, str | Path) else against))
    )
    _, output = opened.output(REPORT_FILE), opened.output(COMPARISON_FILE)
    log.info("Training trial %s afresh.", " and ".join(str(own.trial) for own in winners))
    with Launcher() as launcher, opened.board.promising_more():
        from nas_mask.analysis import reference_check
        from nas_mask.analysis.contest import Contest, Length
        from nas_mask.analysis.report import write_report
        from nas_mask.deploy.targets import check_target
        from nas_mask.models.presets import PRESETS, REFERENCES
        from nas_mask.search.node import Node

        names = listed(references) if references is not None or files else REFERENCES
        presets = [choose("preset", name, PRESETS) for name in names]
        if not presets and not files:
            raise UserError("--references: name at least one preset")
        require = require and choose("requirement", require, reference_check.REQUIREMENTS)
        check_target(target := options.target or opened.experiment.target)
        dataset = opened.dataset_here(data_source(data) if data else None)
        ranks = opened.experiment.gpus_per_trial
        specs = {record.number: record.job.spec for record in opened.records()}
        space = Space.parse(opened.experiment.space)
        designs = {f"trial {own.trial}": space.for_retraining(specs[own.trial]) for own in winners}
        length = Length(len(dataset.split("train")), steps, epochs, ranks)
        contenders = reference_check.retrained(designs, length, teacher)
        pairs = reference_check.pair_up(contenders, presets, length, as_papers)
        given = [_given(file, dataset, target) for file in files]
        node = Node.join(opened, dataset, launcher, options.device, workers, watch)

        def train(jobs: Mapping[str, Job], what: str) -> dict[str, Result]:
            return node.train(jobs, deadline, what)

        contest = Contest(
            opened.folder, dataset, train, seeds, target, ranks, opened.experiment.data.settings
        )
        comparison = reference_check.check(
            contest, contenders, pairs, given, 1 if as_papers else rates, require
        )
    with output.writing() as path:
        comparison.save(path.parent)
    write_report(opened, dataset)
    return comparison


def _given(path: Path, dataset: Dataset, target: str) -> "GivenModel":
    from nas_mask.analysis.given import GivenModel

    model = GivenModel.score(path, dataset, target)
    seen = count_trained_on(path, model.detector.signature, dataset, final_split(dataset))
    return replace(model, trained_on=seen)


def ablate(
    architecture: str,
    data: PathLike,
    out: PathLike | None = None,
    *,
    seeds: int = 1,
    epochs: float | None = None,
    steps: int | None = None,
    time: Duration | None = None,
    size: Size | None = None,
    target: str | None = None,
    workers: int | None = None,
    device: str = "auto",
    labels: str | None = None,
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Comparison:
    """A paper's ablation table on this data, under our recipe. The same call resumes.

    Args:
        architecture: "smd-yolo", "cbam-yolo" or "db-yolo".
        data: A dataset, or an experiment file.
        out: The folder to write to; by default `runs/ablate-ARCHITECTURE`.
        size: The input, in place of the paper's.
        labels: The label format, if the folder holds several.
        seeds, epochs, steps, time, target, workers, device, watch, started: As for `compare`.

    Example:
        >>> api.ablate("db-yolo", "demo", steps=300, size=192).models
    """
    options = Options.of(
        seeds=seeds,
        epochs=epochs,
        steps=steps,
        time=time,
        target=target,
        workers=workers,
        device=device,
    )
    deadline = options.deadline(started) - _SAVING_SECONDS
    with Launcher() as launcher:
        from nas_mask.analysis.ablations import ABLATIONS
        from nas_mask.analysis.contest import Contest, Length
        from nas_mask.data.cache import prepare_cache
        from nas_mask.deploy.targets import check_target
        from nas_mask.jobs.batch import run_jobs
        from nas_mask.jobs.resources import plan_slots, visible_gpus
        from nas_mask.jobs.worker import Worker
        from nas_mask.training.recipe import Recipe

        name = choose("ablation", architecture, ABLATIONS)
        check_target(target := options.target or "onnx-cpu")
        folder, source = Path(out or f"runs/ablate-{name}"), data_source(data, labels)
        size = InputShape.parse(size or ABLATIONS[name].baseline["size"]).to_json()
        check_visible(now := source.prepare(), "train", InputShape.parse(size))
        dataset, output = (
            _ablation_folder(folder, now),
            OutputFile(folder / ABLATION_FILE, "ablate"),
        )
        tables = Output(folder, "tables", table_files(["ablation"]))
        announce(dataset, "train", final_split(dataset))
        length = Length(len(dataset.split("train")), steps, epochs)
        contenders = ABLATIONS[name].contenders(size, length.steps_for(Recipe()))
        board = Board(folder)
        slots = plan_slots(visible_gpus(options.device), workers, ranks=1)
        prepare_cache(dataset, [InputShape.parse(size)], whole=bool(slots[0].gpus))
        worker = Worker(board, launcher, slots, data_place=dataset.place)

        def train(jobs: Mapping[str, Job], what: str) -> dict[str, Result]:
            return run_jobs(board, worker, jobs, deadline, what, watch)

        table = Contest(board.root, dataset, train, seeds, target, 1, source.settings).run(
            contenders
        )
    table = table.model_copy(update={"changes": tuple(ABLATIONS[name].changes)})
    with output.writing() as path:
        write_json(path, table.to_json())
    with tables.staging() as scratch:
        write_tables(scratch, {"ablation": table.table()})
    return table


def _ablation_folder(folder: Path, now: Dataset) -> Dataset:
    """Makes the folder, or checks that it may be resumed. Returns the dataset that it stores."""
    index = folder / DATASET_FILE
    if not (index.exists() and (folder / "trainings").is_dir()):
        names = [
            DATASET_FILE,
            ABLATION_FILE,
            "trainings",
            "open",
            "lock",
            *table_files(["ablation"]),
        ]
        with Output(folder, "ablate", names).staging() as scratch:
            now.save(scratch / DATASET_FILE)
        (folder / "trainings").mkdir()
        return now
    stored = Dataset.load(index)
    if changes := stored.differences(now):
        raise UserError(f"{folder}: cannot be resumed, because {changes[0]}. Choose another --out")
    if not (folder / LEDGER_FILE).exists():  # an ablation of version 0.3 or earlier
        OutputFile.adopt(folder / ABLATION_FILE, "ablate")
    return stored.moved_to(now)
