"""A job and its result: the two files through which processes talk."""

from pathlib import Path
from typing import Any, Literal

from nas_mask.base.files import read_json, write_json
from nas_mask.base.values import Value, digest
from nas_mask.base.yaml_files import write_yaml
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.deploy.timing import Timing
from nas_mask.metrics.scores import Accuracy

JOB_FILE, RESULT_FILE, MODEL_FILE, LOG_FILE = "job.json", "result.json", "model.ckpt", "log.txt"
MATCHES_FILE, RUN_FILE = "matches.npz", "run.json"


class Job(Value):
    """One training. The architecture and recipe stay JSON, so that reading one needs no torch."""

    format: Literal[1] = 1
    architecture: dict[str, Any]
    recipe: dict[str, Any]
    seed: int
    steps: int | None = None
    seconds: float | None = None
    ranks: int = 1
    dataset: str = DATASET_FILE  # relative to the run
    train_on: str = "train"
    score_on: str = "val"
    init: str | None = None
    detailed: bool = False  # for comparisons: also score midway, and keep the matches
    # A search's candidate is timed and checked against the limits before it trains.
    target: str | None = None
    max_latency: float | None = None
    max_params: int | None = None
    calibration_ms: float | None = None
    choices: dict[str, str] = {}
    # A rung: it is scored after this many of its steps, and keeps its state. At 0 it is only timed.
    stop_at: int | None = None
    continues: str | None = None  # the folder of the rung before, relative to the run

    @property
    def key(self) -> str:
        """The same for jobs that would give the same weights in the end."""
        parts = (self.architecture, self.recipe, self.seed, self.steps, self.ranks, self.train_on)
        return digest([*parts, self.score_on, self.init])

    def save(self, folder: Path) -> None:
        if self.stop_at != 0:  # most candidates are only timed, and each write waits for the disk
            write_yaml(folder / "architecture.yaml", self.architecture)
        write_json(folder / JOB_FILE, self.to_json())

    @classmethod
    def load(cls, folder: Path) -> "Job":
        return cls.parse(read_json(folder / JOB_FILE), folder / JOB_FILE)


class Result(Value):
    state: Literal["complete", "rejected", "failed"]
    cause: str = ""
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

    @property
    def may_pass(self) -> bool:
        """Whether this is a failure worth another try. The same seed would diverge again."""
        return self.state == "failed" and not self.cause.startswith("diverged")

    def save(self, folder: Path) -> None:
        write_json(folder / RESULT_FILE, self.to_json())

    @classmethod
    def load(cls, folder: Path) -> "Result | None":
        path = folder / RESULT_FILE
        return cls.parse(read_json(path), path) if path.exists() else None
