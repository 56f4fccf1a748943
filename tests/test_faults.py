"""Searches in which something dies, hangs or diverges."""

import os
import random
import resource
import signal
import subprocess
import threading
import time
from contextlib import suppress

import fake_nfs
import psutil
import pytest
from helpers import (
    COMMAND,
    TINY_SPACE,
    all_gone,
    cli,
    cli_here,
    finish,
    how_many,
    put,
    start,
    stored_study,
    trial_processes,
    wait_for,
    write_yaml,
)
from lightning.pytorch import Callback

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json, write_json
from nas_mask.data.demo import draw_dataset
from nas_mask.jobs import launcher
from nas_mask.jobs.board import Board
from nas_mask.jobs.job import Job
from nas_mask.search.run import Run

OFTEN = {"NAS_MASK_SAVE_SECONDS": 0.05}
TRIALS_LIMIT = 100 * 2**20  # a tiny training has about 60 MiB of its own, and a waiting one 30


@pytest.fixture
def search(faces, tiny_space, tmp_path):
    def arguments(trials, steps, *more, space=tiny_space, strategy="tpe"):
        budget = ["--trials", trials, "--trial-steps", steps, "--workers", 1]
        budget += ["--strategy", strategy]
        return ["search", faces, "--out", tmp_path / "run", "--space", space, *budget, *more]

    return arguments


def states(tmp_path):
    return [record.state for record in Run(tmp_path / "run").records()]


def results(tmp_path):
    return {path: path.read_bytes() for path in tmp_path.glob("run/*/*/result.json")}


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name
)
def test_a_signal_in_the_second_trial_loses_nothing(number, search, tmp_path):
    process = start(*search(3, 150), **OFTEN)
    wait_for((tmp_path / "run/trials/0001/state.ckpt").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    _, err = finish(process, -number if number == signal.SIGKILL else 128 + number, timeout=15)
    assert number == signal.SIGKILL or "same command again" in err
    wait_for(lambda: all_gone(family), 10)
    kept, log = results(tmp_path), (tmp_path / "run/trials/0001/metrics.csv").read_text()
    assert len(kept) == 1 and api.status(tmp_path / "run").trials.running == 0
    cli_here(*search(3, 150))
    assert states(tmp_path) == ["complete"] * 3
    assert kept.items() <= results(tmp_path).items()
    assert (tmp_path / "run/trials/0001/metrics.csv").read_text().startswith(log)  # continued
    assert not list(tmp_path.glob("run/trials/*/state.ckpt"))


def test_a_dead_rank_ends_its_trial_and_the_search_goes_on(search, tmp_path):
    process = start(*search(2, 150, "--gpus-per-trial", 2), **OFTEN)
    seen = []

    def new_pair():
        new = [rank for rank in trial_processes(process.pid) if rank not in seen]
        return len(new) == 2 and new

    for _ in range(3):
        ranks = wait_for(new_pair)
        wait_for((tmp_path / "run/trials/0000/state.ckpt").exists)
        ranks[1].kill()
        seen += ranks
    finish(process)
    assert states(tmp_path) == ["failed", "complete", "complete"]
    assert "was killed" in api.status(tmp_path / "run").failures[0].cause
    assert all_gone(seen)


def test_a_hung_trial_times_out(search, tmp_path):
    process = start(*search(1, 150), NAS_MASK_HANG_SECONDS=6)
    wait_for(lambda: trial_processes(process.pid) and (tmp_path / "run/trials/0000").exists())
    trial_processes(process.pid)[0].suspend()
    finish(process)
    assert states(tmp_path) == ["failed", "complete"]
    assert "timed out" in api.status(tmp_path / "run").failures[0].cause


def test_divergence_and_lack_of_memory_are_recorded(search, tmp_path):
    plugin = """
import torch
from nas_mask.models.layers import ACTIVATIONS

class Greedy(torch.nn.Module):
    def forward(self, x):
        return x + torch.empty(2**58).sum() if self.training else x

ACTIVATIONS["greedy"] = Greedy
"""
    ways = {
        "wild": {"optimizer": "sgd", "lr": 1e30},
        "greedy": {"activation": "greedy"},
        "fine": {"lr": 0.01},
    }
    fields = TINY_SPACE | {"axes": {"way": ways}, "start": {name: {"way": name} for name in ways}}
    space = write_yaml(tmp_path / "space.yaml", fields)
    cli(*search(1, 70, "--plugin", put(tmp_path / "plugin.py", plugin), space=space))
    assert states(tmp_path) == ["failed", "failed", "complete"]
    failures = api.status(tmp_path / "run").failures
    assert [failure.kind for failure in failures] == ["diverged", "out_of_memory"]
    assert [failure.cause.split(":")[0] for failure in failures] == ["diverged", "out of memory"]


def test_a_neighbours_hunger_for_memory_costs_no_candidate_its_work(search, tmp_path):
    """While the file `hungry` exists, any step after a state is saved runs out of memory."""
    plugin = f"""
import pathlib, torch
from nas_mask.models.layers import ACTIVATIONS

class Crowded(torch.nn.ReLU):
    def forward(self, x):
        here = pathlib.Path({str(tmp_path)!r})
        saved = (here / "run/trials/0000/state.ckpt").exists()
        if self.training and saved and (here / "hungry").exists():
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().forward(x)

ACTIVATIONS["crowded"] = Crowded
"""
    space = write_yaml(tmp_path / "space.yaml", TINY_SPACE | {"axes": {"activation": "crowded"}})
    arguments = search(1, 30, "--plugin", put(tmp_path / "plugin.py", plugin), space=space)
    hungry = put(tmp_path / "hungry", "")
    assert cli(*arguments, NAS_MASK_SAVE_SECONDS=0)[1].count("goes on from its checkpoint") == 2
    log = (tmp_path / "run/trials/0000/metrics.csv").read_text()
    hungry.unlink()
    cli(*arguments)
    assert states(tmp_path) == ["complete"] and not api.status(tmp_path / "run").failures
    assert (tmp_path / "run/trials/0000/metrics.csv").read_text().startswith(log)
    assert stored_study(tmp_path / "run").trials[0].state.name == "COMPLETE"


def test_a_dataset_renamed_mid_search_fails_no_candidate(tmp_path):
    draw_dataset(data := tmp_path / "data", {"train": 12, "val": 4, "test": 2}, seed=77)
    fields = TINY_SPACE | {"axes": {"size": [256, 288]}}  # not decoded until they are needed
    space, run = write_yaml(tmp_path / "space.yaml", fields), tmp_path / "run"
    options = {"space": space, "trials": 2, "trial_steps": 3, "strategy": "tpe", "workers": 1}

    class Renaming(Callback):
        def teardown(self, trainer, module, stage):
            data.rename(tmp_path / "moved")

    with pytest.raises(UserError, match="Put the dataset back or name its new place"):
        api.search(data, run, callbacks=Renaming(), **options)
    assert "failed" not in states(tmp_path)
    api.search(tmp_path / "moved", run, **options)
    assert states(tmp_path) == ["complete"] * 2


def test_a_timing_command_that_stops_working_fails_no_candidate(faces, tiny_space, tmp_path):
    phone = put(tmp_path / "phone.sh", f"#!/bin/sh\nrm {tmp_path}/plugged && echo 1")
    phone.chmod(0o755)
    put(tmp_path / "plugged", "")
    options = {"space": tiny_space, "trials": 1, "trial_steps": 1, "target": f"command:{phone}"}
    with pytest.raises(UserError, match="must print milliseconds"):
        api.search(faces, tmp_path / "run", **options)
    assert not api.status(tmp_path / "run").failures and api.status(tmp_path / "run").trials.paused


@pytest.mark.parametrize("strategy", ["halving", "tpe"])
def test_a_fault_in_every_trial_stops_the_search_early(strategy, search, tmp_path):
    fields = TINY_SPACE | {"base": TINY_SPACE["base"] | {"optimizer": "sgd", "lr": 1e30}}
    space = write_yaml(tmp_path / "space.yaml", fields)
    with pytest.raises(UserError, match=r"5 trials in a row failed\. The last: diverged"):
        cli_here(*search(50, 10, space=space, strategy=strategy))
    assert states(tmp_path) == ["failed"] * 5


def test_a_disk_that_takes_no_checkpoint_stops_the_search_and_blames_no_trial(search, tmp_path):
    big = TINY_SPACE | {"axes": {"neck_widths": [256]}}
    arguments = search(1, 2, space=write_yaml(tmp_path / "space.yaml", big))
    ended = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000,) * 2),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 2
    assert "model.ckpt: cannot be written" in ended.stderr and "Traceback" not in ended.stderr
    cli_here(*arguments)
    assert states(tmp_path) == ["complete"]


def test_a_lease_from_another_node_is_taken_over_once_it_is_stale(tmp_path, monkeypatch):
    first, second = Board(tmp_path), Board(tmp_path)
    first.post("trials/0000", Job(spec={"architecture": {}, "recipe": {}}))
    lease = first.claim(("",), ranks=1)
    (path,) = tmp_path.glob("open/trials*")
    write_json(path, read_json(path) | {"space": "another node", "pid": 2**22 + 1})
    assert second.claim(("",), ranks=1) is None
    monkeypatch.setenv("NAS_MASK_LEASE_SECONDS", "0.05")
    time.sleep(0.1)
    assert second.claim(("",), ranks=2) is None
    assert second.claim(("",), ranks=1).job == "trials/0000"
    assert not first.renew(lease)


def test_an_idle_fork_server_serves_the_next_call_on_the_same_terms_and_then_ends(monkeypatch):
    def server():
        with launcher.Launcher() as own:
            wait_for(lambda: own.poll(0.1) or own.ready)
            return psutil.Process(own._server.pid)

    first = server()
    assert server() == first
    monkeypatch.setenv("NAS_MASK_SAVE_SECONDS", "7")
    monkeypatch.setattr(launcher, "_SPARE_SECONDS", 0.2)
    second = server()
    assert second != first
    wait_for(lambda: all_gone([first, second]), 10)


def enforce_memory_limit(workers, stopped, kills):
    """Kills a worker's largest trial when several outgrow the limit, as the kernel would."""
    while not stopped.wait(0.2):
        for worker in list(workers):
            with suppress(psutil.Error):
                used = {own: own.memory_full_info().uss for own in trial_processes(worker.pid)}
                used = {own: size for own, size in used.items() if size > 0.4 * TRIALS_LIMIT}
                if len(used) > 1 and sum(used.values()) > TRIALS_LIMIT:
                    max(used, key=used.get).kill()
                    kills.append(worker.pid)


def test_random_kills_on_nfs_and_short_of_memory_lose_repeat_and_blame_nothing(search, tmp_path):
    """Workers are told of more memory than they get, so that their estimates fall short."""
    kills, run = how_many(3, int(os.environ.get("NAS_MASK_KILLS", 50))), tmp_path / "run"
    cli_here(*search(70, 250, "--init-only", strategy="halving"))
    generator, finished, freezes = random.Random(0), {}, 0
    stopped, memory_kills = threading.Event(), []
    limits = OFTEN | {"SLURM_MEM_PER_NODE": 1900, "NAS_MASK_LEASE_SECONDS": 8}
    nodes = [limits | fake_nfs.node_environment(run, tmp_path / name, 0.03) for name in "ab"]

    def join(place):
        return start("worker", run, "--workers", 2, **nodes[place])

    workers = [join(0), join(1)]
    threading.Thread(target=enforce_memory_limit, args=(workers, stopped, memory_kills)).start()
    try:
        for number in range(1, kills + 1):
            worker = workers[place := generator.randrange(2)]
            wait_for(lambda own=worker: own.poll() is not None or trial_processes(own.pid))
            time.sleep(generator.uniform(0, 3))
            assert worker.poll() is None, worker.communicate()[1]
            finished |= results(tmp_path) | finished
            # A trial that is killed a third time in a row, and alone, rightly counts as failed.
            last_try = any(lease.crashes > 1 for lease in Board(run).leases())
            if number % 5 == 0:  # a node that is cut off: its trials go on, and its leases expire
                worker.send_signal(signal.SIGSTOP)
                time.sleep(11)
                finished |= results(tmp_path) | finished
                worker.send_signal(signal.SIGCONT)
                freezes += 1
            elif generator.random() < 0.4 or last_try or not (ranks := trial_processes(worker.pid)):
                worker.kill()
                worker.communicate()
                workers[place] = join(place)
            else:
                with suppress(psutil.NoSuchProcess):
                    ranks[0].kill()
        wanted = states(tmp_path).count("complete") + 2
        with (opened := Run(run)).board.lock:
            opened.budget.replace(trials=wanted).save(run)
        said = "".join(finish(worker)[1] for worker in workers)
    finally:
        stopped.set()
        for worker in workers:
            worker.kill()
    records = [trial.latest for trial in Run(run).trials()]
    assert finished.items() <= results(tmp_path).items()
    assert len({record.job.spec.key for record in records}) == len(records)
    assert [record.number for record in records] == list(range(len(records)))
    assert states(tmp_path).count("complete") >= wanted
    assert {record.state for record in records} == {"complete"} and " failed:" not in said
    assert not list(run.glob("*/*/.lease-*")) and not Board(run).leases()
    missing, stale = map(sum, zip(*(fake_nfs.injected(tmp_path / n) for n in "ab"), strict=True))
    assert stale and (memory_kills or kills < 10)
    print(
        f"{kills - freezes} kills, {freezes} freezes, {len(memory_kills)} kills for memory, "
        f"{missing} false misses, {stale} stale handles: {api.status(run).trials}"
    )
