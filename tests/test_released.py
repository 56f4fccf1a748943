"""What versions 0.1.0 and 0.2.0 wrote still opens.

Each archive holds drawn faces, a space that extends `default`, and a run on them with two finished
trials, a finalist and a third trial that was stopped midway. `front.json` is what `front` printed.
"""

import shutil

import pytest
from helpers import ROOT

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.search.run import Run


@pytest.fixture(params=["format1", "format2"])
def old(request, tmp_path):
    shutil.unpack_archive(ROOT / f"tests/{request.param}.zip", tmp_path)
    return tmp_path


def test_a_run_and_its_checkpoints_open_whole(old):
    run = old / "run"
    assert [entry.to_json() for entry in api.front(run)] == read_json(old / "front.json")
    counts = api.status(run).trials
    assert (counts.complete, counts.paused) == (2, 1)
    assert "Finalists" in api.report(run).read_text()
    trial = Run(run).records()[0]
    scored = api.evaluate(run / trial.checkpoint, old / "faces")
    assert 0 < scored.map == pytest.approx(trial.result.accuracy.map, abs=1e-3)
    assert api.export(run, old / "out", trial=0, data=old / "faces")["onnx"].steps == 30


def test_the_same_command_resumes_it_with_its_own_strategy_and_space(old):
    run, log = old / "run", (old / "run/trials/0002/metrics.csv").read_text()
    before = Run(run).experiment
    strategy = {1: "tpe", 2: "halving"}[read_json(run / "run.json")["format"]]
    for trials in (3, 4):  # the second time, it has been rewritten in today's format
        api.search(old / "faces", run, space=old / "space.yaml", trials=trials)
    after = Run(run).experiment
    assert (after.strategy, after.space) == (strategy, before.space)
    assert {record.job.architecture["head"] for record in Run(run).records()} == {"anchor_free"}
    assert api.status(run).trials.complete == 4 and read_json(run / "run.json")["format"] == 2
    assert (run / "trials/0002/metrics.csv").read_text().startswith(log)
    with pytest.raises(UserError, match="cannot be resumed"):
        api.search(old / "faces", run, space="default", trials=5)


def test_a_later_format_asks_for_an_upgrade(old):
    write_json(old / "run/run.json", read_json(old / "run/run.json") | {"format": 99})
    with pytest.raises(UserError, match="upgrade nas-mask"):
        api.status(old / "run")
