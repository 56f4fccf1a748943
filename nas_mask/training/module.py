"""The LightningModule of a detector."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor, distributed

from nas_mask.base.outputs import OutputFile
from nas_mask.data.cache import ImageCache
from nas_mask.data.dataset import Dataset
from nas_mask.data.provenance import Provenance
from nas_mask.data.sampling import Sampler
from nas_mask.metrics.accuracy import score_images
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import Detections
from nas_mask.training.batches import Batches
from nas_mask.training.callbacks.scoring import Scoring
from nas_mask.training.clock import Clock, Position
from nas_mask.training.convergence import Convergence
from nas_mask.training.graphs import GraphedStep
from nas_mask.training.learner import Learner
from nas_mask.training.placement import Placement
from nas_mask.training.quiet import QuietSlot
from nas_mask.training.recipe import Recipe
from nas_mask.training.scoring import detect_cached, fixed_sample, has_boxes
from nas_mask.training.spec import TrainSpec
from nas_mask.training.teacher import MOST_IMAGES, Teacher

_FETCHED_AT_ONCE = 64
_TUNING_IMAGES, _TUNING_PIXELS = (8, 64), 64 * 1024**2  # for the threshold: fewer of large inputs
_STEPS_PER_TAUGHT, _TEACHER_SHARE = 8, 1 / 6  # steps for each image; share of the time


class DetectorModule(LightningModule):
    """Trains a `TrainSpec` under any Lightning `Trainer`, and stops it at the spec's length.

    It brings its own batches. The whole training is one epoch. Validation and testing score the
    running average of the weights (EMA), and log `val/map`, `val/map50` and their `test/` twins.

    Attributes:
        network: The `nn.Module` that is being trained.
        position: The step, and the share of the training that is done.
    """

    def __init__(
        self,
        spec: TrainSpec,
        dataset: Dataset,
        val_split: str = "val",
        test_split: str = "test",
        init: Model | None = None,
        data_settings: Mapping[str, Any] | None = None,
        placement: Placement | None = None,
        started: float | None = None,
    ) -> None:
        """`started` is when a timed spec's seconds began, by default at the first step."""
        super().__init__()
        self.automatic_optimization = False
        self.spec, self.dataset, self.recipe = spec, dataset, Recipe.parse(spec.recipe)
        self.splits = {"val": val_split, "test": test_split}
        self._images = dataset.split(spec.train_on)
        torch.manual_seed(spec.seed)
        architecture = Architecture.parse(spec.architecture)
        model = Model.for_data(architecture, dataset, self._images, init)
        earlier = [init.signature.provenance] if init and init.signature.provenance else []
        seen = Provenance.of(dataset.digests[self._images], dict(data_settings or {}), earlier)
        self.network, self.signature = model.network, model.signature.replace(provenance=seen)
        self.position, self.losses, self.scoring = Position(), torch.zeros(2), Scoring()
        self.heartbeat: Callable[[], None] = lambda: None  # hears of long work between steps
        self.val_sample: int | None = None  # how many images to validate on, if not all
        self._may_freeze = bool(init or architecture.pretrained)
        self._placement, self._started = placement or Placement(), started
        self._learner: Learner | None = None

    @property
    def learner(self) -> Learner:
        assert self._learner is not None, "no trainer has set this module up yet"
        return self._learner

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network(images)

    def setup(self, stage: str) -> None:
        if self._learner:
            return
        spec, device, ranks = self.spec, self.trainer.strategy.root_device, self.trainer.world_size
        self._cache = ImageCache(self.dataset, self.signature.size, torch.get_num_threads())
        sampler = Sampler(
            self.dataset, self._images, self._cache, self.recipe, spec.seed, self.global_rank, ranks
        )
        self._step_pixels = sampler.batch_at(0) * sampler.canvas_at(0).area
        self._batches = Batches(sampler, self._cache, device, self._placement.neighbours)
        model = Model(self.network, self.signature, {})
        self._learner = learner = Learner(model, self.recipe, device, self._may_freeze)
        self.distillation = learner.distillation  # so that DDP averages its gradients too
        self._step: Callable[..., Tensor] = partial(learner.step, backward=self.manual_backward)
        if device.type == "cuda" and ranks == 1 and self._placement.graphs:
            self._step = GraphedStep(learner.step, lambda: learner.frozen)
        self._quiet = QuietSlot(device) if device.type == "cuda" else None

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.learner.optimizers.optimizers

    def configure_callbacks(self) -> list[Callback]:
        return [self.scoring]

    def train_dataloader(self) -> count:
        # Batches are painted on the device from the step's number, so there is nothing to load.
        return count()

    def val_dataloader(self) -> range:
        # One batch holds a rank's whole share, so that ranks need no padding to stay in step.
        return range(1)

    def test_dataloader(self) -> range:
        return range(1)

    def on_train_start(self) -> None:
        if self.spec.seconds:  # the clock could not foresee how long these take to decode
            scored = np.concatenate(self._final_images())
            for start in range(0, len(scored), _FETCHED_AT_ONCE):
                self._cache.fetch(scored[start : start + _FETCHED_AT_ONCE])
                self.heartbeat()
        spec, started = self.spec, self._started or time.time()
        self._consult_teacher(started)
        self._clock = Clock(self.position, spec.steps, spec.seconds, started)
        self._convergence = Convergence(self.position, self.largest_of_ranks)
        self._closing_steps = self.cost_in_steps(sum(map(len, self._final_images())))
        self._count_steps()

    def on_train_batch_start(self, batch: int, batch_idx: int) -> int | None:
        return -1 if self.position.progress >= 1 else None

    def training_step(self, tick: int) -> None:
        position, learner = self.position, self.learner
        if self._quiet:
            self._quiet.give_way()
        learner.set_progress(position.progress)
        self.losses = self._step(self._batches.at(position.step, position.plan_progress))
        progress = self._clock.next_progress(self._closing_steps)
        self._clock.advance(self.largest_of_ranks(progress) if self.spec.seconds else progress)
        if self.spec.converges:
            self._convergence.hear(self.losses)
        learner.update_average(position.step, last=position.progress >= 1)
        self._count_steps()
        if position.progress >= 1:
            self.trainer.should_stop = True

    def validation_step(self, tick: int) -> dict[str, Any]:
        return self._detect_share("val")

    def test_step(self, tick: int) -> dict[str, Any]:
        return self._detect_share("test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(learner=self.learner.state_dict(), position=dict(vars(self.position)))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.learner.load_state_dict(checkpoint["learner"])
        self.position = Position(**checkpoint["position"])

    def publish(self, metrics: dict[str, float]) -> None:
        """Gives metrics to callbacks and loggers. Unlike `log`, it costs later steps nothing."""
        self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in metrics.items()})
        for logger in self.trainer.loggers:
            logger.log_metrics(metrics, self.position.step)

    def cost_in_steps(self, images: int) -> float:
        """Of scoring so many images. A scored pixel costs about half of a trained one."""
        return 0.6 * images * self.signature.size.area / self._step_pixels

    def largest_of_ranks(self, value: float) -> float:
        if self.trainer.world_size == 1:
            return value
        tensor = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.item()

    def trained_model(self, hardware: str = "an unnamed machine") -> Model:
        """The averaged weights. Their threshold is tuned on training images, never scored ones."""
        images, signature = self._tuning_images(), self.signature
        if has_boxes(self.dataset, images):
            threshold = score_images(self.dataset, images, self._detect(images)).threshold
            signature = signature.replace(threshold=threshold)
        origin = self.spec.model_dump(include={"seed", "recipe", "train_on"})
        origin |= {"images": len(self._images), "hardware": hardware}
        return Model(self.learner.averaged, signature.replace(steps=self.position.step), origin)

    def save(self, path: Path | str) -> None:
        """Writes a checkpoint that `export`, `evaluate` and `predict` take."""
        with OutputFile(path, "model").writing() as scratch:
            self.trained_model().save(scratch)

    def _consult_teacher(self, started: float) -> None:
        """On as many images as the training's length can pay for."""
        if self.distillation and (name := self.recipe.teacher):
            spec, left = self.spec, 1 - self.position.progress
            teacher = Teacher(name, self.dataset, self._images, self.signature.size, self.device)
            most = max(1, spec.steps // _STEPS_PER_TAUGHT) if spec.steps else MOST_IMAGES
            deadline = started + _TEACHER_SHARE * left * spec.seconds if spec.seconds else math.inf
            features = teacher.features(most, deadline, self.heartbeat)
            self.distillation.learn_from(features, self._cache.offsets)

    def _final_images(self) -> list[np.ndarray]:
        names: Iterable[str] = set(self.splits.values()) & set(self.dataset.splits)
        return [*map(self.dataset.split, names), self._tuning_images()]

    def _tuning_images(self) -> np.ndarray:
        count = np.clip(_TUNING_PIXELS // self.signature.size.area, *_TUNING_IMAGES)
        return fixed_sample(self.dataset, self._images, int(count))

    def _detect_share(self, stage: str) -> dict[str, Any]:
        if (ranks := self.trainer.world_size) > 1:
            for buffer in self.learner.averaged.buffers():
                distributed.broadcast(buffer, 0)
        images = self.dataset.split(self.splits[stage])
        if stage == "val" and self.val_sample:
            images = fixed_sample(self.dataset, images, self.val_sample)
        images = images[self.global_rank :: ranks]
        return {"images": images, "detections": self._detect(images)}

    def _detect(self, images: np.ndarray) -> list[Detections]:
        model = Model(self.learner.averaged, self.signature, {})
        return detect_cached(model, self.dataset, images, self._cache, alive=self.heartbeat)

    def _count_steps(self) -> None:
        """Lightning counts its own calls of optimisers; ours step together, inside a CUDA graph."""
        loop = self.trainer.fit_loop.epoch_loop
        loop.manual_optimization.optim_step_progress.total.completed = self.position.step
        loop._batches_that_stepped = max(0, self.position.step - 1)  # the loop then adds one
