"""Makes a run's folder, or checks that a command may resume the one that is there."""

import uuid
from pathlib import Path
from typing import Any

from nas_mask.base.errors import UserError
from nas_mask.base.files import write_json
from nas_mask.base.progress import log
from nas_mask.base.values import differences
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.data.splits import announce, search_sample
from nas_mask.jobs.board import Board
from nas_mask.jobs.records import JOB_FILE, RUN_FILE
from nas_mask.models.architecture import Architecture
from nas_mask.models.network import Network
from nas_mask.search.experiment import STRATEGIES, Experiment, Request
from nas_mask.search.run import SAMPLE_FILE, Budget, Run, Settings
from nas_mask.search.space import Space
from nas_mask.search.space_files import Shipped, load_space
from nas_mask.search.storage import full_url, without_password
from nas_mask.search.study import Study


def set_up(
    folder: Path, request: Request, beside: Path | None, budget: Budget
) -> tuple[Run, Dataset]:
    """Everything that workers need. `beside` is the file that names the space, if one does."""
    # In a run that exists, `default` and `nano` mean what they meant when it began.
    shipped = dict(Run(folder).settings.shipped) if (folder / RUN_FILE).exists() else {}
    space = load_space(request.space, beside, shipped)
    public_url = request.storage and without_password(request.storage)
    dataset = request.data.prepare()
    _fetch_pretrained(space)
    run = _open_run(folder, request, space, shipped, dataset)
    if run.searched_file == SAMPLE_FILE:
        log.info(
            "Trials use a sample of %d and %d of them (--max-images); finalists train on all.",
            *map(len, run.searched.splits.values()),
        )
    stored_url = public_url or run.budget.storage
    with run.board.lock:
        Study(run, space, full_url(stored_url, request.storage))
        run.set_budget(budget.replace(storage=stored_url))
    return run, dataset


def _open_run(
    folder: Path, request: Request, space: Space, shipped: Shipped, dataset: Dataset
) -> Run:
    announce(dataset, "fit", "selection")
    fields = request.model_dump(mode="json", include=set(Experiment.model_fields))
    experiment = Experiment.parse(fields | {"space": space.to_json()})
    if (folder / JOB_FILE).exists():
        raise UserError(f"{folder}: holds a training; choose another --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = Board(folder).lock.acquire()
    except OSError as error:
        raise UserError(f"{folder}: cannot be written ({error.strerror})") from error
    with held:
        if not (folder / RUN_FILE).exists():
            dataset.save(folder / DATASET_FILE)
            if sample := search_sample(dataset, experiment.max_images):
                sample.save(folder / SAMPLE_FILE)
            settings = Settings(
                study=f"nas-mask-{uuid.uuid4().hex[:8]}",
                experiment=experiment.replace(strategy=experiment.strategy or STRATEGIES[0]),
                fingerprint=dataset.fingerprint,
                shipped=shipped,
            )
            write_json(folder / RUN_FILE, settings.to_json())
        run = Run(folder)
        experiment = experiment.replace(
            strategy=experiment.strategy or run.experiment.strategy,
            trial_steps=experiment.trial_steps or run.experiment.trial_steps,
        )
        stored = run.experiment.replace(
            trial_steps=run.experiment.trial_steps or experiment.trial_steps
        )
        changes = run.dataset.differences(dataset) + differences(
            _binding(stored), _binding(experiment)
        )
        if changes:
            raise UserError(
                f"{folder}: cannot be resumed, because {'; '.join(changes[:6])}. "
                "Repeat the first command's settings, or choose another --out"
            )
        if experiment != run.experiment:  # the data has moved, or the length is new
            run.update(**experiment.to_json())
    return run


def _binding(experiment: Experiment) -> dict[str, Any]:
    """The data is compared by its content, and an axis by its choices in their order."""
    fields = experiment.model_dump(mode="json", exclude={"data"})
    space = fields["space"]
    space["choices"] = {axis: list(options) for axis, options in space["axes"].items()}
    fields["space"] = {"choices": space.pop("choices"), **space}
    return fields


def _fetch_pretrained(space: Space) -> None:
    """Downloads weights into the hub's cache now, since compute nodes may have no internet."""
    if any(space.values_of("pretrained")):
        for name in filter(None, space.values_of("timm")):
            log.info("Fetching the pretrained weights of %s.", name)
            Network(Architecture(timm=name, pretrained=True), 1, fetch_weights=True)
