"""Makes a run's folder, or checks that a command may resume the one that is there."""

import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock

from nas_mask.base.errors import UserError
from nas_mask.base.outputs import Output
from nas_mask.base.progress import log
from nas_mask.base.values import differences
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.data.search_sample import search_sample
from nas_mask.data.shape import InputShape
from nas_mask.data.splits import announce
from nas_mask.data.visibility import check_visible
from nas_mask.jobs.job import JOB_FILE, RUN_FILE
from nas_mask.search.experiment import STRATEGIES, Experiment, Request
from nas_mask.search.inheritance import INHERITED, Inheritance, source_after
from nas_mask.search.input_sizes import fit_to_data
from nas_mask.search.length import is_idle, lengthen, may_lengthen
from nas_mask.search.pretrained import fetch_backbones, warn_of_missing, without_missing_backbones
from nas_mask.search.run import (
    COMPARISON_FILE,
    FINALISTS,
    REPORT_FILE,
    SAMPLE_FILE,
    SEARCH_JOBS,
    Budget,
    Run,
    Settings,
)
from nas_mask.search.space import Space
from nas_mask.search.space_files import load_space, written_digest
from nas_mask.search.storage import JOURNAL_FILE, full_url, without_password
from nas_mask.search.study import StoredStudy

# The names that a run keeps for itself.
_RESERVED = (
    *(RUN_FILE, DATASET_FILE, SAMPLE_FILE, REPORT_FILE, COMPARISON_FILE, "budget.json", "lock"),
    *(
        JOURNAL_FILE,
        f"{JOURNAL_FILE}.lock",
        *SEARCH_JOBS,
        FINALISTS,
        "trainings",
        "timings",
        "open",
        INHERITED,
    ),
)


def set_up(
    folder: Path,
    request: Request,
    beside: Path | None,
    budget: Budget,
    from_run: Path | None = None,
) -> tuple[Run, Dataset]:
    """Everything that workers need. `beside` is the file that names the space, if one does."""
    public_url = request.storage and without_password(request.storage)
    if (folder / JOB_FILE).exists():
        raise UserError(f"{folder}: holds a training; choose another --out")
    now = None if (folder / RUN_FILE).exists() else _create(folder, request, beside, from_run)
    run = Run(folder)
    if from_run and not run.settings.donors:
        raise UserError(f"{folder}: began without --from; choose another --out")
    run.output(REPORT_FILE)
    dataset = _resume(run, request, beside, now)
    if now is None:
        announce(dataset, "fit", "selection")
    space = Space.parse(run.experiment.space)
    fetch_backbones(space)
    warn_of_missing(run.settings.missing_backbones)
    if run.searched_file == SAMPLE_FILE:
        log.info(
            "Trials use a sample of %d and %d of them (--max-images); finalists train on all.",
            *map(len, run.searched.splits.values()),
        )
    stored_url = public_url or run.budget.storage
    with run.board.lock:
        StoredStudy(run, space, full_url(stored_url, request.storage))
        budget.replace(storage=stored_url, may_lengthen=may_lengthen(run, budget)).save(folder)
    return run, dataset


def _create(folder: Path, request: Request, beside: Path | None, from_run: Path | None) -> Dataset:
    earlier = Run(from_run) if from_run else None
    source = source_after(earlier, request.data) if earlier else request.data
    if earlier and request.space is None:
        space = Space.parse(earlier.experiment.space)
    else:
        space = load_space(request.space, beside)
    dataset = source.prepare()
    inheritance = Inheritance.of(earlier, dataset) if earlier else None
    if inheritance:
        dataset = inheritance.without_leaks(dataset)
    announce(dataset, "fit", "selection")
    sample = search_sample(dataset, request.max_images)
    space, missing = without_missing_backbones(space)
    space = fit_to_data(space, sample or dataset) if space.fit_size else space
    space = inheritance.starting(space) if inheritance else space
    sizes = map(InputShape.parse, space.values_of("size"))
    check_visible(dataset, "fit", max(sizes, key=lambda size: size.area))
    settings = Settings(
        study=f"nas-mask-{uuid.uuid4().hex[:8]}",
        experiment=_experiment(request, data=source.to_json(), space=space.to_json()).replace(
            strategy=request.strategy or STRATEGIES[0]
        ),
        fingerprint=dataset.fingerprint,
        space_digest=written_digest(request.space, beside),
        missing_backbones=missing,
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".setup.lock", mode=0o666).acquire()
    except OSError as error:
        raise UserError(f"{folder}: cannot be written ({error.strerror})") from error
    with held:
        if not (folder / RUN_FILE).exists():  # or another command was quicker
            Output(folder, "search", _RESERVED)
            with Output(folder, "search").staging() as scratch:
                dataset.save(scratch / DATASET_FILE)
                if sample:
                    sample.save(scratch / SAMPLE_FILE)
                donors = inheritance.save(scratch) if inheritance else []
            settings.replace(donors=donors).save(folder)  # last, since it marks the folder as a run
    return dataset


def _resume(run: Run, request: Request, beside: Path | None, now: Dataset | None) -> Dataset:
    """Returns the run's dataset where the request says that it lies; `now` if that is read."""
    stored, source = run.experiment, run.experiment.data.moved(request.data)
    now = now or source.prepare()
    wanted = _experiment(
        request,
        data=source.to_json(),
        space=_space_to_resume(run, request, beside),
        strategy=request.strategy or stored.strategy,
        trial_steps=stored.trial_steps,
    )
    changes = run.dataset.differences(now) + differences(_binding(stored), _binding(wanted))
    steps = request.trial_steps or 0
    with run.board.lock:
        run.reload()
        before = run.experiment.trial_steps or 0
        if 0 < steps < before or (steps > before > 0 and not is_idle(run)):
            why = "can only grow" if steps < before else "cannot change while workers run"
            changes.append(f"trial_steps was {before} and is now {steps}, but it {why}")
        if changes:
            raise UserError(
                f"{run.folder}: cannot be resumed, because {'; '.join(changes[:6])}. "
                "Repeat the first command's settings, or choose another --out"
            )
        if steps > before or (steps and run.settings.length_is_derived):
            lengthen(run, steps, derived=False)
        if source != stored.data:
            run.update({"data": source.to_json()})
    return run.dataset.moved_to(now)


def _space_to_resume(run: Run, request: Request, beside: Path | None) -> Any:
    """The stored space, unless the user's own words for it have changed.

    Shipped spaces and presets change between versions, so the same words may resolve otherwise.
    """
    stored, known = run.experiment.space, run.settings.space_digest
    if request.space is None or known == written_digest(request.space, beside):
        return stored
    given = load_space(request.space, beside).to_json()
    if known is None and given != stored:
        log.warning("%s goes on with the space that an earlier version stored in it.", run.folder)
        return stored
    return given


def _experiment(request: Request, **changes: Any) -> Experiment:
    fields = request.model_dump(mode="json", include=set(Experiment.model_fields))
    return Experiment.parse(fields | changes)


def _binding(experiment: Experiment) -> dict[str, Any]:
    """The data's place does not count. An axis is compared by its choices, in their order."""
    fields = experiment.to_json() | {"data": experiment.data.settings}
    space = Space.parse(fields["space"]).to_json()
    choices = {axis: list(options) for axis, options in space["axes"].items()}
    return fields | {"space": {"choices": choices, **space}}
