"""A run's jobs and trials as this process has read them. A settled job is read only once."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from nas_mask.base.nfs import exists_now, list_now
from nas_mask.jobs.job import JOB_FILE, Job, Result
from nas_mask.metrics.scores import Accuracy
from nas_mask.search.trial import Record, Trial


class RecordIndex:
    """Makes a trial again only when one of its jobs has changed."""

    def __init__(
        self, root: Path, parents: tuple[str, str], score: Callable[[Accuracy], float]
    ) -> None:
        """`parents` are the folders of the trials' rungs and of their final jobs."""
        self._root, self._parents, self._score = root, parents, score
        # Each by the job's parent folder; the records then by number, and by their own folder.
        self._records: dict[str, dict[int, dict[str, Record]]] = defaultdict(dict)
        self._settled: dict[str, set[str]] = defaultdict(set)
        self._unsettled: dict[str, set[str]] = defaultdict(set)
        self._trials: dict[int, Trial] = {}
        self._stale: set[int] = set()
        self._calibration_ms: float | None = None

    def records(self, parent: str) -> list[Record]:
        """Those in one folder, by number."""
        self._refresh(parent)
        numbered = sorted(self._records[parent].items())
        return [own[entry] for _, own in numbered for entry in sorted(own)]

    def trials(self, calibration_ms: float | None) -> list[Trial]:
        """By number."""
        if calibration_ms != self._calibration_ms:
            self._calibration_ms = calibration_ms
            self._stale.update(self._trials)
        for parent in self._parents:
            self._refresh(parent)
        for number in self._stale:
            rungs, finals = (self._records[own].get(number, {}).values() for own in self._parents)
            if history := [*sorted(rungs, key=lambda record: record.job.steps), *finals]:
                self._trials[number] = Trial.of(history, self._score, calibration_ms)
            else:
                self._trials.pop(number, None)
        self._stale.clear()
        return [self._trials[number] for number in sorted(self._trials)]

    def _refresh(self, parent: str) -> None:
        entries, settled = set(list_now(self._root / parent)), self._settled[parent]
        # A settled job changes only when the user removes its folder.
        for entry in (entries ^ settled) | self._unsettled[parent]:
            if number := re.match(r"\d+", entry):
                self._update(parent, entry, int(number[0]), entry in entries)

    def _update(self, parent: str, entry: str, number: int, is_there: bool) -> None:
        folder, records = self._root / parent / entry, self._records[parent].setdefault(number, {})
        known, record = records.get(entry), None
        if is_there and (known or exists_now(folder / JOB_FILE)):
            job = known.job if known else Job.load(folder)
            record = Record(number, f"{parent}/{entry}", job, Result.find(folder))
        if record == known:
            return
        self._stale.add(number)
        self._settled[parent].discard(entry)
        self._unsettled[parent].discard(entry)
        if record is None:
            del records[entry]
        else:
            records[entry] = record
            is_settled = record.result and not record.result.is_retryable
            (self._settled if is_settled else self._unsettled)[parent].add(entry)
