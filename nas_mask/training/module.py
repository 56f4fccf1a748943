"""The LightningModule: steps, checkpoints, stopping, and scoring at the end."""

import os
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed

from nas_mask.base.errors import UserError
from nas_mask.base.files import write_csv
from nas_mask.base.signals import StopRequest
from nas_mask.data.cache import ImageCache
from nas_mask.data.sampling import PLAN_STEPS, Sampler
from nas_mask.metrics.accuracy import score_images
from nas_mask.models.checkpoint import Model, load_tensors, save_tensors
from nas_mask.models.detections import Detections
from nas_mask.training.batches import Batch, Batches
from nas_mask.training.clock import Clock, Position
from nas_mask.training.graphs import GraphedStep
from nas_mask.training.learner import Learner
from nas_mask.training.quiet import QuietSlot
from nas_mask.training.scoring import detect_cached
from nas_mask.training.task import STATE_FILE, DivergedError, Task

SAVE_VARIABLE = "NAS_MASK_SAVE_SECONDS"
_REPORT_SECONDS, _SCORING_REPORT_SECONDS = 1.0, 30.0
_MIDWAY = 0.75
_FETCHED_AT_ONCE = 64
_LOG_ROWS = 200
_COLUMNS = ("step", "progress", "seconds", "box_loss", "score_loss")


class DetectorTraining(LightningModule):
    """After `fit`, `found` holds the detections on `task.scored`, unless it was stopped."""

    def __init__(self, task: Task, stop: StopRequest) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network = task.model.network
        self.position = Position()
        self.found: list[Detections] | None = None
        self._task, self._stop = task, stop
        self._history: list[list[float]] = []
        self._save_seconds = float(os.environ.get(SAVE_VARIABLE, 20))

    def setup(self, stage: str) -> None:
        task, device, ranks = self._task, self.trainer.strategy.root_device, self.trainer.world_size
        if ranks != task.placement.ranks:
            raise RuntimeError(f"Lightning started {ranks} ranks of {task.placement.ranks}")
        self._cache = ImageCache(task.dataset, task.model.signature.size, torch.get_num_threads())
        sampler = Sampler(
            task.dataset, task.images, self._cache, task.recipe, task.seed, self.global_rank, ranks
        )
        self._batches = Batches(sampler, self._cache, device, task.placement.neighbours)
        self._learner = Learner(task.model, task.recipe, device, task.may_freeze)
        self._take_step: Callable[[Batch], Tensor] = self._learner.step
        if ranks > 1:
            self._take_step = partial(self._learner.step, backward=self.manual_backward)
        elif device.type == "cuda" and task.placement.graphs:
            self._take_step = GraphedStep(self._learner.step)
        self._quiet = QuietSlot(device) if device.type == "cuda" else None
        saved = [p for p in (task.folder / STATE_FILE, task.earlier_state) if p and p.exists()]
        if saved:
            try:
                state = load_tensors(saved[0], "learner")
            except UserError as error:
                raise UserError(f"{error}; delete it to start this training again") from error
            self._learner.load_state_dict(state["learner"])
            self.position, self._history = Position(**state["position"]), state["history"]

    @property
    def trained(self) -> Model:
        return Model(self._learner.averaged, self._task.model.signature, {})

    @property
    def _is_finished(self) -> bool:
        return self.position.progress >= 1 or self.position.step == self._task.stop_at

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return self._learner.optimizers.optimizers

    def train_dataloader(self) -> count:
        # Batches are painted on the device from the step's number, so there is nothing to load.
        return count()

    def on_train_start(self) -> None:
        self._stop.listen()  # Lightning's own handler hangs when every rank gets the signal
        task, self._losses, self._reported = self._task, torch.zeros(2), time.time()
        if task.seconds:  # the clock could not foresee how long these take to decode
            for start in range(0, len(task.scored), _FETCHED_AT_ONCE):
                self._cache.fetch(task.scored[start : start + _FETCHED_AT_ONCE])
                self._beat()
        self._clock = Clock(self.position, task.steps, task.seconds, task.started)
        self._saved, self._reported = time.time(), 0.0

    def on_train_batch_start(self, batch: int, batch_idx: int) -> int | None:
        return -1 if self._is_finished else None

    def training_step(self, tick: int) -> None:
        position, task = self.position, self._task
        if self._quiet:
            self._quiet.give_way()
        batch = self._batches.at(position.step, position.plan_progress)
        self._learner.optimizers.set_progress(position.progress)
        self._losses = self._take_step(batch)
        # Scoring a pixel costs about half of what training on one does.
        pixels = len(task.scored) * task.model.signature.size.area
        self._scoring_steps = 0.6 * pixels / (task.recipe.batch * batch.canvas.area)

    def on_train_batch_end(self, outputs: object, batch: int, batch_idx: int) -> None:
        now = time.time()
        progress = self._clock.next_progress(self._scoring_steps)
        progress, stop = self._largest_of_ranks(progress, bool(self._stop))
        self._clock.advance(progress)
        self._learner.update_average(self.position.step, last=progress >= 1)
        if self._task.score_midway and progress >= _MIDWAY and self.position.midway_map is None:
            self.position.midway_map = score_images(
                self._task.dataset, self._task.scored, self._detect()
            ).map
        due = stop or self._is_finished or now > self._reported + _REPORT_SECONDS
        if due or self.position.step % (4 * PLAN_STEPS) == 0:
            self._check_and_log(report=bool(due))
            at_rung = self.position.step == self._task.stop_at
            if stop or at_rung or now > self._saved + self._save_seconds:
                self._save()
        self.trainer.should_stop = bool(stop)

    def on_train_end(self) -> None:
        if self._is_finished:
            self.scoring_began = time.time()
            self.found = self._detect()
            self._write_log()

    def _detect(self) -> list[Detections]:
        task, rank, ranks = self._task, self.global_rank, self.trainer.world_size
        if ranks > 1:
            for buffer in self._learner.averaged.buffers():
                distributed.broadcast(buffer, 0)
        # Each image goes to exactly one rank; nothing is padded, so nothing is scored twice.
        own = detect_cached(
            self.trained, task.dataset, task.scored[rank::ranks], self._cache, alive=self._beat
        )
        shares = [own] * ranks
        if ranks > 1:
            distributed.all_gather_object(shares, own)
        return [shares[place % ranks][place // ranks] for place in range(len(task.scored))]

    def _beat(self) -> None:
        """Scoring a large split must not look like a hang."""
        if time.time() > self._reported + _SCORING_REPORT_SECONDS:
            self._check_and_log(report=True)

    def _largest_of_ranks(self, *values: float) -> list[float]:
        if self.trainer.world_size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def _check_and_log(self, report: bool) -> None:
        position = self.position
        if not self._losses.isfinite().all():
            raise DivergedError(f"the loss was no longer finite at step {position.step}")
        row = [position.step, position.progress, position.seconds, *self._losses.tolist()]
        if position.progress * _LOG_ROWS >= len(self._history):
            self._history.append([round(value, 4) for value in row])
        if report and self.trainer.is_global_zero:
            self._task.report(dict(zip(_COLUMNS, row, strict=True)))
        if report:
            self._reported = time.time()

    def _save(self) -> None:
        if self.trainer.is_global_zero:
            state = {"position": vars(self.position), "history": self._history}
            save_tensors(
                self._task.folder / STATE_FILE, state | {"learner": self._learner.state_dict()}
            )
            self._write_log()
        self._saved = time.time()

    def _write_log(self) -> None:
        if self.trainer.is_global_zero:
            write_csv(self._task.folder / "metrics.csv", _COLUMNS, self._history)
