"""Runs a `DetectorModule` under a Lightning trainer."""

import logging
import warnings
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from nas_mask.base.errors import DivergedError
from nas_mask.training.callbacks.scoring import NEVER, Scored
from nas_mask.training.hardware import keep_freed_memory
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement

_RANK_TIMEOUT = timedelta(minutes=10)


def fit(
    module: DetectorModule,
    placement: Placement,
    folder: Path,
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
) -> Scored:
    """Trains until the module or a callback stops. Returns the scores of its test split."""
    keep_freed_memory()
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        trainer = Trainer(
            accelerator=placement.device,
            devices=placement.devices,
            num_nodes=placement.nodes,
            strategy=DDPStrategy(timeout=_RANK_TIMEOUT) if placement.ranks > 1 else "auto",
            # Left to itself inside a Slurm job, Lightning starts one rank and halves the data.
            plugins=[LightningEnvironment()],
            max_epochs=1,
            max_steps=module.spec.steps or -1,
            val_check_interval=NEVER,  # until a ValidationSchedule says otherwise
            num_sanity_val_steps=0,
            callbacks=list(callbacks),
            logger=list(loggers) or False,
            enable_checkpointing=any(isinstance(own, ModelCheckpoint) for own in callbacks),
            enable_progress_bar=any(isinstance(own, ProgressBar) for own in callbacks),
            enable_model_summary=False,
            inference_mode=False,
            use_distributed_sampler=False,
            default_root_dir=folder,
        )
        if trainer.world_size != placement.ranks:
            raise RuntimeError(f"Lightning has {trainer.world_size} ranks of {placement.ranks}")
        trainer.fit(module)
        if not all(own.isfinite().all() for own in module.learner.averaged.state_dict().values()):
            raise DivergedError("the weights were no longer finite at the end")
        last = module.scoring.latest.get("val")
        if last and last.step == module.position.step and len(set(module.splits.values())) == 1:
            return last
        trainer.test(module, verbose=False)
    return module.scoring.latest["test"]
