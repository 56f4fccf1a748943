"""What a job's process does: read the job, measure it, train it, and write its result."""

import os
import socket
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from nas_mask.base.errors import DivergedError, MemoryShortError, SurroundingsError, UserError
from nas_mask.base.files import file_digest
from nas_mask.base.machine import processor_name
from nas_mask.base.nfs import exists_now
from nas_mask.base.outputs import OutputFile
from nas_mask.base.signals import StopRequest
from nas_mask.data.dataset import Dataset
from nas_mask.data.visibility import check_visible
from nas_mask.deploy.evaluation import detect_quantised, score_split
from nas_mask.jobs.hooks import Hooks
from nas_mask.jobs.job import MATCHES_FILE, MODEL_FILE, RESULT_FILE, STATE_FILE, Job, Result
from nas_mask.jobs.measuring import measure, over_limit
from nas_mask.jobs.midway import MidwaySchedule, midway_map
from nas_mask.jobs.resizing import detect_timed, resized
from nas_mask.jobs.scorer import JobModule
from nas_mask.jobs.tracking import Tracker
from nas_mask.metrics.accuracy import score
from nas_mask.metrics.resampling import Matches
from nas_mask.metrics.stored import DETECTIONS_FILE, save_detections
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import Detections
from nas_mask.models.network import Network
from nas_mask.training.callbacks.logging import METRICS_FILE, MetricsLog, Report
from nas_mask.training.callbacks.saving import StateCheckpoint
from nas_mask.training.callbacks.scoring import MOST_INTERVALS, Scored, ValidationSchedule
from nas_mask.training.callbacks.stopping import StopAtStep, StopOnSignal
from nas_mask.training.fitting import fit
from nas_mask.training.hardware import is_device_fault
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement
from nas_mask.training.scoring import fixed_sample

TRAINING_OUTPUT = "training"
_FEWEST_RUNG_IMAGES, _RUNG_IMAGES_PER_STEP = 128, 2
Facts = dict[str, Any]  # the fields of the result, as they become known


@dataclass(frozen=True)
class JobRunner:
    root: Path  # holds the dataset's index
    folder: Path
    placement: Placement
    data_place: Sequence[str] = ()  # where the images lie now, if not where the index says
    wandb: str | None = None
    hooks: Hooks = field(default_factory=Hooks)
    started: float = field(default_factory=time.time)
    report: Report = lambda metrics: None

    def run(self) -> bool:
        """Returns whether this rank wrote a result.

        Faults that say nothing about the job are raised, and leave it open with its state: a
        `SurroundingsError`, a `MemoryShortError`, or a request to stop.
        """
        with ExitStack() as after_the_result:  # a logger may take long to close, or hang
            return self._run(after_the_result)

    def _run(self, closing: ExitStack) -> bool:
        job, facts = Job.load(self.folder), {"host": socket.gethostname()}
        try:
            self._work(job, facts, closing)
        except SurroundingsError:
            raise
        except OSError as error:
            raise SurroundingsError(f"{self.folder}: {error}") from error
        except DivergedError as error:
            facts.update(state="failed", failure="diverged", cause=f"diverged: {error}")
        except UserError as error:
            facts.update(state="failed", failure="error", cause=str(error))
        except Exception as error:
            if _is_out_of_memory(error):
                raise MemoryShortError(f"out of memory: {str(error)[:200]}") from error
            if is_device_fault(error):
                raise SurroundingsError(f"the GPU cannot be used: {str(error)[:200]}") from error
            if self.placement.ranks > 1:
                raise  # most likely another rank died; the worker tries again
            traceback.print_exc()
            cause = f"{type(error).__name__}: {error}"[:500]
            facts.update(state="failed", failure="error", cause=cause)
        if "state" in facts and not exists_now(self.folder / RESULT_FILE):
            result = Result.parse(facts | {"finished": time.time()})
            result.save(self.folder)
            if not (result.is_retryable or (job.kind == "rung" and result.state == "complete")):
                (self.folder / STATE_FILE).unlink(missing_ok=True)
        return "state" in facts

    @property
    def _leads(self) -> bool:
        return self.placement.ranks == 1 or os.environ.get("RANK", "0") == "0"

    @property
    def _name(self) -> str:
        return str(self.folder.relative_to(self.root)) if self.folder != self.root else "train"

    def _work(self, job: Job, facts: Facts, closing: ExitStack) -> None:
        with _blaming_surroundings():  # a plugin that this worker lacks, or a file that has gone
            architecture = Architecture.parse(job.spec.architecture)
            dataset = Dataset.load(self.root / job.spec.dataset)
            dataset = dataset.at(self.data_place or dataset.place)
            init = _initial_weights(job, self.root)
        if self._leads:
            facts |= measure(job, network := Network(architecture, len(dataset.classes)))
            # Once it has begun, a noisier timing must not undo it.
            begun = job.continues or exists_now(self.folder / STATE_FILE)
            cause = over_limit(job.limits, facts) or _too_coarse(job, dataset, architecture)
            if cause and not begun:
                facts.update(state="rejected", cause=cause)
                return
            if job.kind == "resized":
                facts |= self._resize(job, network, dataset)
            elif job.kind == "measure":
                facts.update(state="complete")
        if job.kind in ("measure", "resized"):
            return
        if job.kind == "rung":
            dataset = _with_rung_sample(dataset, job)
        # No callback may steer by the test split. A comparison has none, and needs its own curve.
        curve_on = "val" if job.score_on == "test" and not job.detailed else job.score_on
        module = JobModule(
            job.spec, dataset, curve_on, job.score_on, init, job.data_settings, self.placement,
            self.started,
        )  # fmt: skip
        config = job.model_dump(mode="json", exclude={"init", "init_provenance"})
        project = self.wandb if self._leads else None
        tracker = Tracker(project, self.root.name, self._name, self.folder, config)
        closing.callback(tracker.finish)

        def report(metrics: dict[str, float]) -> None:
            facts.setdefault("startup_seconds", time.time() - self.started)
            tracker.log(metrics)
            self.report(metrics)

        scored = self._train(job, module, report)
        if self._leads:
            facts |= self._conclude(job, module, scored)
            latency = facts["timing"].latency_ms if "timing" in facts else None
            costs = {"params": facts["params"], "macs": facts["macs"], "latency_ms": latency}
            tracker.log(facts["accuracy"].model_dump(include={"map50", "map"}) | costs)

    def _train(self, job: Job, module: DetectorModule, report: Report) -> Scored:
        with _blaming_surroundings():
            callbacks = self.hooks.callbacks_for(self._name)
            loggers = self.hooks.loggers_for(self._name, one_of_many=self.folder != self.root)
        metrics = MetricsLog(lambda: self._writing(METRICS_FILE), report)
        earlier = self.root / job.continues / STATE_FILE if job.continues else None
        earlier = earlier if earlier and exists_now(earlier) else None
        checkpoint = StateCheckpoint(self.folder / STATE_FILE, metrics, earlier)
        intervals = MOST_INTERVALS if callbacks else None
        schedule = (MidwaySchedule if job.detailed else ValidationSchedule)(intervals)
        at_rung = [StopAtStep(job.steps)] if job.kind == "rung" else []
        with StopRequest() as stop:
            own = [*at_rung, schedule, metrics, checkpoint, StopOnSignal(stop, checkpoint)]
            scored = fit(module, self.placement, self.folder, [*own, *callbacks], loggers)
            if job.kind == "rung":
                checkpoint.save(module)
            elif self._leads:
                metrics.write()
        return scored

    def _conclude(self, job: Job, module: DetectorModule, scored: Scored) -> Facts:
        """Saves what the job leaves behind. Returns the result's fields."""
        classes, threshold = module.dataset.classes, module.signature.threshold
        if job.detailed:
            Matches.of(scored.truths, scored.found, len(classes)).save(self.folder / MATCHES_FILE)
        if job.kind == "full":
            model = module.trained_model(self._hardware())
            threshold = model.signature.threshold
            scored = scored._replace(found=self._keep(job, model, module.dataset, scored.found))
        return {
            "state": "complete",
            "steps": module.position.step,
            "seconds": module.position.seconds,
            "scoring_seconds": scored.seconds,
            "accuracy": score(scored.truths, scored.found, classes, threshold),
            "midway_map": midway_map(module, scored) if job.detailed else None,
            "converged": module.position.last_step is not None,
            "hardware": self._hardware(),
        }

    def _resize(self, job: Job, network: Network, dataset: Dataset) -> Facts:
        if not exists_now(checkpoint := self.root / str(job.weights_of) / MODEL_FILE):
            return {"state": "rejected", "cause": f"the weights of {job.weights_of} were removed"}
        model = resized(checkpoint, network)
        found, seconds = detect_timed(model, dataset, job.score_on, self.placement.device)
        found = self._keep(job, model, dataset, found)
        return {
            "state": "complete",
            "steps": job.steps,
            "scoring_seconds": seconds,
            "accuracy": score_split(found, dataset, job.score_on, model.signature.threshold),
            "hardware": self._hardware(),
        }

    def _keep(
        self, job: Job, model: Model, dataset: Dataset, found: list[Detections]
    ) -> list[Detections]:
        """Saves a final model. Returns the detections that count for it."""
        if job.score_on == "selection":  # so that a search prefers what quantises well
            found = detect_quantised(job.target, model, dataset, job.score_on) or found
        if self.folder != self.root:  # for the run's report
            save_detections(self.folder / DETECTIONS_FILE, found)
        with self._writing(MODEL_FILE) as path:
            model.save(path)
        return found

    @contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        """A training's own folder is the user's `--out`. The jobs' folders in a run are ours."""
        if self.folder != self.root:
            yield self.folder / name
            return
        with (
            _blaming_surroundings(),
            OutputFile(self.folder / name, TRAINING_OUTPUT).writing() as p,
        ):
            yield p

    def _hardware(self) -> str:
        if self.placement.device == "cuda":
            return f"{self.placement.ranks} x {torch.cuda.get_device_name()}"
        return f"{self.placement.ranks * torch.get_num_threads()} threads of {processor_name()}"


def _with_rung_sample(dataset: Dataset, job: Job) -> Dataset:
    """Scoring a whole split could take longer than the rung's few steps."""
    count = max(_FEWEST_RUNG_IMAGES, _RUNG_IMAGES_PER_STEP * job.steps)
    sample = fixed_sample(dataset, dataset.split(job.score_on), count)
    return replace(dataset, splits={**dataset.splits, job.score_on: sample})


def _too_coarse(job: Job, dataset: Dataset, architecture: Architecture) -> str | None:
    """A search's smaller inputs may lose objects that its larger ones still show."""
    try:
        if job.choices:
            check_visible(dataset, job.spec.train_on, architecture.size)
    except UserError as error:
        return str(error)
    return None


def _initial_weights(job: Job, root: Path) -> Model | None:
    if job.init is None:
        return None
    model = Model.load(path := root / job.init)
    if file_digest(path) != job.spec.init:
        raise UserError(f"{path}: has changed since the training began")
    if job.init_provenance:
        model.signature = model.signature.replace(provenance=job.init_provenance)
    return model


@contextmanager
def _blaming_surroundings() -> Iterator[None]:
    try:
        yield
    except SurroundingsError:
        raise
    except UserError as error:
        raise SurroundingsError(str(error)) from error


def _is_out_of_memory(error: Exception) -> bool:
    by_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    # torch's CPU allocator and the CUDA libraries raise plain RuntimeErrors.
    signs = ("allocate memory", "out of memory", "ALLOC_FAILED")
    return by_type or any(sign in str(error) for sign in signs)
