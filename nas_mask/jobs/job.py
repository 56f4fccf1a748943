"""A job and its result: the two files through which processes talk."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from nas_mask.base.formats import Stored
from nas_mask.base.values import Value
from nas_mask.base.yaml_files import write_yaml
from nas_mask.data.provenance import Provenance
from nas_mask.deploy.timing import Timing
from nas_mask.metrics.scores import Accuracy
from nas_mask.training.spec import TrainSpec

JOB_FILE, RESULT_FILE, RUN_FILE, LOG_FILE = "job.json", "result.json", "run.json", "log.txt"
MODEL_FILE, STATE_FILE, MATCHES_FILE = "model.ckpt", "state.ckpt", "matches.npz"
ARCHITECTURE_FILE = "architecture.yaml"

FailureKind = Literal["diverged", "error", "out_of_memory", "killed", "timed_out"]


class Limits(Value):
    """What a search's candidate is checked against before it trains."""

    max_latency: float | None = None
    max_params: int | None = None
    calibration_ms: float | None = None  # the pace of the machine that the latency is meant for


class Job(Stored):
    """One process's work on a spec.

    A `measure` job finds the costs and trains nothing. A `rung` trains for the first `rung_steps`,
    scores, and keeps its state. A `full` job trains to the end, scores, and saves the model.
    A `resized` job does so without training, with the weights of a full one at another input size.
    """

    KIND = "job"

    kind: Literal["measure", "rung", "full", "resized"] = "full"
    spec: TrainSpec
    rung_steps: PositiveInt | None = None
    continues: str | None = None  # the folder of the job before, relative to the run
    weights_of: str | None = None  # the folder of a resized job's full one, relative to the run
    init: str | None = None  # where the spec's initial weights lie, absolute or in the run
    init_provenance: Provenance | None = None  # an old checkpoint does not hold its own
    score_on: str = "val"
    detailed: bool = False  # for comparisons: also score midway, and keep the matches
    target: str | None = None  # where to time it first
    limits: Limits = Limits()
    choices: dict[str, str] = {}
    data_settings: dict[str, Any] | None = {}  # for the model to remember; None if unknown

    @model_validator(mode="after")
    def _rung_has_steps(self) -> Self:
        if (self.kind == "rung") != bool(self.rung_steps):
            raise ValueError("rung_steps go with the kind 'rung', and only with it")
        if (self.kind == "resized") != bool(self.weights_of):
            raise ValueError("weights_of goes with the kind 'resized', and only with it")
        return self

    @property
    def steps(self) -> int:
        """Those that it trains up to; 0 if they depend on the clock."""
        return (self.spec.steps if self.is_final else self.rung_steps) or 0

    @property
    def is_final(self) -> bool:
        """Whether it leaves a model behind."""
        return self.kind in ("full", "resized")

    def save(self, folder: Path) -> None:
        if self.kind != "measure":  # most candidates are only timed, and each write waits
            write_yaml(folder / ARCHITECTURE_FILE, self.spec.architecture)
        super().save(folder)


class Result(Stored):
    KIND = "result"

    state: Literal["complete", "rejected", "failed"]
    failure: FailureKind | None = None
    cause: str = ""  # of a rejection or a failure, in words
    finished: float
    host: str = ""
    hardware: str = ""
    params: int | None = None
    macs: int | None = None
    timing: Timing | None = None
    steps: int = 0
    seconds: float = 0  # of training itself
    startup_seconds: float = 0
    scoring_seconds: float = 0
    accuracy: Accuracy | None = None
    midway_map: float | None = None
    converged: bool = False  # its loss levelled off, in a training that watches for that

    @property
    def is_transient(self) -> bool:
        """Whether it failed in a way that a neighbour or another machine may have caused."""
        return self.failure in ("out_of_memory", "killed", "timed_out")

    @property
    def is_retryable(self) -> bool:
        """Whether it may pass once the user has mended something. A seed diverges again."""
        return self.failure not in (None, "diverged")
