"""Searches that go well: budgets, limits, resuming, targets and finalists."""

import csv
import json
import os
import shutil
import sys
from unittest.mock import Mock

import optuna
import pytest
from helpers import (
    ROOT,
    TINY_SPACE,
    cli_here,
    finish,
    how_many,
    json_here,
    put,
    start,
    stored_study,
    write_yaml,
)
from optuna.storages.journal import JournalFileBackend

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.models.checkpoint import Model
from nas_mask.search import length, loop, retention
from nas_mask.search.front import entries
from nas_mask.search.picking import pick_winners
from nas_mask.search.run import Run


def complete(folder):
    return [record for record in Run(folder).records() if record.state == "complete"]


def test_the_front_is_what_nothing_dominates(run):
    found, best = entries(Run(run)), json_here("front", run, "--csv", run / "front.csv")

    def beaten(a):
        return any(
            b is not a and b.map >= a.map and b.latency_ms <= a.latency_ms and b.params <= a.params
            for b in found
        )

    assert {entry["trial"] for entry in best} == {
        entry.trial for entry in found if not beaten(entry)
    }
    for entry in best:
        assert (entry["split"], entry["steps"], entry["retimed"]) == ("selection", 60, True)
        assert entry["fps"] == pytest.approx(1000 / entry["latency_ms"])
        assert (run / entry["checkpoint"]).is_file()
    with open(run / "front.csv") as file:
        assert [float(row["map"]) for row in csv.DictReader(file)] == [
            entry["map"] for entry in best
        ]
    assert json_here("status", run)["trials"] == {
        "complete": 6,
        "stopped": 0,
        "screened": 0,
        "running": 0,
        "paused": 0,
        "failed": 0,
        "rejected": 0,
    }


def test_a_larger_total_adds_new_architectures_and_touches_no_old_result(run, faces, tiny_space):
    before = {path: path.read_bytes() for path in run.glob("trials/*/*")}
    with open(run / "journal.log", "a") as journal:
        journal.write('{"op_code":4,"wor')  # as a killed worker leaves it
    out, err = cli_here("search", faces, "--out", run, "--space", tiny_space, "--trials", 9)
    assert len({json.dumps(record.job.spec.architecture) for record in complete(run)}) == 9
    assert all(path.read_bytes() == content for path, content in before.items())
    assert f"nas-mask export {run}" in out
    assert "front: #" in err and "\x1b" not in err + out
    told = {t.number: t.values[0] for t in stored_study(run).trials if t.values}
    assert told == {record.number: record.result.accuracy.map for record in complete(run)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"objectives": "map50,macs"}, "objectives was"),
        ({"space": "default"}, r"space\.choices"),
        ({"trial_steps": 7}, "trial_steps was 60 and is now 7"),
        ({"seed": 1}, "seed was 0"),
        ({"strategy": "halving"}, "strategy was tpe"),
    ],
)
def test_resuming_with_other_settings_is_refused(change, words, run, faces, tiny_space):
    with pytest.raises(UserError, match=words):
        api.search(faces, run, **{"space": tiny_space, "trials": 7} | change)
    assert len(Run(run).records()) == 6


def test_moved_data_resumes_and_edited_data_does_not(run, faces, tiny_space, tmp_path):
    moved = shutil.copytree(faces, tmp_path / "moved")
    api.search(moved, run, space=tiny_space, trials=6, init_only=True)
    label = moved / "labels/val/val_003.txt"
    label.write_text(("1" if label.read_text()[0] != "1" else "2") + label.read_text()[1:])
    for resume in (
        lambda: api.search(moved, run, space=tiny_space, trials=7),
        lambda: api.worker(run),
    ):
        with pytest.raises(UserError, match=r"the data changed: images/val/val_003\.jpg"):
            resume()


def test_limits_are_checked_before_training(faces, tmp_path):
    axes = {"neck_widths": [8, 16, 256, 320], "activation": ["relu", "silu"]}
    space = write_yaml(tmp_path / "space.yaml", TINY_SPACE | {"axes": axes})
    options = {"space": space, "trial_steps": 2, "strategy": "random", "objectives": "map50,macs"}
    api.search(faces, tmp_path / "a", trials=9, max_params="50k", **options)
    records = Run(tmp_path / "a").records()
    assert len(records) == 8  # the space is exhausted
    for record in records:
        over = record.result.params > 50_000
        assert record.state == ("rejected" if over else "complete")
        assert (tmp_path / "a" / record.checkpoint).exists() != over
    pruned = [
        trial for trial in stored_study(tmp_path / "a").trials if trial.state.name == "PRUNED"
    ]
    assert len(pruned) == 4 and all(trial.constraints["params"] > 0 for trial in pruned)
    assert api.search(faces, tmp_path / "b", trials=1, max_latency=1e-4, **options) == []
    causes = [record.result.cause for record in Run(tmp_path / "b").records()]
    assert len(causes) == 8 and all("ms is over the limit" in cause for cause in causes)


def test_trials_use_a_sample_of_a_large_dataset_and_finalists_all(faces, tiny_space, tmp_path):
    options = {"space": tiny_space, "trials": 1, "trial_steps": 2, "strategy": "random"}
    (trial,) = api.search(faces, tmp_path, max_images=20, **options)
    assert Model.load(tmp_path / trial.checkpoint).origin["images"] == 20
    assert complete(tmp_path)[0].result.accuracy.images == 4
    (finalist,) = api.finalize(tmp_path, steps=2)
    assert Model.load(tmp_path / finalist.checkpoint).origin["images"] == 48


def test_the_android_script_reads_the_phones_answer(tmp_path, monkeypatch):
    pytest.importorskip("ncnn")
    adb = f"""#!/bin/sh
echo "$@" >> {tmp_path}/calls
[ "$1" = push ] && exec test -s "$2"
echo "     candidate.param  min =    4.10  max =    5.20  avg =    4.25" >&2
"""
    put(tmp_path / "adb", adb).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    target = f"command:'{ROOT}/experiments/time-on-android.sh' {{ncnn}} {{size}}"
    assert api.bench("nano", size=64, target=target).latency_ms == 4.25
    assert "shape=[64,64,3]" in (tmp_path / "calls").read_text()


def test_a_time_budget_fixes_one_length_and_a_far_larger_one_a_longer(
    faces, tiny_space, tmp_path, monkeypatch
):
    options = {"space": tiny_space, "workers": 1, "strategy": "tpe"}
    with monkeypatch.context() as patch:  # as if the time allowed a moment for each trial
        patch.setattr(length, "trial_seconds", lambda budget, slots: 0.001)
        first = api.search(faces, tmp_path, time="10m", trials=2, **options)
    assert [record.result.steps for record in Run(tmp_path).records()] == [50, 50]
    api.search(faces, tmp_path, time="80h", trials=3, init_only=True, **options)
    assert not Run(tmp_path).budget.may_lengthen  # one more trial is no other search
    with monkeypatch.context() as patch:
        patch.setattr(loop.Node, "worker", lambda node: Mock())  # the length is all that is wanted
        assert api.search(faces, tmp_path, time="80h", **options) == first
    assert Run(tmp_path).experiment.trial_steps == 4000


def test_longer_trials_start_the_front_again_from_its_best(run, faces):
    before, kept = api.front(run), {path: path.read_bytes() for path in run.glob("trials/*/*")}
    best = api.search(faces, run, trials=2, trial_steps=70, workers=1)
    assert {entry.steps for entry in best} == {70} and api.status(run).trials.complete == 2
    assert Run(run).trials()[0].choices == max(before, key=lambda entry: entry.map).choices
    assert [trial.number for trial in Run(run).trials()] == [6, 7]
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert pick_winners(Run(run), [before[0].trial])[0].steps == 60


def test_a_time_limit_ends_the_search_with_its_trials_saved(faces, tiny_space, tmp_path):
    api.search(
        faces, tmp_path, space=tiny_space, time="25s", trial_steps=10**6, strategy="tpe", workers=1
    )
    counts = api.status(tmp_path).trials
    assert (counts.running, counts.paused) == (0, 1)


def test_workers_that_start_at_once_make_exactly_the_total(faces, tiny_space, tmp_path):
    workers, trials = how_many((3, 5), (8, 40))
    command = ["search", faces, "--out", tmp_path, "--space", tiny_space, "--trials", trials]
    for worker in [start(*command, "--trial-steps", 2, "--workers", 1) for _ in range(workers)]:
        finish(worker, timeout=500)
    records = Run(tmp_path).records()
    assert [record.state for record in records] == ["complete"] * trials
    assert len({json.dumps(record.job.spec.architecture) for record in records}) == trials


def test_a_users_command_is_a_target_for_a_copied_run(run, tmp_path):
    script = "import os, sys; print('pushing'); print(os.path.getsize(sys.argv[1]) / 1e4, 'ms')"
    target = f"command:{sys.executable} '{put(tmp_path / 'my phone.py', script)}'"
    with pytest.raises(UserError, match="nas-mask bench"):
        api.front(run, target=target)
    before, best = api.front(run), api.bench(run, target=target)
    assert api.front(run, target=target) == best and api.front(run) == before
    assert all(entry.latency_ms > 4 * 0.9 * entry.params / 1e4 for entry in best)
    with pytest.raises(UserError, match="must print milliseconds"):
        api.bench("nano", size=64, target=f"command:{sys.executable} -c pass")


def test_a_front_never_mixes_devices(run):
    trial = api.front(run)[0].trial
    result, timings = run / f"trials/{trial:04}/result.json", run / "timings/onnx-cpu.json"
    stored = read_json(result)
    write_json(result, stored | {"timing": stored["timing"] | {"device": "another"}})
    write_json(timings, read_json(timings) | {"latency_ms": {}})
    assert trial not in [entry.trial for entry in api.front(run)]
    assert len({entry.device for entry in api.bench(run)}) == 1


def test_checkpoints_far_from_the_front_are_removed(faces, tiny_space, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_CHECKPOINTS", 1)
    options = {"trials": 5, "trial_steps": 2, "objectives": "params", "strategy": "tpe"}
    best = api.search(faces, tmp_path, space=tiny_space, **options)
    assert set(tmp_path.glob("trials/*/*.ckpt")) == {tmp_path / entry.checkpoint for entry in best}
    assert len(best) < 5


def test_export_prefers_finalized_weights(run, tmp_path):
    trial = api.front(run)[-1].trial
    (finalist,) = api.finalize(run, trial=trial, steps=80, devices=2)
    assert (finalist.trial, finalist.steps, finalist.split) == (trial, 80, "test")
    written = (run / finalist.checkpoint).stat().st_mtime_ns
    assert api.finalize(run, trial=trial, steps=80, devices=2) == [finalist]
    assert (run / finalist.checkpoint).stat().st_mtime_ns == written
    assert api.export(run, tmp_path / "out", trial=trial)["onnx"].steps == 80
    with pytest.raises(UserError, match="the fastest takes"):
        api.export(run, tmp_path / "out", max_latency=1e-5)


def test_a_broken_wandb_fails_no_trial(faces, tiny_space, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "no such mode")
    assert api.search(faces, tmp_path, space=tiny_space, trials=1, trial_steps=2, wandb="masks")


def test_optuna_dashboard_opens_the_study(run):
    dashboard = pytest.importorskip("optuna_dashboard")
    app = dashboard.wsgi(
        optuna.storages.JournalStorage(JournalFileBackend(str(run / "journal.log")))
    )
    request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/api/studies/0", "wsgi.errors": sys.stderr}
    shown = json.loads(b"".join(app(request, lambda *response: None)))
    assert sum(trial["state"] == "Complete" for trial in shown["trials"]) == 6
