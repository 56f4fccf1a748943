"""Runs a task under a Lightning trainer."""

import logging
import warnings
from datetime import timedelta
from typing import NamedTuple

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from nas_mask.base.errors import Interrupted
from nas_mask.base.signals import StopRequest
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import Detections
from nas_mask.training.clock import Position
from nas_mask.training.hardware import keep_freed_memory
from nas_mask.training.module import DetectorTraining
from nas_mask.training.task import DivergedError, Task

_RANK_TIMEOUT = timedelta(minutes=10)


class Fitted(NamedTuple):
    model: Model
    found: list[Detections]
    position: Position
    scoring_began: float


def fit(task: Task) -> Fitted | None:
    """Trains, or goes on from the folder's state. Only the first rank gets a result."""
    keep_freed_memory()
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    placement = task.placement
    with StopRequest() as stop, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        module = DetectorTraining(task, stop)
        trainer = Trainer(
            accelerator=placement.device,
            devices=placement.devices,
            num_nodes=placement.nodes,
            strategy=DDPStrategy(timeout=_RANK_TIMEOUT) if placement.ranks > 1 else "auto",
            # Left to itself inside a Slurm job, Lightning starts one rank and halves the data.
            plugins=[LightningEnvironment()],
            max_epochs=1,
            barebones=True,
            use_distributed_sampler=False,
            default_root_dir=task.folder,
        )
        trainer.fit(module)
    if module.found is None:
        raise Interrupted(f"Saved at step {module.position.step}.", stop.received)
    if not all(tensor.isfinite().all() for tensor in module.trained.network.state_dict().values()):
        raise DivergedError("the weights were no longer finite at the end")
    return (
        Fitted(module.trained, module.found, module.position, module.scoring_began)
        if trainer.is_global_zero
        else None
    )
