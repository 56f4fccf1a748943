"""`doctor`, the checks before `worker` and `submit`, and `status --watch`."""

import errno
import fcntl
import shutil
from types import SimpleNamespace

import pytest
from helpers import TINY_SPACE, cli, cli_json, put
from huggingface_hub import constants

from nas_mask import api
from nas_mask.base import machine
from nas_mask.base.errors import UserError
from nas_mask.jobs.pace import PaceMeter
from nas_mask.search import watching
from nas_mask.search.doctor import node
from nas_mask.search.run import Run
from nas_mask.training.gpus import Gpu

BACKBONE = "mobilenetv3_small_100.lamb_in1k"


@pytest.fixture
def fresh(faces, tiny_space, tmp_path):
    api.search(faces, tmp_path / "run", space=tiny_space, trials=1, trial_steps=1, init_only=True)
    return tmp_path / "run"


def problems(*arguments, **options):
    found = api.doctor(*arguments, **options)
    named = {check.name: check.detail for check in found.checks if check.level == "problem"}
    assert found.sound == (not named)
    return named


def test_a_sound_run_passes_and_is_left_as_it_was(fresh):
    before = sorted(fresh.rglob("*"))
    found = api.doctor(fresh)
    assert found.sound and sorted(fresh.rglob("*")) == before
    names = "limits gpus cache trials folder locks data target"
    assert [check.name for check in found.checks] == names.split()


def test_a_problem_gives_status_1_and_one_document():
    out, _ = cli("doctor", "--json", status=1, SLURM_MEM_PER_NODE=512)
    assert '"sound": false' in out and "ask for more" in out


def test_a_disk_without_locks_stops_submit_and_worker(fresh, monkeypatch):
    def refusing(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refusing)
    assert "takes no locks" in problems(fresh)["locks"]
    for command in (api.submit, api.worker):
        with pytest.raises(UserError, match="takes no locks"):
            command(fresh)
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    assert "two holders" in problems(fresh)["locks"]
    assert not (fresh / "slurm").exists() and not Run(fresh).trials()


@pytest.mark.parametrize(("options", "sound"), [("local_lock=none", True), ("nolock", False)])
def test_locks_that_hold_on_one_node_only_are_found(options, sound, fresh, tmp_path, monkeypatch):
    lines = f"1 0 0:1 / / rw - ext4 a rw\n2 1 0:2 / {tmp_path} rw - nfs4 h:/x rw,{options}\n"
    monkeypatch.setattr(machine, "PROC", put(tmp_path / "proc/mountinfo", lines).parent)
    assert list(problems(fresh)) == ([] if sound else ["locks"])


def test_full_disks_and_a_missing_dataset_are_all_reported(fresh, tmp_path, monkeypatch):
    monkeypatch.setenv(machine.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert list(problems(fresh, data=tmp_path / "gone")) == ["cache", "folder", "data"]


@pytest.mark.parametrize("name", [BACKBONE, "mobilenetv3_small_100"])
def test_weights_must_be_cached_for_a_node_without_internet(name, fresh, tmp_path, monkeypatch):
    axis = {"own": {"timm": None}, "bare": {"timm": "resnet18", "pretrained": False}}
    axis["learnt"] = {"timm": name, "pretrained": True}
    space = Run(fresh).experiment.space | {"base": TINY_SPACE["base"], "axes": {"body": axis}}
    Run(fresh).update({"space": space})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=f"the weights of {name} are not in"):
        api.submit(fresh)
    home = tmp_path / "hub" / f"models--timm--{BACKBONE}"
    put(home / "refs/main", "abc")
    put(home / "snapshots/abc/model.safetensors", "")
    assert not problems(fresh)


def test_a_gpu_must_run_a_real_kernel(monkeypatch):
    monkeypatch.setattr(node, "find_gpus", lambda: [Gpu("GPU-that-is-not-there")])
    monkeypatch.setattr(node, "_KERNEL", "raise RuntimeError('no kernel image')")
    assert "RuntimeError: no kernel image" in problems()["gpus"]


def test_an_allocated_gpu_that_is_not_seen_is_a_problem(monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    assert list(problems()) == ["gpus"] and not problems(device="cpu")


def test_watching_shows_the_front_and_each_workers_pace_until_the_end(run, monkeypatch):
    monkeypatch.setattr(watching, "REFRESH_SECONDS", 0)
    opened, seen = Run(run), []
    opened.board.post("trials/0099", opened.records()[0].job)
    opened.board.claim(("trials",), 1)
    meter = PaceMeter(opened.board, "2 GPUs")
    meter.end("trials/0000", opened.records()[0].result)
    meter.note({"trials/0099": 0.4})
    (worker,) = cli_json("status", run)["workers"]
    assert (worker["trained"], worker["progress"]) == (1, {"trials/0099": 0.4})

    def watch(progress):
        seen.append(progress)
        if len(seen) == 2:
            opened.board.close("trials/0099")

    assert not api.status(run, watch=watch).workers and len(seen) == 3
    assert "(2 GPUs; " in seen[0].summary and "trials/0099 40%" in seen[0].summary
    assert list(seen[0].front) == list(api.front(run))
    assert "front: #" in cli("status", run, "--watch")[1]
