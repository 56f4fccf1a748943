"""`compare` and `ablate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nas_mask.analysis.results import COMPARISON_FILE, Comparison
from nas_mask.api.arguments import Duration, Options, PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.files import write_json
from nas_mask.base.progress import Watcher, unwatched
from nas_mask.base.values import choose, listed
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.data.shape import Size
from nas_mask.jobs.board import Board
from nas_mask.jobs.launcher import Launcher
from nas_mask.jobs.records import Job, Result
from nas_mask.search.picking import pick_winners
from nas_mask.search.run import Run

ABLATION_FILE = "ablation.json"
_SAVING_SECONDS = 3


def compare(
    run: PathLike,
    *,
    trial: int | Sequence[int] = (),
    max_latency: float | None = None,
    references: str | Sequence[str] | None = None,
    seeds: int = 3,
    rates: int = 3,
    epochs: float | None = None,
    steps: int | None = None,
    time: Duration | None = None,
    recipe: str = "same",
    require: str | None = None,
    target: str | None = None,
    workers: int | None = None,
    data: PathLike | None = None,
    device: str = "auto",
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Comparison:
    """Retrains winners and references on equal terms, and judges. The same call resumes.

    The winners are the run's finalists, or else the front's knee, unless some are named.
    """
    options = Options.of(
        max_latency=max_latency, seeds=seeds, rates=rates, epochs=epochs, steps=steps, time=time,
        target=target, workers=workers, device=device,
    )  # fmt: skip
    deadline, opened = options.deadline(started) - _SAVING_SECONDS, Run(run)
    as_papers = choose("recipe", recipe, ("same", "paper")) == "paper"
    numbers = [trial] if isinstance(trial, int) else trial
    # A target that the run is not timed on can still be the one to compare on.
    picked_on = options.target if options.target and opened.timings(options.target) else None
    winners = pick_winners(opened, numbers, max_latency, picked_on)
    with Launcher() as launcher, opened.board.promising_more():
        from nas_mask.analysis import reference_check
        from nas_mask.analysis.contest import Contest, Length
        from nas_mask.analysis.report import write_report
        from nas_mask.deploy.targets import check_target
        from nas_mask.models.presets import PRESETS, REFERENCES
        from nas_mask.search.participation import Participant

        names = REFERENCES if references is None else listed(references)
        presets = [choose("preset", name, PRESETS) for name in names]
        if not presets:
            raise UserError("--references: name at least one preset")
        require = require and choose("requirement", require, reference_check.REQUIREMENTS)
        check_target(target := options.target or opened.experiment.target)
        dataset, ranks = opened.dataset_here(data), opened.experiment.gpus_per_trial
        jobs = {record.number: record.job for record in opened.records()}
        designs = {f"trial {entry.trial}": jobs[entry.trial] for entry in winners}
        length = Length(len(dataset.split("train")), steps, epochs, ranks)
        pairs = reference_check.pair_up(designs, presets, length, as_papers)
        participant = Participant.join(opened, dataset, launcher, options.device, workers, watch)

        def train(jobs: Mapping[str, Job], what: str) -> dict[str, Result]:
            return participant.train(jobs, deadline, what)

        contest = Contest(opened.folder, dataset, train, seeds, target, ranks)
        comparison = reference_check.check(contest, pairs, 1 if as_papers else rates, require)
    write_json(opened.folder / COMPARISON_FILE, comparison.to_json())
    write_report(opened, dataset)
    return comparison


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
    """A paper's ablation table on this data, under our recipe. The same call resumes."""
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
        from nas_mask.data.splits import announce, final_split
        from nas_mask.deploy.targets import check_target
        from nas_mask.jobs.batch import run_jobs
        from nas_mask.jobs.resources import plan_slots, visible_gpus
        from nas_mask.jobs.worker import Worker
        from nas_mask.training.recipe import Recipe

        name = choose("ablation", architecture, ABLATIONS)
        check_target(target := options.target or "onnx-cpu")
        dataset = data_source(data, labels).prepare()
        announce(dataset, "train", final_split(dataset))
        length = Length(len(dataset.split("train")), steps, epochs)
        contenders = ABLATIONS[name].contenders(size, length.steps_for(Recipe()))
        board = Board(_ablation_folder(Path(out or f"runs/ablate-{name}"), dataset))
        slots = plan_slots(visible_gpus(options.device), workers, ranks=1)
        prepare_cache(dataset, [contenders[0].architecture.size], whole=bool(slots[0].gpus))
        worker = Worker(board, launcher, slots)

        def train(jobs: Mapping[str, Job], what: str) -> dict[str, Result]:
            return run_jobs(board, worker, jobs, deadline, what, watch)

        table = Contest(board.root, dataset, train, seeds, target).run(contenders)
    table = table.model_copy(update={"changes": tuple(ABLATIONS[name].changes)})
    write_json(board.root / ABLATION_FILE, table.to_json())
    return table


def _ablation_folder(folder: Path, dataset: Dataset) -> Path:
    index = folder / DATASET_FILE
    if index.exists() and (changes := Dataset.load(index).differences(dataset)):
        raise UserError(f"{folder}: cannot be resumed, because {changes[0]}. Choose another --out")
    dataset.save(index)
    return folder
