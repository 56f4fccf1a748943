"""What a trial's process does: read a job, screen it, train it, write a result."""

import os
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.machine import processor_name
from nas_mask.base.progress import log
from nas_mask.data.dataset import Dataset
from nas_mask.deploy.targets import time_networks
from nas_mask.jobs.records import MATCHES_FILE, MODEL_FILE, RESULT_FILE, Job, Result
from nas_mask.jobs.tracking import Tracker
from nas_mask.metrics.accuracy import score_images
from nas_mask.metrics.cost import count_macs, count_params
from nas_mask.metrics.resampling import Matches
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.training.fitting import Fitted, fit
from nas_mask.training.recipe import Recipe
from nas_mask.training.task import STATE_FILE, DivergedError, Placement, Task

_LEAST_ADOPTED = 0.3


@dataclass(frozen=True)
class Trial:
    root: Path  # holds the dataset's index
    folder: Path
    placement: Placement
    data_root: str | None = None  # where the images lie now, if not where the index says
    wandb: str | None = None
    started: float = field(default_factory=time.time)
    report: Callable[[dict[str, float]], None] = lambda metrics: None

    def run(self) -> bool:
        """Whether this rank settled the job. Raises on a full disk or a request to stop."""
        facts: dict[str, Any] = {"host": socket.gethostname()}
        keeps_state = False
        try:
            job = Job.load(self.folder)
            self._work(job, facts)
            keeps_state = bool(job.stop_at)
        except DiskError:
            raise
        except Exception as error:
            if (cause := _own_fault(error)) is None:
                if self.placement.ranks > 1:
                    raise  # most likely another rank died; the worker tries again
                traceback.print_exc()
            facts.update(state="failed", cause=cause or f"{type(error).__name__}: {error}"[:500])
        if "state" in facts and not (self.folder / RESULT_FILE).exists():
            result = Result(**facts, finished=time.time())
            result.save(self.folder)
            if not (result.may_pass or keeps_state):
                (self.folder / STATE_FILE).unlink(missing_ok=True)
        return "state" in facts

    def _work(self, job: Job, facts: dict[str, Any]) -> None:
        dataset = Dataset.load(self.root / job.dataset)
        dataset = replace(dataset, root=Path(self.data_root or dataset.root))
        architecture, images = Architecture.parse(job.architecture), dataset.split(job.train_on)
        torch.manual_seed(job.seed)
        model = Model.for_data(architecture, dataset, images)
        leads = os.environ.get("RANK", "0") == "0" or self.placement.ranks == 1
        resumes = bool(job.continues) or (self.folder / STATE_FILE).exists()
        if leads and (cause := _screen(job, model, facts)) and not resumes:
            facts.update(state="rejected", cause=cause)
            return
        if job.stop_at == 0:
            facts.update({"state": "complete"} if leads else {})
            return
        if job.init and not resumes:
            _adopt(model, Path(job.init))
        name = str(self.folder.relative_to(self.root)) if self.folder != self.root else "train"
        tracker = Tracker(
            self.wandb if leads else None, self.root.name, name, self.folder, job.to_json()
        )

        def report(metrics: dict[str, float]) -> None:
            facts.setdefault("startup_seconds", time.time() - self.started)
            tracker.log(metrics)
            self.report(metrics)

        task = Task(
            model=model,
            recipe=Recipe.parse(job.recipe),
            dataset=dataset,
            images=images,
            scored=dataset.split(job.score_on),
            seed=job.seed,
            steps=job.steps,
            seconds=job.seconds,
            folder=self.folder,
            may_freeze=bool(job.init or architecture.pretrained),
            placement=self.placement,
            started=self.started,
            score_midway=job.detailed,
            stop_at=job.stop_at,
            earlier_state=self.root / job.continues / STATE_FILE if job.continues else None,
            report=report,
        )
        try:
            if fitted := fit(task):
                facts |= self._conclude(job, task, fitted)
                latency = facts["timing"].latency_ms if "timing" in facts else None
                costs = {"params": facts["params"], "macs": facts["macs"], "latency_ms": latency}
                tracker.log(facts["accuracy"].model_dump(include={"map50", "map"}) | costs)
        finally:
            tracker.finish()

    def _conclude(self, job: Job, task: Task, fitted: Fitted) -> dict[str, Any]:
        """Scores and saves the model. Returns the result's fields."""
        dataset, position, hardware = task.dataset, fitted.position, self._hardware()
        accuracy = score_images(dataset, task.scored, fitted.found)
        scoring_seconds = time.time() - fitted.scoring_began
        if job.detailed:
            truths = [dataset.truth(image) for image in task.scored]
            Matches.of(truths, fitted.found, len(dataset.classes)).save(self.folder / MATCHES_FILE)
        if job.stop_at is None:
            origin = job.model_dump(include={"seed", "recipe", "train_on"})
            origin |= {"images": len(task.images), "hardware": hardware}
            learnt = {"threshold": accuracy.threshold, "steps": position.step}
            signature = task.model.signature.replace(**learnt)
            Model(fitted.model.network, signature, origin).save(self.folder / MODEL_FILE)
        return {
            "state": "complete",
            "steps": position.step,
            "seconds": position.seconds,
            "scoring_seconds": scoring_seconds,
            "accuracy": accuracy,
            "midway_map": position.midway_map,
            "hardware": hardware,
        }

    def _hardware(self) -> str:
        if self.placement.device == "cuda":
            return f"{self.placement.ranks} x {torch.cuda.get_device_name()}"
        return f"{self.placement.ranks * torch.get_num_threads()} threads of {processor_name()}"


def _screen(job: Job, model: Model, facts: dict[str, Any]) -> str | None:
    """Measures the costs, cheapest first. Returns which limit the candidate is over, if any."""
    facts["params"] = count_params(model.network)
    if job.max_params and facts["params"] > job.max_params:
        return f"{facts['params']:,} parameters are over the limit of {job.max_params:,}"
    facts["macs"] = count_macs(model.network)
    if job.target:
        facts["timing"] = timing = time_networks(job.target, [model.network])[0]
        latency = timing.at_calibration(job.calibration_ms or timing.calibration_ms)
        if job.max_latency and latency > job.max_latency:
            return f"{latency:.2f} ms is over the limit of {job.max_latency:g} ms"
    return None


def _adopt(model: Model, path: Path) -> None:
    share = model.adopt(Model.load(path))
    if share < _LEAST_ADOPTED:
        raise UserError(f"{path}: only {share:.0%} of the weights fit; it is another architecture")
    log.info("Starting from %s, which fills %.0f%% of the weights.", path, 100 * share)


def _own_fault(error: Exception) -> str | None:
    """The cause in the user's words, for the failures that we expect."""
    if isinstance(error, DivergedError):
        return f"diverged: {error}"
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return f"out of memory: {str(error)[:200]}"
    return str(error) if isinstance(error, UserError) else None
