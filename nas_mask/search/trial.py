"""A trial: one candidate of a search, and the jobs that have been spent on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nas_mask.jobs.job import MODEL_FILE, Job, Result
from nas_mask.metrics.scores import Accuracy
from nas_mask.search.space import Choices

SHARED_NOISE = 0.75  # of the variance of the scores that the same weights get at several sizes


@dataclass(frozen=True)
class Record:
    """A job in a run's folder, with its result if it has one."""

    number: int  # of its trial
    name: str  # its folder, relative to the run
    job: Job
    result: Result | None

    @property
    def state(self) -> str:
        return self.result.state if self.result else "open"

    @property
    def checkpoint(self) -> str:
        return f"{self.name}/{MODEL_FILE}"

    @property
    def weights_of(self) -> int | None:
        """The trial that trained its weights at another size, if one did."""
        return int(self.job.weights_of.rpartition("/")[2]) if self.job.weights_of else None


class Trial(NamedTuple):
    """Its number is the same in Optuna. A rung is named by its steps: 0 only measures costs."""

    number: int
    choices: Choices
    costs: dict[str, float]  # latency, params and macs, as far as they are measured
    scores: dict[int, float]  # its ranking score, at each rung that it has trained to
    reached: int | None  # the highest rung that it has finished
    sent_to: int  # the highest rung that it has been sent to
    failed: bool = False
    records: tuple[Record, ...] = ()  # from the lowest rung up
    weights_of: int | None = None

    @classmethod
    def of(
        cls,
        records: Sequence[Record],
        score: Callable[[Accuracy], float],
        calibration_ms: float | None,
    ) -> "Trial":
        costs: dict[str, float] = {}
        if first := records[0].result:
            latency = first.timing and first.timing.at_calibration(calibration_ms or 1)
            measured = {"latency": latency, "params": first.params, "macs": first.macs}
            costs = {name: value for name, value in measured.items() if value}
        done = {r.job.steps: r.result for r in records if r.result and r.state == "complete"}
        return cls(
            number=records[0].number,
            choices=records[0].job.choices,
            costs=costs,
            scores={n: score(own.accuracy) for n, own in done.items() if own.accuracy},
            reached=max(done, default=None),
            sent_to=records[-1].job.steps,
            failed=records[-1].state == "failed",
            records=tuple(records),
            weights_of=records[-1].weights_of,
        )

    @property
    def owner(self) -> int:
        """The trial that trained its weights."""
        return self.number if self.weights_of is None else self.weights_of

    @property
    def latest(self) -> Record:
        return self.records[-1]

    @property
    def is_waiting(self) -> bool:
        """Whether it has finished a rung, and may yet be promoted."""
        return self.latest.state == "complete" and not self.latest.job.is_final
