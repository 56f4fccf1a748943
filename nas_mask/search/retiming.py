"""Times a run's candidates on one quiet device, so that their latencies can be compared."""

from collections.abc import Sequence
from itertools import compress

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
    converting = (
        0.3 if run.experiment.target.startswith(("onnx-cpu", "onnx-cuda", "torch")) else 2.0
    )
    chosen = _contenders(run, found)
    return sum(converting + _SECONDS_EACH + 0.04 * entry.latency_ms for entry in chosen)


def retime_front(run: Run) -> None:
    """Until it is timed here, a trial takes part by its ratio to the calibration network.

    Where those ratios were too kind, a pass brings newcomers to the front. They are timed among
    themselves, or the cost would grow with the square of their number. The contenders that remain
    then get one more pass together, which compares them more closely.
    """
    timings = run.timings(run.experiment.target)
    kept = {r.number: r for r in complete_trials(run) if (run.folder / r.checkpoint).exists()}
    if timings is None or not kept:
        return
    passes, repeated = 0, False
    while True:
        found = [make_entry(run, record, record, timings) for record in kept.values()]
        chosen = _contenders(run, found)
        if all(own.retimed for own in leaders(run, found)):
            if passes <= 1 or repeated:
                return
            repeated = True
        elif passes:
            chosen = [own for own in chosen if not own.retimed]
        measured = time_records(run, [kept[own.trial] for own in chosen], timings.target)
        # Timings from before the first pass may be another device's.
        timings, passes = _joined(timings, measured) if passes else measured, passes + 1
        run.save_timings(timings)


def _contenders(run: Run, found: Sequence[Entry]) -> list[Entry]:
    near = compress(found, best_layers(costs(found, run.experiment.objectives), _AT_LEAST))
    return list({own.trial: own for own in (*near, *leaders(run, found))}.values())


def _joined(earlier: Timings, later: Timings) -> Timings:
    """The machine's speed may have moved between them, as the calibration network tells."""
    drift = later.calibration_ms / earlier.calibration_ms
    scaled = {number: drift * own for number, own in earlier.latency_ms.items()}
    return later.replace(latency_ms=scaled | later.latency_ms)
