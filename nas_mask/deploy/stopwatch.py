"""Timing that holds up on a machine that is doing other things."""

import time
from collections.abc import Callable, Sequence

import numpy as np

_BURST = 4
_MIN_ROUNDS = 5
# Disturbances only ever add time, so a low quantile is steadier than the median.
_QUANTILE = 0.2


def time_in_turns(
    calls: Sequence[Callable[[], object]],
    seconds_each: float,
    clock: Callable[[], float] = time.perf_counter,
) -> list[float]:
    """Milliseconds per call. The calls take turns, so that a slow spell touches them all alike."""
    samples: list[list[float]] = [[] for _ in calls]
    end, rounds = clock() + seconds_each * len(calls), 0
    slow = seconds_each / _MIN_ROUNDS
    while rounds < _MIN_ROUNDS or clock() < end:
        rounds += 1
        for call, own in zip(calls, samples, strict=True):
            if not own or own[-1] <= slow:
                call()  # refills the processor's caches, which a slow call hardly notices
            for _ in range(_BURST):
                start = clock()
                call()
                own.append(clock() - start)
                if own[-1] > slow:
                    break
    return [1000 * float(np.quantile(own, _QUANTILE)) for own in samples]
