"""The closing pass, which times a run's front on one quiet device."""

from collections import Counter

import numpy as np
import pytest
from synthetic import fill_run

from nas_mask.search import retiming
from nas_mask.search.front import entries, leaders
from nas_mask.search.run import Run, Timings


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", [0, 0.05])
def test_too_kind_estimates_cost_few_timings_and_end_in_the_true_front(
    run, monkeypatch, seed, noise
):
    """Every trial is slower than its estimate, and the machine's speed changes with each pass."""
    fill_run(run, 150)
    opened, generator, passes = Run(run), np.random.default_rng(seed), []
    opened.save_timings(opened.timings("onnx-cpu").replace(latency_ms={}))
    calibration = opened.timings("onnx-cpu").calibration_ms
    true = {own.trial: generator.uniform(20, 60) for own in entries(opened)}

    def time(run, records, target):
        passes.append([own.number for own in records])
        pace = generator.uniform(0.7, 1.4)
        times = {n: pace * true[n] * generator.uniform(1 - noise, 1 + noise) for n in passes[-1]}
        return Timings(
            target="onnx-cpu", device="d", calibration_ms=pace * calibration, latency_ms=times
        )

    monkeypatch.setattr(retiming, "time_records", time)
    retiming.retime_front(opened)

    timings, best = opened.timings("onnx-cpu"), leaders(opened, entries(opened))
    times_timed = Counter(number for own in passes for number in own)
    assert len(passes) > 3 and max(times_timed.values()) == 2
    assert times_timed.total() < 1.3 * len(times_timed) and all(own.retimed for own in best)
    pace = timings.calibration_ms / calibration
    expected = {number: pace * true[number] for number in timings.latency_ms}
    assert timings.latency_ms == pytest.approx(expected, rel=noise + 1e-9)
    count = len(passes)
    retiming.retime_front(opened)
    assert len(passes) == count
    if not noise:
        assert {own.trial for own in best} <= set(passes[-1])
        opened.save_timings(timings.replace(latency_ms={n: pace * true[n] for n in true}))
        assert [own.trial for own in leaders(opened, entries(opened))] == [e.trial for e in best]
