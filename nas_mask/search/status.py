"""How a search stands."""

from collections import Counter

from nas_mask.base.values import Value
from nas_mask.jobs.job import FailureKind
from nas_mask.jobs.pace import Pace, pace_of
from nas_mask.search.run import Run
from nas_mask.search.trial import Trial


class TrialCounts(Value):
    complete: int  # trained to the full length
    stopped: int  # trained to a rung, and not promoted
    screened: int  # timed, and not thought worth training
    running: int
    paused: int  # begun, and waiting for a worker
    failed: int
    rejected: int  # over a limit, and never trained

    @property
    def summary(self) -> str:
        return ", ".join(f"{count} {state}" for state, count in self.to_json().items() if count)


class Activity(Pace):
    """A worker that holds jobs."""

    host: str
    pid: int
    jobs: list[str]

    def __str__(self) -> str:
        shares = {job: f" {share:.0%}" for job, share in self.progress.items()}
        jobs = ", ".join(job + shares.get(job, "") for job in self.jobs)
        pace = (
            f" ({self.device}; {self.steps_per_second:.1f} steps a second; {self.trained} trained, "
            f"{self.trained_per_hour:.1f} an hour)"
        )
        return f"Worker {self.pid} on {self.host}{pace if self.device else ''}: {jobs}"


class Failure(Value):
    trial: int
    kind: FailureKind
    cause: str


class Status(Value):
    trials: TrialCounts
    wanted: int | None
    trial_steps: int | None
    study: str
    workers: list[Activity]
    failures: list[Failure]


def _standing(trial: Trial, running: set[str]) -> str:
    if trial.latest.result is None:
        return "running" if trial.latest.name in running else "paused"
    if trial.is_waiting:
        return "stopped" if trial.scores else "screened"
    return trial.latest.state


def status_of(run: Run) -> Status:
    trials = run.trials()
    held = run.board.held()
    running = {lease.job for lease in held}
    states = Counter(_standing(trial, running) for trial in trials)
    return Status(
        trials=TrialCounts(**{state: states[state] for state in TrialCounts.model_fields}),
        wanted=run.budget.trials,
        trial_steps=run.experiment.trial_steps,
        study=run.settings.study,
        workers=[
            Activity(
                host=host,
                pid=pid,
                jobs=[n.job for n in held if (n.host, n.pid) == (host, pid)],
                **pace_of(run.board, host, pid).to_json(),
            )
            for host, pid in dict.fromkeys((lease.host, lease.pid) for lease in held)
        ],
        failures=[
            Failure(trial=trial.number, kind=result.failure, cause=result.cause)
            for trial in trials
            if (result := trial.latest.result) and result.failure
        ],
    )
