"""Times a run's candidates in one pass, so that their latencies can be compared."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from nas_mask.deploy.targets import time_networks
from nas_mask.jobs.measuring import time_smallest
from nas_mask.models.architecture import Architecture
from nas_mask.models.network import Network
from nas_mask.search.front import Entry, complete_trials, costs, leaders, make_entry
from nas_mask.search.pareto import best_layers
from nas_mask.search.run import Run, Timings
from nas_mask.search.trial import Record

_SECONDS_EACH = 0.15
# Near misses are timed too, since a better timing may put them on the front.
_AT_LEAST = 8


def calibrate(run: Run) -> Timings:
    """The run's reference for latency, taken before its first trial while the node is quiet."""
    target = run.experiment.target
    if timings := run.timings(target):
        return timings
    timing = time_smallest(target)
    with run.board.lock:
        if not (timings := run.timings(target)):
            timings = Timings(
                target=target, device=timing.device, calibration_ms=timing.calibration_ms
            )
            run.save_timings(timings)
    return timings


def time_records(run: Run, records: Sequence[Record], target: str) -> Timings:
    classes = len(run.dataset.classes)
    networks = [Network(Architecture.parse(r.job.spec.architecture), classes) for r in records]
    measured = time_networks(target, networks, _SECONDS_EACH)
    return Timings(
        target=target,
        device=measured[0].device,
        calibration_ms=measured[0].calibration_ms,
        latency_ms={r.number: own.latency_ms for r, own in zip(records, measured, strict=True)},
    )


def pass_seconds(run: Run, found: Sequence[Entry]) -> float:
    """About how long `retime_front` will take, generously."""
    near = compress(found, best_layers(costs(found, run.experiment.objectives), _AT_LEAST))
    chosen = {own.trial: own for own in (*near, *leaders(run, found))}.values()
    converting = (
        0.3 if run.experiment.target.startswith(("onnx-cpu", "onnx-cuda", "torch")) else 2.0
    )
    return sum(converting + _SECONDS_EACH + 0.04 * entry.latency_ms for entry in chosen)


def retime_front(run: Run) -> None:
    """Trials timed on other devices take part by their ratio to the calibration network."""
    timings = run.timings(run.experiment.target)
    kept = [r for r in complete_trials(run) if (run.folder / r.checkpoint).exists()]
    if timings is None or not kept:
        return
    chosen = np.zeros(len(kept), bool)
    while True:
        found = [make_entry(run, record, record, timings) for record in kept]
        if not (unsure := {own.trial for own in leaders(run, found) if not own.retimed}):
            return
        chosen |= best_layers(costs(found, run.experiment.objectives), _AT_LEAST)
        chosen |= [record.number in unsure for record in kept]
        timings = time_records(run, list(compress(kept, chosen)), timings.target)
        run.save_timings(timings)
