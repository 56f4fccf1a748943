"""A run's jobs and trials as this process has read them. A settled job is read only once."""

import re
from collections import defaultdict
from pathlib import Path

from nas_mask.base.nfs import exists_now, list_now
from nas_mask.jobs.job import JOB_FILE, Job, Result
from nas_mask.search.trial import Record, Trial


class RecordFolder:
    """The jobs in one folder of a run."""

    def __init__(self, root: Path, parent: str) -> None:
        self._folder, self._parent = root / parent, parent
        self._settled: set[str] = set()
        self._records: dict[str, Record] = {}
        self.by_number: dict[int, dict[str, Record]] = defaultdict(dict)
        self.changed: set[int] = set()  # numbers; whoever acts on them clears it

    def records(self) -> list[Record]:
        """By number."""
        self.refresh()
        return sorted(self._records.values(), key=lambda record: (record.number, record.name))

    def refresh(self) -> None:
        entries = set(list_now(self._folder))
        for entry in self._records.keys() - entries:  # the user has removed it
            self._settled.discard(entry)
            self.changed.add(number := self._records.pop(entry).number)
            del self.by_number[number][entry]
        for entry in entries - self._settled:
            if record := self._read(entry):
                self._records[entry] = self.by_number[record.number][entry] = record
                self.changed.add(record.number)
                if record.result and not record.result.is_retryable:
                    self._settled.add(entry)

    def _read(self, entry: str) -> Record | None:
        folder, number = self._folder / entry, re.match(r"\d+", entry)
        known = self._records.get(entry)
        if not number or not (known or exists_now(folder / JOB_FILE)):
            return None
        job = known.job if known else Job.load(folder)
        return Record(int(number[0]), f"{self._parent}/{entry}", job, Result.find(folder))


class TrialIndex:
    """Makes a trial again only when one of its jobs has changed."""

    def __init__(self, rungs: RecordFolder, finals: RecordFolder) -> None:
        self._folders = rungs, finals
        self._trials: dict[int, Trial] = {}
        self._terms: tuple[str, float | None] | None = None

    def trials(self, measure: str, calibration_ms: float | None) -> list[Trial]:
        """By number."""
        stale = set() if self._terms == (measure, calibration_ms) else set(self._trials)
        self._terms = measure, calibration_ms
        for folder in self._folders:
            folder.refresh()
        for folder in self._folders:
            stale |= folder.changed
            folder.changed.clear()
        for number in stale:
            rungs, finals = (own.by_number[number].values() for own in self._folders)
            if history := [*sorted(rungs, key=lambda record: record.job.steps), *finals]:
                self._trials[number] = Trial.of(history, measure, calibration_ms)
            else:
                self._trials.pop(number, None)
        return [self._trials[number] for number in sorted(self._trials)]
