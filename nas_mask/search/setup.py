"""Makes a run's folder, or checks that a command may resume the one that is there."""

import uuid
from pathlib import Path
from typing import Any

from nas_mask.base.errors import UserError
from nas_mask.base.files import write_json
from nas_mask.base.progress import log
from nas_mask.base.values import differences
from nas_mask.data.dataset import Dataset
from nas_mask.data.splits import announce
from nas_mask.jobs.board import Board
from nas_mask.jobs.records import DATASET_FILE, JOB_FILE
from nas_mask.models.architecture import Architecture
from nas_mask.models.network import Network
from nas_mask.search.experiment import Experiment, Request
from nas_mask.search.run import RUN_FILE, Run, Settings
from nas_mask.search.space import Space


def open_run(folder: Path, request: Request, space: Space, dataset: Dataset) -> Run:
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
            name = f"nas-mask-{uuid.uuid4().hex[:8]}"
            settings = Settings(study=name, experiment=experiment, fingerprint=dataset.fingerprint)
            write_json(folder / RUN_FILE, settings.to_json())
        run = Run(folder)
        if experiment.trial_steps is None or run.experiment.trial_steps is None:
            steps = experiment.trial_steps or run.experiment.trial_steps
            experiment, stored = (
                e.replace(trial_steps=steps) for e in (experiment, run.experiment)
            )
        else:
            stored = run.experiment
        changes = run.dataset.differences(dataset) + differences(
            _binding(stored), _binding(experiment)
        )
        if changes:
            raise UserError(
                f"{folder}: cannot be resumed, because {'; '.join(changes[:6])}. "
                "Repeat the first command's settings, or choose another --out"
            )
        if experiment != run.experiment:  # the data has moved
            run.update(**experiment.to_json())
    return run


def _binding(experiment: Experiment) -> dict[str, Any]:
    """The data is compared by its content, and an axis by its choices in their order."""
    fields = experiment.model_dump(mode="json", exclude={"data"})
    space = fields["space"]
    space["choices"] = {axis: list(options) for axis, options in space["axes"].items()}
    fields["space"] = {"choices": space.pop("choices"), **space}
    return fields


def fetch_pretrained(space: Space) -> None:
    """Downloads weights into the hub's cache now, since compute nodes may have no internet."""
    if any(space.values_of("pretrained")):
        for name in filter(None, space.values_of("timm")):
            log.info("Fetching the pretrained weights of %s.", name)
            Network(Architecture(timm=name, pretrained=True), 1, fetch_weights=True)
