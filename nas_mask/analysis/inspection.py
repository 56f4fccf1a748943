"""The errors of a run's models, for as many as there is time and room for."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nas_mask.analysis.error_report import Gallery
from nas_mask.analysis.errors import Errors
from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.files import MIB
from nas_mask.data.dataset import Dataset
from nas_mask.metrics.resampling import Matches
from nas_mask.metrics.stored import DETECTIONS_FILE, load_detections, save_detections
from nas_mask.models.detections import Detections
from nas_mask.search.front import Entry

MAX_MODELS, _MAX_BYTES = 100, 3 * MIB


class Inspection:
    def __init__(self, seconds: float) -> None:
        self.gallery = Gallery(examples=3)
        self.errors: dict[int, dict[str, Any]] = {}  # by trial
        self.problems: dict[int, str] = {}
        self.matches: dict[str, list[Matches]] = {}  # of the first few models, by split
        self._owners: set[int] = set()  # the same weights twice would hide the noise
        self._deadline, self._bytes = time.monotonic() + seconds, 0

    @property
    def is_full(self) -> bool:
        too_many = len(self.errors) + len(self.problems) >= MAX_MODELS or self._bytes > _MAX_BYTES
        return too_many or time.monotonic() > self._deadline

    def add(self, weights: Entry, dataset: Dataset, threshold: float) -> None:
        try:
            errors = Errors(dataset, weights.split, _detections(weights, dataset), threshold)
        except UserError as error:
            self.problems[weights.trial] = str(error)
            return
        self.errors[weights.trial] = self.gallery.describe(errors, 1 + len(self.errors) // 4)
        self._bytes += len(json.dumps(self.errors[weights.trial], separators=(",", ":")))
        same_split = self.matches.setdefault(weights.split, [])
        if len(same_split) < 5 and weights.owner not in self._owners:
            self._owners.add(weights.owner)
            same_split.append(errors.matches)


def spread_out(front: Sequence[Entry]) -> Iterator[Entry]:
    """Both ends first, then ever finer steps between them, so that any first few span the front."""
    last = len(front) - 1
    for halvings in range(last.bit_length() + 1):
        for step in range(2**halvings + 1):
            yield front[round(last * (1 - step / 2**halvings))]


def _detections(weights: Entry, dataset: Dataset) -> list[Detections]:
    """Those that its training stored. Early releases stored none, so their models are run."""
    path = Path(weights.checkpoint).with_name(DETECTIONS_FILE)
    if path.exists():
        return load_detections(path)
    from nas_mask.deploy.detector import Detector
    from nas_mask.deploy.evaluation import detect_split

    found = detect_split(Detector.load(weights.checkpoint, threads=1), dataset, weights.split)
    with suppress(DiskError):  # the run may be somebody else's
        save_detections(path, found)
    return found
