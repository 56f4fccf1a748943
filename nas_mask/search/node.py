"""This machine's part in a run: its slots, its copy of the data, and its worker."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nas_mask.base.progress import Watcher
from nas_mask.data.cache import prepare_cache
from nas_mask.data.dataset import Dataset
from nas_mask.data.shape import InputShape
from nas_mask.jobs.batch import run_jobs
from nas_mask.jobs.hooks import Hooks
from nas_mask.jobs.job import Job, Result
from nas_mask.jobs.launcher import Launcher
from nas_mask.jobs.resources import Slot, plan_slots, visible_gpus
from nas_mask.jobs.tracking import choose_mode
from nas_mask.jobs.worker import Worker
from nas_mask.search.run import Run


@dataclass
class Node:
    run: Run
    dataset: Dataset
    launcher: Launcher
    slots: list[Slot]
    watch: Watcher
    packed_hooks: str | None = None

    @classmethod
    def join(
        cls,
        run: Run,
        dataset: Dataset,
        launcher: Launcher,
        device: str,
        workers: int | None,
        watch: Watcher,
        hooks: Hooks | None = None,
        ranks: int | None = None,
        most: int | None = None,
    ) -> "Node":
        """`most` is the number of trainings to do, if it is known; fewer get more cores each."""
        gpus, ranks = visible_gpus(device), ranks or run.experiment.gpus_per_trial
        slots = plan_slots(gpus, workers, ranks)
        if most and most < len(slots):
            slots = plan_slots(gpus, most, ranks)
        if run.budget.wandb:
            choose_mode()
        return cls(run, dataset, launcher, slots, watch, hooks.pack() if hooks else None)

    def worker(self) -> Worker:
        options = {"data_place": self.dataset.place, "wandb": self.run.budget.wandb}
        return Worker(self.run.board, self.launcher, self.slots, hooks=self.packed_hooks, **options)

    def train(self, jobs: Mapping[str, Job], deadline: float, what: str) -> dict[str, Result]:
        """Workers that join from now on take these jobs, and start no more trials by the clock."""
        budget = self.run.budget
        if budget.trials is None and (budget.deadline or math.inf) < time.time():
            budget.replace(trials=0, seconds=None).save(self.run.folder)
        self.prepare_cache(self.dataset, [job.spec.architecture["size"] for job in jobs.values()])
        return run_jobs(self.run.board, self.worker(), jobs, deadline, what, self.watch)

    def prepare_cache(self, dataset: Dataset, sizes: Sequence[object], whole: bool = False) -> None:
        shapes = list(map(InputShape.parse, sizes))
        prepare_cache(dataset.moved_to(self.dataset), shapes, whole or bool(self.slots[0].gpus))
