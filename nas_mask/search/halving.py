"""The halving strategy's agenda: most candidates are only timed, or trained for a short rung."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nas_mask.jobs.records import Job, Result
from nas_mask.search.agenda import SearchAgenda
from nas_mask.search.candidates import Candidate, candidate_from, rung_of, rung_steps
from nas_mask.search.front import complete_trials
from nas_mask.search.pareto import non_dominated
from nas_mask.search.promotion import next_to_promote, screened_one_in
from nas_mask.search.run import REPEATS, RUNGS, TRIALS, Record, Run, Timings
from nas_mask.search.space import Choices, Space
from nas_mask.search.study import Study
from nas_mask.training.task import STATE_FILE

KEPT_STATES = 40
# When so many trials are complete, the first is trained again with another seed.
REPEATS_AT = (5, 20, 32, 48)
_SAMPLER_EVERY = 2  # the other proposals vary a member of the front


class HalvingAgenda(SearchAgenda):
    def __init__(
        self, run: Run, space: Space, url: str | None, timings: Timings, prefixes: tuple[str, ...]
    ) -> None:
        super().__init__(run, space, url, timings, prefixes)
        experiment = run.experiment
        assert experiment.trial_steps is not None
        self._rungs = rung_steps(experiment.trial_steps)
        limits = {"latency": experiment.max_latency, "params": self._max_params, "macs": None}
        self._limits = {cost: limits[cost] for cost in limits if cost in experiment.objectives}
        self._starts = space.starting_points()
        # The stored study hears of full trials alone. The sampler learns from the first rung.
        self._proposer = Study(run, space, None, stored=False)

    def extend(self) -> bool:
        histories = self._run.histories()
        measure, calibration_ms = self._run.experiment.measure, self._timings.calibration_ms
        known = (candidate_from(own, measure, calibration_ms) for own in histories.values())
        candidates = list(filter(None, known))
        # A starting point is promoted whatever it scores.
        certain = [
            history[-1]
            for history in histories.values()
            if history[-1].job.stop_at is None or history[-1].job.choices in self._starts
        ]
        for latest in certain:
            if latest.ended_at_rung:
                return self._promote(latest)
        if self._has_enough(certain):
            return False
        if self._repeat():
            return True
        starts = {c.number for c in candidates if c.choices in self._starts}
        chosen = next_to_promote(candidates, self._rungs, self._limits, starts)
        if chosen is None and self._post_candidates(histories, candidates):
            return True
        chosen = chosen or next_to_promote(candidates, self._rungs, self._limits, starts, True)
        return chosen is not None and self._promote(histories[chosen.number][-1])

    def _post_candidates(
        self, histories: dict[int, list[Record]], candidates: Sequence[Candidate]
    ) -> bool:
        """Enough to earn a promotion at once, since looking over a large run takes time."""
        if self._exhausted:
            return False
        heard = filter(None, map(self._first_verdict, histories.values()))
        self._proposer.sync(list(heard), self._timings.calibration_ms)
        first = self._review([history[0] for history in histories.values()])
        count = 1 if first < len(self._starts) else screened_one_in(self._rungs[-1])
        front = self._front(candidates)
        for number in range(first, first + count):
            job = self._new_job(self._proposer, number, front if number % _SAMPLER_EVERY else [])
            if job is None:
                return number > first
            self._run.board.post(f"{RUNGS}/{number:04}-0", job.replace(stop_at=0))
        return True

    def _front(self, candidates: Sequence[Candidate]) -> list[Choices]:
        full = self._rungs[-1]
        finished = [own for own in candidates if full in own.scores]
        rows = [[-c.scores[full], *(c.costs[name] for name in self._limits)] for c in finished]
        kept = non_dominated(np.array(rows))
        return [own.choices for own, on_front in zip(finished, kept, strict=True) if on_front]

    @staticmethod
    def _first_verdict(history: list[Record]) -> Record | None:
        """The candidate's rejection, or its costs with its first score."""
        timed, *trained = history
        if timed.state == "rejected":
            return timed
        if not (timed.result and trained and (scored := trained[0].result)):
            return None
        return replace(trained[0], result=scored.model_copy(update={"timing": timed.result.timing}))

    def _promote(self, latest: Record) -> bool:
        rung = next(steps for steps in self._rungs if steps > rung_of(latest))
        job = latest.job.replace(continues=latest.name, target=self._run.experiment.target)
        if rung == self._rungs[-1]:
            self._run.board.post(f"{TRIALS}/{latest.number:04}", job.replace(stop_at=None))
        else:
            name = f"{RUNGS}/{latest.number:04}-{rung}"
            self._run.board.post(name, job.replace(stop_at=rung, target=None))
        return True

    def _repeat(self) -> bool:
        complete, repeats = complete_trials(self._run), self._run.records(REPEATS)
        if len(repeats) >= sum(len(complete) >= count for count in REPEATS_AT):
            return False
        number = repeats[0].number if repeats else complete[0].number
        job = next(record.job for record in complete if record.number == number)
        seed = (job.seed + 1 + len(repeats)) % 2**32
        again = job.replace(seed=seed, target=None, continues=None)
        self._run.board.post(f"{REPEATS}/{number:04}-{seed}", again)
        return True

    def _settle_own(self, name: str, job: Job, result: Result) -> None:
        if job.continues:
            (self._run.folder / job.continues / STATE_FILE).unlink(missing_ok=True)
        if name.startswith(TRIALS):
            self._study.sync(self._run.records(), self._timings.calibration_ms)
        elif name.startswith(RUNGS) and result.steps:
            self._remove_old_states()
        super()._settle_own(name, job, result)

    def _remove_old_states(self) -> None:
        """One that is promoted after all starts again, and comes to the same weights."""
        latest = (history[-1] for history in self._run.histories().values())
        stopped = {r.name: r.result.finished for r in latest if r.result and r.job.stop_at}
        for name in sorted(stopped, key=stopped.__getitem__)[:-KEPT_STATES]:
            (self._run.folder / name / STATE_FILE).unlink(missing_ok=True)

    def _has_more(self) -> bool:
        latest = [history[-1] for history in self._run.histories().values()]
        return super()._has_more() or any(own.ended_at_rung for own in latest)
