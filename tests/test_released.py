"""What versions 0.1.0 to 0.5.0 wrote still opens.

Each archive holds drawn faces, a space that extends `default`, and a run on them with two finished
trials, a finalist and a third trial that was stopped midway. `front.json` is what `front` printed.
From 0.3.0 they have no splits on disk and merge two classes. That one also has a stopped `train`.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, stored_study

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.jobs.job import Result
from nas_mask.search.run import Run

STRATEGIES = {
    "format1": "tpe",
    "format2": "halving",
    "format2-0.3": "halving",
    "format3": "halving",
    "format4": "halving",
}
_SERVE = """
import json, sys, helpers
for line in sys.stdin:
    print(json.dumps(helpers.json_here(*json.loads(line))), flush=True)
"""


def unpacked(name, folder):
    shutil.unpack_archive(ROOT / f"tests/{name}.zip", folder)
    return folder


@pytest.fixture(params=STRATEGIES)
def old(request, tmp_path):
    return unpacked(request.param, tmp_path / request.param)


@pytest.fixture(scope="module")
def later_version(tmp_path_factory):
    """Runs a command of the package with one more field in its recipe, and gives its JSON.

    One process runs them all, since its imports take longer than most commands.
    """
    folder = tmp_path_factory.mktemp("later")
    for name in ("nas_mask", "search_spaces"):
        shutil.copytree(ROOT / name, folder / name)
    recipe, field = folder / "nas_mask/training/recipe.py", "    warmup: "
    assert field in recipe.read_text()
    recipe.write_text(recipe.read_text().replace(field, "    novelty: float = 0.5\n" + field))
    paths = {"PYTHONPATH": f"{folder}:{ROOT / 'tests'}", "CUDA_VISIBLE_DEVICES": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE], env=os.environ | paths, **pipes
    ) as process:

        def command(*arguments):
            print(json.dumps(list(map(str, arguments))), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield command


def test_a_run_and_its_checkpoints_open_whole(old):
    run, printed = old / "run", read_json(old / "front.json")
    assert [entry.to_json() for entry in api.front(run)] == [
        entry | {"checkpoint": str(run / entry["checkpoint"])} for entry in printed
    ]
    counts = api.status(run).trials
    assert (counts.complete, counts.paused) == (2, 1)
    assert "Finalists" in api.report(run).read_text()
    trial, finalist = Run(run).records()[0], Run(run).records("finalists")[0]
    scored = api.evaluate(run / trial.checkpoint, old / "faces")
    assert 0 < scored.map == pytest.approx(trial.result.accuracy.map, abs=1e-3)
    longest = max(trial.result.steps, finalist.result.steps)
    assert api.export(run, old / "out", trial=0, data=old / "faces")["onnx"].steps == longest


def test_a_later_version_resumes_it_and_repeats_nothing(old, later_version):
    run, log = old / "run", (old / "run/trials/0002/metrics.csv").read_text().splitlines()[1:]
    before = Run(run).experiment
    kept = {path: path.read_bytes() for path in run.glob("*/*/result.json")}
    command = ["search", old / "faces", "--out", run, "--space", old / "space.yaml"]
    later_version(*command, "--trials", 4)
    opened = Run(run)
    assert (opened.experiment.strategy, opened.experiment.space) == (
        STRATEGIES[old.name],
        before.space,
    )
    trials = opened.trials()
    assert "novelty" in trials[-1].latest.job.spec.recipe
    assert len({tuple(trial.choices.items()) for trial in trials}) == len(trials)
    assert api.status(run).trials.complete == 4 and read_json(run / "run.json")["format"] == 5
    assert all(path.read_bytes() == content for path, content in kept.items())
    rows = (run / "trials/0002/metrics.csv").read_text().splitlines()[1:]
    assert log and [row.rstrip(",") for row in rows[: len(log)]] == [r.rstrip(",") for r in log]
    assert {t.number: t.values[0] for t in stored_study(run).trials if t.values} == {
        record.number: record.result.accuracy.map for record in opened.records()
    }
    (finalist,) = opened.records("finalists")
    again = ["--trial", 0, "--steps", finalist.result.steps]
    assert later_version("finalize", run, *again)[0]["checkpoint"] == str(run / finalist.checkpoint)


def test_a_later_version_resumes_a_training_on_its_own_splits(later_version, tmp_path):
    old = unpacked("format2-0.3", tmp_path)
    init, job = old / "run/trials/0000/model.ckpt", old / "training/job.json"
    write_json(job, read_json(job) | {"init": str(init)})  # as if it had not moved
    options = ["--out", old / "training", "--steps", 60, "--init", init]
    log = (old / "training/metrics.csv").read_text().splitlines()[1]
    arch = init.with_name("architecture.yaml")
    result = later_version("train", arch, old / "experiment.yaml", *options)
    assert (result["steps"], result["images"]) == (60, 5)
    assert log in (old / "training/metrics.csv").read_text()


@pytest.mark.quick
def test_an_earlier_report_is_kept_since_it_may_have_been_edited(tmp_path):
    run = unpacked("format2-0.3", tmp_path) / "run"
    earlier = (run / "report.html").read_bytes()
    for _ in range(2):
        Run(run).output("report.html")
    assert (run / "earlier-report.html").read_bytes() == earlier


@pytest.mark.quick
@pytest.mark.parametrize(
    ("cause", "kind"),
    [("diverged: at 3", "diverged"), ("out of memory: x", "out_of_memory"), ("KeyError", "error")],
)
def test_earlier_failures_get_their_kind(cause, kind, tmp_path):
    write_json(tmp_path / "result.json", {"state": "failed", "cause": cause, "finished": 0})
    assert Result.load(tmp_path).failure == kind


@pytest.mark.quick
@pytest.mark.parametrize("file", ["run.json", "trials/0000/job.json", "trials/0000/result.json"])
def test_a_later_format_asks_for_an_upgrade(file, tmp_path):
    path = unpacked("format2", tmp_path) / "run" / file
    write_json(path, read_json(path) | {"format": 99})
    with pytest.raises(UserError, match="upgrade nas-mask"):
        api.status(tmp_path / "run")
