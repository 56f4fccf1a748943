"""A search's folder: its settings, its trials and its timings."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.base.values import Value, digest
from nas_mask.base.yaml_files import read_yaml
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.deploy.timing import COMMAND_PREFIX
from nas_mask.jobs.board import Board
from nas_mask.jobs.records import JOB_FILE, MODEL_FILE, RUN_FILE, Job, Result
from nas_mask.search.experiment import Experiment

FORMAT = 2
_SHIPPED_WITH_FORMAT_1 = Path(__file__).with_name("format1.yaml")
BUDGET_FILE, SAMPLE_FILE = "budget.json", "sample.npz"
TRIALS, RUNGS, REPEATS, FINALISTS = "trials", "rungs", "repeats", "finalists"
SEARCH_JOBS = (TRIALS, RUNGS, REPEATS)
EVERY_JOB = ("",)


class Settings(Value):
    format: Literal[2] = 2
    study: str
    experiment: Experiment  # with the space resolved
    fingerprint: str
    # The shipped spaces and presets that the space drew on, as they were when the run began.
    shipped: dict[str, dict[str, Any]]


class Budget(Value):
    """From the latest `search` command, for the workers that join it."""

    trials: int | None = None
    seconds: float | None = None
    deadline: float | None = None
    storage: str | None = None  # without its password
    wandb: str | None = None


class Timings(Value):
    """One pass on one device."""

    target: str
    device: str
    calibration_ms: float
    latency_ms: dict[int, float] = {}


@dataclass(frozen=True)
class Record:
    number: int
    name: str  # its folder, relative to the run
    job: Job
    result: Result | None

    @property
    def state(self) -> str:
        return self.result.state if self.result else "open"

    @property
    def ended_at_rung(self) -> bool:
        return self.state == "complete" and self.job.stop_at is not None

    @property
    def checkpoint(self) -> str:
        return f"{self.name}/{MODEL_FILE}"


class Run:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not (self.folder / RUN_FILE).is_file():
            raise UserError(f"{folder}: is not a search's folder; it has no {RUN_FILE}")
        self.board = Board(self.folder)
        self._records: dict[str, Record] = {}
        self.reload()

    def reload(self) -> None:
        stored = read_json(self.folder / RUN_FILE)
        if isinstance(stored, dict) and stored.get("format") == 1:
            stored |= {"format": 2, "shipped": read_yaml(_SHIPPED_WITH_FORMAT_1)}
        if isinstance(stored, dict) and stored.get("format") != FORMAT:
            raise UserError(f"{self.folder}: has format {stored.get('format')}; upgrade nas-mask")
        self.settings = Settings.parse(stored, self.folder / RUN_FILE)
        self.experiment = self.settings.experiment

    def update(self, **changes: Any) -> None:
        settings = self.settings.replace(experiment=self.experiment.to_json() | changes)
        write_json(self.folder / RUN_FILE, settings.to_json())
        self.reload()

    @cached_property
    def dataset(self) -> Dataset:
        """With the splits that the run was started with."""
        return Dataset.load(self.folder / DATASET_FILE)

    @cached_property
    def searched_file(self) -> str:
        return SAMPLE_FILE if (self.folder / SAMPLE_FILE).exists() else DATASET_FILE

    @cached_property
    def searched(self) -> Dataset:
        """What trials are trained and scored on: a sample, if the dataset is a large one."""
        is_sample = self.searched_file == SAMPLE_FILE
        return Dataset.load(self.folder / SAMPLE_FILE) if is_sample else self.dataset

    def dataset_here(self, data: Path | str | None = None) -> Dataset:
        """The same, after checking that the files on disk, or at `data`, are still those."""
        source = self.experiment.data.replace(path=str(data)) if data else self.experiment.data
        now = source.prepare()
        if changes := self.dataset.differences(now):
            raise UserError(f"{self.folder}: {changes[0]}. Start another search with a new --out")
        return replace(self.dataset, root=now.root)

    @property
    def budget(self) -> Budget:
        path = self.folder / BUDGET_FILE
        return Budget.parse(read_json(path), path) if path.exists() else Budget()

    def set_budget(self, budget: Budget) -> None:
        write_json(self.folder / BUDGET_FILE, budget.to_json())

    def records(self, kind: str = TRIALS) -> list[Record]:
        """By number. A finished one is read only once."""
        folder, found = self.folder / kind, []
        for entry in os.listdir(folder) if folder.is_dir() else ():
            name = f"{kind}/{entry}"
            record = self._records.get(name)
            if record is None or record.result is None:
                number = re.match(r"\d+", entry)
                if not number or not (folder / entry / JOB_FILE).exists():
                    continue
                job = record.job if record else Job.load(folder / entry)
                record = Record(int(number[0]), name, job, Result.load(folder / entry))
                self._records[name] = record
            found.append(record)
        return sorted(found, key=lambda record: (record.number, record.name))

    def histories(self) -> dict[int, list[Record]]:
        """Each candidate's jobs: its rungs from the lowest up, then its full trial."""
        found: dict[int, list[Record]] = defaultdict(list)
        for record in sorted(self.records(RUNGS), key=lambda r: r.job.stop_at or 0):
            found[record.number].append(record)
        for record in self.records():
            found[record.number].append(record)
        return dict(sorted(found.items()))

    def timings(self, target: str) -> Timings | None:
        path = self._timings_path(target)
        return Timings.parse(read_json(path), path) if path.exists() else None

    def all_timings(self) -> list[Timings]:
        return [Timings.parse(read_json(p), p) for p in self.folder.glob("timings/[!.]*.json")]

    def save_timings(self, timings: Timings) -> None:
        write_json(self._timings_path(timings.target), timings.to_json())

    def _timings_path(self, target: str) -> Path:
        name = f"command-{digest(target)}" if target.startswith(COMMAND_PREFIX) else target
        return self.folder / "timings" / f"{name}.json"
