"""A search's folder: its settings, its trials and its timings."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.base.formats import Stored
from nas_mask.base.nfs import exists_now
from nas_mask.base.outputs import OutputFile
from nas_mask.base.progress import log
from nas_mask.base.values import Value, digest
from nas_mask.data.dataset import DATASET_FILE, Dataset
from nas_mask.data.source import DataSource
from nas_mask.deploy.timing import COMMAND_PREFIX
from nas_mask.jobs.board import Board
from nas_mask.jobs.job import RUN_FILE
from nas_mask.metrics.scores import Accuracy
from nas_mask.search.experiment import Experiment
from nas_mask.search.ranking import ranking_score
from nas_mask.search.records import RecordIndex
from nas_mask.search.trial import Record, Trial

SAMPLE_FILE, REPORT_FILE, COMPARISON_FILE = "sample.npz", "report.html", "comparison.json"
TRIALS, RUNGS, REPEATS, FINALISTS = "trials", "rungs", "repeats", "finalists"
SEARCH_JOBS = (TRIALS, RUNGS, REPEATS)
EVERY_JOB = ("",)


class Donor(Value):
    """Weights from an earlier run."""

    choices: dict[str, str]
    file: str  # relative to the run
    digest: str
    steps: int = 0  # of the earlier run's trials


class Settings(Stored):
    KIND = "run"

    study: str
    experiment: Experiment  # with the space resolved
    fingerprint: str
    space_digest: str | None = None  # of the space as the user wrote it
    length_is_derived: bool = False  # from a budget, so that a far larger one may lengthen it
    donors: list[Donor] = []
    missing_backbones: list[str] = []  # left out of the space, as they could not be downloaded
    has_ledger: bool = True  # of its report; see `Run.output`


class Budget(Stored):
    """From the latest `search` command, for the workers that join it."""

    KIND = "budget"

    trials: int | None = None
    seconds: float | None = None
    deadline: float | None = None
    may_lengthen: bool = False  # until the first worker has decided
    storage: str | None = None  # without its password
    wandb: str | None = None


class Timings(Value):
    """From one device: one pass, or passes scaled alike by the calibration network."""

    target: str
    device: str
    calibration_ms: float
    latency_ms: dict[int, float] = {}


class Run:
    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)
        if not exists_now(self.folder / RUN_FILE):
            raise UserError(f"{folder}: is not a search's folder; it has no {RUN_FILE}")
        self.reload()
        self.board = Board(self.folder)
        self._index = RecordIndex(self.folder, (RUNGS, TRIALS), self.ranking_score)

    def reload(self) -> None:
        self.settings = Settings.load(self.folder)
        self.experiment = self.settings.experiment

    def update(self, experiment: dict[str, Any] | None = None, **settings: Any) -> None:
        """Changes fields of the experiment, or of the settings around it."""
        with self.board.lock:
            self.reload()
            changed = self.experiment.to_json() | (experiment or {})
            self.settings.replace(experiment=changed, **settings).save(self.folder)
            self.reload()

    def output(self, name: str) -> OutputFile:
        """The report or the comparison, checked to be ours to replace."""
        if not self.settings.has_ledger:
            with self.board.lock:
                self._start_ledger()
        return OutputFile(self.folder / name, "run")

    def _start_ledger(self) -> None:
        """Versions up to 0.3 kept none, so nothing tells whether their report was edited."""
        self.reload()
        report, aside = self.folder / REPORT_FILE, self.folder / f"earlier-{REPORT_FILE}"
        if not self.settings.has_ledger:
            if report.is_file() and not os.path.lexists(aside):
                report.rename(aside)
                log.info("The report of an earlier version is kept as %s.", aside)
            OutputFile.adopt(self.folder / COMPARISON_FILE, "run")
            self.update(has_ledger=True)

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

    @cached_property
    def _selection_boxes(self) -> dict[str, int]:
        counts = self.searched.class_counts(self.searched.split("selection"))
        return dict(zip(self.searched.classes, counts.tolist(), strict=True))

    def ranking_score(self, accuracy: Accuracy) -> float:
        """What a trial with that accuracy on the selection split is ranked by."""
        boxes = self._selection_boxes if accuracy.per_class else {}
        return ranking_score(accuracy, self.experiment.measure, boxes)

    def dataset_here(self, moved: DataSource | None = None) -> Dataset:
        """`dataset`, where its files lie now, after checking that they are still the same."""
        source = self.experiment.data.moved(moved) if moved else self.experiment.data
        try:
            now = source.prepare()
        except UserError as error:
            advice = "" if moved else ". If the dataset has moved, name its new place with --data"
            raise UserError(f"{error}{advice}") from error
        if changes := self.dataset.differences(now):
            raise UserError(f"{self.folder}: {changes[0]}. Start another search with a new --out")
        return self.dataset.moved_to(now)

    @property
    def budget(self) -> Budget:
        return Budget.find(self.folder) or Budget()

    def records(self, parent: str = TRIALS) -> list[Record]:
        """Those in one folder, by number."""
        return self._index.records(parent)

    def trials(self, superseded: bool = False) -> list[Trial]:
        """By number. The `superseded` are those from before the run's trials were lengthened."""
        timings = self.timings(self.experiment.target)
        calibration_ms = timings.calibration_ms if timings else None
        every = self._index.trials(calibration_ms)
        return every if superseded else [own for own in every if self.is_current(own.latest)]

    def is_current(self, record: Record) -> bool:
        """Whether a job of the search belongs to trials of the run's present length."""
        return record.job.spec.steps == self.experiment.trial_steps

    def timings(self, target: str) -> Timings | None:
        path = self._timings_path(target)
        return Timings.parse(read_json(path), path) if exists_now(path) else None

    def all_timings(self) -> list[Timings]:
        return [Timings.parse(read_json(p), p) for p in self.folder.glob("timings/[!.]*.json")]

    def save_timings(self, timings: Timings) -> None:
        write_json(self._timings_path(timings.target), timings.to_json())

    def _timings_path(self, target: str) -> Path:
        name = f"command-{digest(target)}" if target.startswith(COMMAND_PREFIX) else target
        return self.folder / "timings" / f"{name}.json"
