"""Searches through a real PostgreSQL server and a real Slurm."""

import re
import subprocess
from pathlib import Path

import optuna
import pytest
import services
from helpers import cli, cli_json, finish, put, start, wait_for
from services import PASSWORD, queue

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.search.run import Run
from nas_mask.search.storage import without_password


@pytest.fixture(scope="module")
def url():
    pytest.importorskip("psycopg")
    with services.postgres() as address:
        yield address


@pytest.fixture(scope="module")
def _slurm():
    pytest.importorskip("submitit")
    with services.slurm():
        yield


def leaks(folder):
    return [
        path
        for path in folder.rglob("*")
        if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]


def test_workers_share_a_postgres_study_and_the_password_stays_out(
    url, faces, tiny_space, tmp_path
):
    options = ["--space", tiny_space, "--trials", 4, "--trial-steps", 3]
    options += ["--storage", url, "--init-only"]
    said = [*cli("search", faces, "--out", tmp_path, *options)]
    said += cli("worker", tmp_path, "--storage", url.replace(PASSWORD, PASSWORD + "x"), status=2)
    assert "password authentication failed" in said[-1]
    for worker in [
        start("worker", tmp_path, "--storage", url),
        start("worker", tmp_path, NAS_MASK_STORAGE=url),
    ]:
        said += finish(worker)
    run = Run(tmp_path)
    study = optuna.load_study(
        study_name=run.settings.study, storage=url.replace(":", "+psycopg:", 1)
    )
    told = sorted(t.number for t in study.trials if t.values)
    assert told == [record.number for record in run.records()] and len(told) == 4
    assert api.front(tmp_path) and (tmp_path / "report.html").exists()
    assert not (tmp_path / "journal.log").exists()
    assert not leaks(tmp_path) and PASSWORD not in "".join(said)


def test_storage_urls():
    assert (
        without_password(f"postgres://u:{PASSWORD}@h/d?password={PASSWORD}") == "postgresql://u@h/d"
    )
    with pytest.raises(UserError, match="SQLite hands one trial to several"):
        without_password("sqlite:///study.db")


@pytest.mark.usefixtures("_slurm")
def test_a_slurm_array_runs_ddp_trials(url, faces, tiny_space, tmp_path):
    out = tmp_path / "a run; $(x)"
    api.search(
        faces,
        out,
        space=tiny_space,
        trials=3,
        trial_steps=30,
        gpus_per_trial=2,
        storage=url,
        init_only=True,
    )
    assert not Run(out).records()
    wishes = ["--workers", 2, "--gpus", 0, "--cpus", 2, "--time", "10m", "--partition", "main"]
    assert len(cli_json("submit", out, *wishes, "--storage", url)["jobs"]) == 2
    wait_for(lambda: not queue(), 240)
    assert api.status(out).trials.complete == 3, [
        log.read_text() for log in out.glob("slurm/*.err")
    ]
    for record in Run(out).records():
        assert (record.job.spec.ranks, record.result.accuracy.images) == (2, 21)
        alone = api.evaluate(out / record.checkpoint, faces)
        assert record.result.accuracy.map == pytest.approx(alone.map, abs=1e-4)
    assert not leaks(out)


@pytest.mark.usefixtures("_slurm")
def test_a_warned_job_saves_requeues_and_finishes(faces, tiny_space, tmp_path, monkeypatch):
    monkeypatch.setenv("NAS_MASK_SAVE_SECONDS", "0.5")
    options = {"trials": 1, "trial_steps": 900, "strategy": "tpe", "init_only": True}
    api.search(faces, tmp_path, space=tiny_space, **options)
    (job,) = api.submit(tmp_path, gpus=0, cpus=1, time="30m").jobs
    wait_for((tmp_path / "trials/0000/state.ckpt").exists)
    subprocess.run(["scancel", "--signal=USR2", job], check=True)  # as Slurm does before the limit
    wait_for(lambda: queue() == ["PENDING"])
    assert api.status(tmp_path).trials.paused == 1
    wait_for(lambda: not queue(), 240)
    assert [record.state for record in Run(tmp_path).records()] == ["complete"]


def test_a_dry_run_shows_the_job_and_options_stay_words(run, tmp_path, monkeypatch):
    pytest.importorskip("submitit")
    put(tmp_path / "bin/sinfo", "#!/bin/sh\necho 16000; echo 64000").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    shown = api.submit(
        run, workers=3, gpus=2, time="2h", partition="gpu", account="lab", dry_run=True
    )
    for line in (
        "--array=0-2",
        "--gres=gpu:2",
        "--time=120",
        "--partition=gpu",
        "--account=lab",
        "--requeue",
        "--mem=37G",
    ):
        assert f"#SBATCH {line}" in shown.script
    assert re.search("^srun .*--cpus-per-task=12", shown.script, re.MULTILINE)
    assert "--mem=62G" in api.submit(run, gpus=8, dry_run=True).script  # all that a node has
    assert "--mem" not in api.submit(run, memory_gb=0, dry_run=True).script
    assert not shown.jobs and not Path(run, "slurm").exists()
    with pytest.raises(UserError, match="partition"):
        api.submit(run, partition="gpu\necho", dry_run=True)
