"""`train`."""

import os
import time as clock
from pathlib import Path
from typing import Any

from nas_mask.api.arguments import Duration, Options, PathLike, data_source
from nas_mask.api.warm_start import check_init, without_trained_on
from nas_mask.base.files import file_digest
from nas_mask.base.progress import Progress, Watcher, log, unwatched
from nas_mask.base.values import plain
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.data.shape import Size
from nas_mask.data.splits import announce
from nas_mask.data.visibility import check_visible
from nas_mask.jobs.hooks import Callbacks, Hooks, Loggers
from nas_mask.jobs.job import MODEL_FILE, Job
from nas_mask.jobs.resources import plan_slots, visible_gpus
from nas_mask.jobs.single import train_in_folder
from nas_mask.jobs.tracking import choose_mode
from nas_mask.jobs.training_folder import earlier_training
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.architecture import Architecture
from nas_mask.models.presets import load_architecture, preset_name
from nas_mask.training.paper_recipes import load_recipe, paper_recipe
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec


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
    callbacks: Callbacks = (),
    loggers: Loggers = (),
    watch: Watcher = unwatched,
    started: float | None = None,
) -> Trained:
    """Trains one model on train, scores it on val, and writes `out/model.ckpt`.

    The same call resumes. Give at most one of `epochs`, `steps` and `time`.

    Args:
        architecture: A preset's name, a YAML file or an `Architecture`.
        data: A dataset, or an experiment file.
        out: The folder to write to.
        epochs: The length, in passes over the data.
        steps: The length, in optimiser steps.
        time: A limit on the whole call, such as "5m"; the schedule stretches to fit.
        size: The input, such as 320 or "448x256", in place of the architecture's.
        seed: Of the weights and the batches.
        recipe: "default", "paper", a YAML file or a `Recipe`.
        init: A checkpoint to start from. Images that it was trained on are not scored.
        devices: GPUs, or CPU ranks, on each node.
        nodes: Nodes, each of which makes this same call.
        device: "auto", "cpu" or "cuda".
        labels: The label format, if the folder holds several.
        wandb: A Weights & Biases project to log to.
        callbacks: Lightning callbacks. With several devices, each rank gets copies.
        loggers: Lightning loggers.
        watch: Hears of progress.
        started: When `time` began, if before this call.

    Example:
        >>> api.train("nano", "demo", "runs/nano", steps=300).map50
    """
    started, folder = started or clock.time(), Path(out)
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
    design, preset = load_architecture(architecture, size), preset_name(architecture)
    settings = load_recipe(recipe, preset)
    departures: tuple[str, ...] = ()
    if plain(recipe) == "paper":
        _, paper_epochs, departures = paper_recipe(preset)
        epochs = epochs or paper_epochs
        log.info("Departures from the paper:%s", "".join(f"\n  - {line}" for line in departures))
    earlier, source = earlier_training(folder), data_source(data, labels)
    if earlier and earlier.data_settings and not source.settings:  # a moved copy
        source = source.replace(**earlier.data_settings)
    if wandb:
        choose_mode()
    slot = plan_slots(visible_gpus(options.device), workers=1, ranks=devices, nodes=nodes)[0]
    dataset, ranks = source.prepare(), devices * nodes
    start: dict[str, Any] = {}
    if init:
        donor = check_init(Path(init), design, dataset)
        dataset = without_trained_on(dataset, Path(init), donor)
        start = {"init": os.path.abspath(init), "init_provenance": donor.signature.provenance}
    # A training that resumes keeps its splits, and with them its number of steps.
    used = Dataset.load(folder / DATASET_FILE) if earlier else dataset
    announce(used, "train", "val")
    check_visible(used, "train", design.size)
    length = steps or settings.steps_for(len(used.split("train")), epochs, ranks)
    spec = TrainSpec.of(
        design,
        settings,
        seed=seed,
        steps=None if options.time else length,
        seconds=options.time,
        ranks=ranks,
        init=file_digest(init) if init else None,
    )
    job = Job(spec=spec, data_settings=source.settings, **start)

    def report(metrics: dict[str, Any]) -> None:
        done, loss = metrics["progress"], metrics["box_loss"] + metrics["score_loss"]
        left = metrics["seconds"] * (1 - done) / done if done > 0.01 else None
        watch(Progress(f"step {metrics['step']}, loss {loss:.2f}", done, left))

    hooks = Hooks(callbacks, loggers)
    result = train_in_folder(folder, job, dataset, slot, started, wandb, hooks, report)
    assert result.accuracy is not None
    return Trained(
        **dict(result.accuracy),
        **result.model_dump(include={"steps", "seconds", "params", "macs", "hardware"}),
        checkpoint=str(folder / MODEL_FILE),
        split=job.score_on,
        departures=departures,
    )
