"""A process that follows a run sees what one that has just opened it sees."""

import random
import shutil

import pytest

from nas_mask import api
from nas_mask.jobs.job import RESULT_FILE, Job, Result
from nas_mask.search.run import Run, Timings
from nas_mask.training.spec import TrainSpec

pytestmark = pytest.mark.quick
SPEC = TrainSpec(architecture={}, recipe={}, steps=1000)
JOBS = {
    "rungs/{:04}-0": Job(spec=SPEC, kind="measure"),
    "rungs/{:04}-128": Job(spec=SPEC, kind="rung", rung_steps=128),
    "trials/{:04}": Job(spec=SPEC),
}
TIMING = {"device": "none", "latency_ms": 2, "calibration_ms": 1}


def change(run, generator):
    name, job = generator.choice(list(JOBS.items()))
    folder = run.folder / name.format(generator.randrange(6))
    if not folder.exists():
        job.save(folder)
    elif not (result := Result.find(folder)):
        failure = generator.choice([None, None, "killed", "diverged"])
        state = "failed" if failure else "complete"
        Result(state=state, failure=failure, finished=1, timing=TIMING).save(folder)
    elif result.is_retryable:
        (folder / RESULT_FILE).unlink()
    elif generator.random() < 0.5:
        shutil.rmtree(folder)
    else:
        run.save_timings(Timings(target="onnx-cpu", device="", calibration_ms=generator.random()))


def test_a_followed_run_equals_one_read_afresh(faces, tmp_path):
    api.search(faces, tmp_path, trials=3, trial_steps=1000, init_only=True)
    followed, generator, seen = Run(tmp_path), random.Random(0), set()
    for _ in range(250):
        change(followed, generator)
        for parent in ("rungs", "trials"):
            assert followed.records(parent) == Run(tmp_path).records(parent)
        if generator.random() < 0.5:
            trials = followed.trials()
            assert trials == Run(tmp_path).trials()
            seen |= {(own.reached, own.sent_to) for own in trials}
    assert len(seen) > 5
