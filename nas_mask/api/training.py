"""`train`."""

import os
import time as clock
from pathlib import Path
from typing import Any

from nas_mask.api.arguments import Duration, Options, PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.progress import Progress, Watcher, log, unwatched
from nas_mask.base.values import plain
from nas_mask.data.cache import prepare_cache
from nas_mask.data.shape import Size
from nas_mask.data.splits import announce
from nas_mask.jobs.records import MODEL_FILE, Job
from nas_mask.jobs.resources import plan_slots, visible_gpus
from nas_mask.jobs.single import train_in_folder
from nas_mask.jobs.tracking import choose_mode
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.architecture import Architecture
from nas_mask.models.presets import load_architecture, preset_name
from nas_mask.training.paper_recipes import load_recipe, paper_recipe
from nas_mask.training.recipe import Recipe


class Trained(Accuracy):
    checkpoint: str
    split: str
    steps: int
    seconds: float
    params: int
    macs: int
    hardware: str
    departures: tuple[str, ...]  # from the paper, under `recipe="paper"`


def train(
    architecture: PathLike | Architecture,
    data: PathLike,
    out: PathLike,
    *,
    epochs: float | None = None,
    steps: int | None = None,
    time: Duration | None = None,
    size: Size | None = None,
    seed: int = 0,
    recipe: PathLike | Recipe = "default",
    init: PathLike | None = None,
    devices: int = 1,
    nodes: int = 1,
    device: str = "auto",
    labels: str | None = None,
    wandb: str | None = None,
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Trained:
    """Fits on train, scores on val, and writes `out/model.ckpt`. The same call resumes.

    `time` bounds the whole call, counted from `started` if that is given.
    """
    started = started or clock.time()
    options = Options.of(
        epochs=epochs,
        steps=steps,
        time=time,
        seed=seed,
        devices=devices,
        nodes=nodes,
        device=device,
    )
    options.require_one_length()
    design = load_architecture(architecture, size)
    preset = preset_name(architecture)
    settings = load_recipe(recipe, preset)
    departures: tuple[str, ...] = ()
    if plain(recipe) == "paper":
        _, paper_epochs, departures = paper_recipe(preset)
        epochs = epochs or paper_epochs
        log.info("Departures from the paper:%s", "".join(f"\n  - {line}" for line in departures))
    if init and not Path(init).is_file():
        raise UserError(f"{init}: no such file")
    if wandb:
        choose_mode()
    slot = plan_slots(visible_gpus(options.device), workers=1, ranks=devices, nodes=nodes)[0]
    dataset = data_source(data, labels).prepare()
    announce(dataset, "train", "val")
    prepare_cache(dataset, [design.size], whole=bool(slot.gpus))
    ranks = devices * nodes
    job = Job(
        architecture=design.to_json(),
        recipe=settings.to_json(),
        seed=seed,
        steps=None
        if options.time
        else steps or settings.steps_for(len(dataset.split("train")), epochs, ranks),
        seconds=options.time,
        ranks=ranks,
        init=os.path.abspath(init) if init else None,
    )

    def report(metrics: dict[str, Any]) -> None:
        done, loss = metrics["progress"], metrics["box_loss"] + metrics["score_loss"]
        left = metrics["seconds"] * (1 - done) / done if done > 0.01 else None
        watch(Progress(f"step {metrics['step']}, loss {loss:.2f}", done, left))

    result = train_in_folder(Path(out), job, dataset, slot, started, wandb, report)
    assert result.accuracy is not None
    return Trained(
        **dict(result.accuracy),
        **result.model_dump(include={"steps", "seconds", "params", "macs", "hardware"}),
        checkpoint=str(Path(out, MODEL_FILE)),
        split=job.score_on,
        departures=departures,
    )
