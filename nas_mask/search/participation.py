"""One process's part in a run: preparing the node, working, and the closing pass."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nas_mask.base.progress import Progress, Watcher, log
from nas_mask.data.cache import prepare_cache
from nas_mask.data.dataset import Dataset
from nas_mask.data.shape import InputShape
from nas_mask.deploy.targets import check_target
from nas_mask.jobs.batch import run_jobs
from nas_mask.jobs.launcher import Launcher
from nas_mask.jobs.records import Job, Result
from nas_mask.jobs.resources import Slot, plan_slots, visible_gpus
from nas_mask.jobs.tracking import Tracker, choose_mode
from nas_mask.jobs.worker import Worker
from nas_mask.search.agenda import SearchAgenda
from nas_mask.search.front import Entry, as_table, entries, front, front_of
from nas_mask.search.halving import HalvingAgenda
from nas_mask.search.length import choose_steps, measure_step, trial_seconds
from nas_mask.search.retiming import calibrate, pass_seconds, retime_front
from nas_mask.search.run import TRIALS, Run
from nas_mask.search.space import Space
from nas_mask.search.status import status_of

_REFRESH_SECONDS = 1.0
_CLOSING_SECONDS = 3.5  # for saving and for the report


@dataclass
class Participant:
    run: Run
    dataset: Dataset
    launcher: Launcher
    slots: list[Slot]
    watch: Watcher

    @classmethod
    def join(
        cls,
        run: Run,
        dataset: Dataset,
        launcher: Launcher,
        device: str,
        workers: int | None,
        watch: Watcher,
        ranks: int | None = None,
        most: int | None = None,
    ) -> "Participant":
        """`most` is the number of trainings to do, if it is known; fewer get more cores each."""
        gpus, ranks = visible_gpus(device), ranks or run.experiment.gpus_per_trial
        slots = plan_slots(gpus, workers, ranks)
        if most and most < len(slots):
            slots = plan_slots(gpus, most, ranks)
        if run.budget.wandb:
            choose_mode()
        return cls(run, dataset, launcher, slots, watch)

    def worker(self) -> Worker:
        options = {"data_root": str(self.dataset.root), "wandb": self.run.budget.wandb}
        return Worker(self.run.board, self.launcher, self.slots, **options)

    def train(self, jobs: Mapping[str, Job], deadline: float, what: str) -> dict[str, Result]:
        """Workers that join from now on take these jobs, and start no more trials by the clock."""
        budget = self.run.budget
        if budget.trials is None and (budget.deadline or math.inf) < time.time():
            self.run.set_budget(budget.replace(trials=0, seconds=None))
        self._prepare_cache(self.dataset, [job.architecture["size"] for job in jobs.values()])
        return run_jobs(self.run.board, self.worker(), jobs, deadline, what, self.watch)

    def search(self, url: str | None, deadline: float, prefixes: tuple[str, ...]) -> None:
        run, began = self.run, time.time()
        space = Space.parse(run.experiment.space)
        check_target(run.experiment.target)
        self._prepare_cache(run.searched, space.values_of("size"))
        while not self.launcher.ready:  # its imports would disturb the calibration
            self.launcher.poll(0.1)
        timings = calibrate(run)
        self._settle_length(space, deadline - time.time())
        kind = HalvingAgenda if run.experiment.strategy == "halving" else SearchAgenda
        with run.board.lock:
            agenda = kind(run, space, url, timings, prefixes)
        refreshed, closing, done_before = 0.0, 0.0, status_of(run).trials.complete

        def tick(running: dict[str, float]) -> None:
            nonlocal refreshed, closing
            if (now := time.time()) < refreshed + _REFRESH_SECONDS:
                return
            found, refreshed = entries(run), now
            best, closing = front_of(run, found), pass_seconds(run, found)
            counts, wanted = status_of(run).trials, run.budget.trials
            done = (now - began) / (deadline - began) if deadline > began else 1
            left = deadline - now
            under_way = sum(share for job, share in running.items() if job.startswith(TRIALS))
            if wanted and (trained := counts.complete + under_way) > done_before:
                done = max(done, trained / wanted)
                left = min(left, (now - began) * (wanted - trained) / (trained - done_before))
            states = [f"{count} {state}" for state, count in counts.to_json().items() if count]
            summary = "trials: " + (", ".join(states) or "starting")
            self.watch(Progress(summary, min(1, done), left if math.isfinite(left) else None, best))

        def stop_time() -> float:
            return deadline - _CLOSING_SECONDS - closing

        self.worker().work(agenda, stop_time, tick)
        with run.board.lock:
            agenda.finish()

    def close(self) -> list[Entry]:
        """Times the front in one quiet pass."""
        run = self.run
        retime_front(run)
        best = front(run)
        tracker = Tracker(
            run.budget.wandb if best else None, run.board.root.name, "front", run.folder, {}
        )
        tracker.log_table("front", *as_table(best))
        tracker.finish()
        return best

    def _prepare_cache(
        self, dataset: Dataset, sizes: Sequence[object], whole: bool = False
    ) -> None:
        here = replace(dataset, root=self.dataset.root)
        prepare_cache(here, list(map(InputShape.parse, sizes)), whole or bool(self.slots[0].gpus))

    def _settle_length(self, space: Space, seconds: float) -> None:
        run = self.run
        run.reload()
        if run.experiment.trial_steps is None:
            design, pace = space.example(), None
            if math.isfinite(seconds):
                # Or decoding would count towards the pace.
                self._prepare_cache(run.searched, [design.architecture.size], whole=True)
                pace = measure_step(
                    run, design, self.launcher, self.slots[0], str(self.dataset.root)
                )
            steps = choose_steps(run, design, pace, trial_seconds(max(1, seconds), len(self.slots)))
            with run.board.lock:
                run.reload()
                run.update(trial_steps=run.experiment.trial_steps or steps)
        where = "GPU" if self.slots[0].gpus else "CPU"
        log.info(
            "A full trial is %d steps; %d run at a time on the %s.",
            run.experiment.trial_steps,
            len(self.slots),
            where,
        )
