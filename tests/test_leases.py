"""Who may work on a job, and when: leases, NFS's caches, and room in memory."""

import errno
import os
import shutil
import subprocess
import time

import fake_nfs
import pytest
from helpers import TINY

from nas_mask.base.errors import DiskError
from nas_mask.base.files import read_json, staged_in, write_json
from nas_mask.base.nfs import exists_now
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.jobs.batch import run_jobs
from nas_mask.jobs.board import Board
from nas_mask.jobs.job import Job, Result
from nas_mask.jobs.launcher import Launcher
from nas_mask.jobs.pace import pace_of
from nas_mask.jobs.resources import Slot
from nas_mask.jobs.worker import Worker
from nas_mask.models.architecture import Architecture
from nas_mask.search.run import Run
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec

NAME, ANY = "trials/0000", ("",)
BLANK = Job(spec={"architecture": {}, "recipe": {}})


def result(host):
    return Result(state="complete", finished=1, host=host)


def expire(board):
    for path in board.folder.glob("trials*"):
        os.utime(path, (0, 0))


@pytest.fixture
def nfs(tmp_path, monkeypatch):
    """Mounts a folder. Another process then plays another node."""

    def mount(folder, stale=0.0):
        (tmp_path / "client").mkdir()
        fake_nfs.mount(folder, tmp_path / "client", stale, monkeypatch.setattr)

    return mount


@pytest.mark.quick
def test_a_holder_that_was_frozen_can_write_nothing(tmp_path):
    first, second, folder = Board(tmp_path), Board(tmp_path), tmp_path / NAME
    first.post(NAME, BLANK)
    old = first.claim(ANY, 1)
    assert second.claim(ANY, 1) is None
    expire(first)
    new = second.claim(ANY, 1)
    for state in (None, "second"):  # before the new holder's result, and after it
        with staged_in(first.fence(old)), pytest.raises(DiskError):
            result("first").save(folder)
        assert getattr(Result.find(folder), "host", None) == state
        with staged_in(second.fence(new)):
            result("second").save(folder)
    first.release(old)
    assert not first.renew(old) and second.renew(new)
    second.close(NAME)
    assert sorted(os.listdir(folder)) == ["architecture.yaml", "job.json", "result.json"]


@pytest.mark.quick
def test_a_job_finished_elsewhere_is_not_claimed_again_under_nfs_caching(tmp_path, nfs):
    board = Board(root := tmp_path / "run")
    board.post(NAME, BLANK)
    result("other").save(tmp_path)
    nfs(root)
    done = root / NAME / "result.json"
    assert not done.exists()
    subprocess.run(["cp", tmp_path / "result.json", done], check=True)
    assert not done.exists()  # which is what the mock is for
    assert board.claim(ANY, 1) is None and not board.leases()


def test_a_trial_posted_elsewhere_is_seen_under_nfs_caching(run, nfs):
    nfs(run)
    opened, new = Run(run), run / "trials/0099"
    assert not exists_now(new / "job.json") and opened.trials()[-1].number < 99
    subprocess.run(["mkdir", new], check=True)
    assert opened.trials()[-1].number < 99
    subprocess.run(["cp", run / NAME / "job.json", new], check=True)
    assert opened.trials()[-1].number == 99


@pytest.mark.quick
def test_stale_file_handles_neither_end_a_lease_nor_hand_it_over(tmp_path, nfs):
    first, second = Board(root := tmp_path / "run"), Board(root)
    first.post(NAME, BLANK)
    lease = first.claim(ANY, 1)
    nfs(root, stale=0.1)
    for _ in range(50):
        assert first.renew(lease) and second.claim(ANY, 1) is None
    assert fake_nfs.injected(tmp_path / "client")[1] > 5


@pytest.fixture(scope="module")
def launcher():
    with Launcher() as own:
        yield own


@pytest.fixture
def work(launcher, dataset, tmp_path):
    """Does real trainings of so many steps, and calls `look` with the worker's running jobs."""
    dataset.save(tmp_path / DATASET_FILE)
    design, board = Architecture.parse(TINY), Board(tmp_path)

    def train(lengths, slots, look, deadline=float("inf")):
        specs = [TrainSpec.of(design, Recipe(batch=4), steps=steps) for steps in lengths]
        jobs = {f"trials/{number:04}": Job(spec=spec) for number, spec in enumerate(specs)}
        worker = Worker(board, launcher, slots, data_place=dataset.place)

        def watch(progress):
            look(board, list(worker._running.values()))

        return run_jobs(board, worker, jobs, deadline, "jobs", watch)

    return train


class Enough(Exception):
    pass


@pytest.mark.parametrize("cause", ["taken over", "cannot renew"])
def test_a_worker_that_loses_its_lease_stops_the_training(cause, work, tmp_path, monkeypatch):
    monkeypatch.setenv("NAS_MASK_LEASE_SECONDS", "0.6")
    seen, renew = [], Board.renew

    def unplugged(board, lease):
        if seen[0].process.exit is None:
            raise OSError(errno.EIO, "the server has gone")
        return renew(board, lease)

    def look(board, running):
        if not seen and running and running[0].process.metrics:
            seen.append(running[0])
            if cause == "cannot renew":
                monkeypatch.setattr(Board, "renew", unplugged)
                return
            path = board.folder / "trials+0000"
            write_json(path, read_json(path) | {"holder": "another"})
            shutil.rmtree(board.fence(running[0].lease))
        if seen and seen[0].process.exit is not None:
            raise Enough

    with pytest.raises(Enough):
        work([10**6], [Slot(1)], look, deadline=time.time() + 240)
    assert not Result.find(tmp_path / NAME)
    assert [lease.crashes for lease in Board(tmp_path).leases()] == [0]


@pytest.mark.parametrize(("mib", "most"), [(1, 1), (900, 2)])
def test_trainings_share_a_device_as_far_as_their_memory_goes(mib, most, work):
    counts = []

    def look(board, running):
        counts.append(sum(own.admitted and own.process.exit is None for own in running))

    results = work([2, 3, 4], [Slot(1, neighbours=3, room=mib * 2**20)] * 3, look)
    assert [own.steps for own in results.values()] == [2, 3, 4] and max(counts) == most


def test_a_worker_notes_its_pace(work, tmp_path, monkeypatch):
    monkeypatch.setenv("NAS_MASK_LEASE_SECONDS", "2")
    monkeypatch.setattr("nas_mask.jobs.batch._work", lambda spec: 1)  # so the short one goes first
    paces = []

    def look(board, running):
        if running and running[0].lease.job != NAME:
            pace = pace_of(board, running[0].lease.host, os.getpid())
            if pace.steps_per_second and pace.progress.get("trials/0001"):
                paces.append(pace)
                raise Enough

    with pytest.raises(Enough):
        work([1, 10**5], [Slot(1)], look, deadline=time.time() + 240)
    assert (paces[0].trained, paces[0].device) == (1, "CPU")
    assert paces[0].trained_per_hour == pytest.approx(3600 / paces[0].seconds)
    assert not list(tmp_path.glob("open/.worker*")) and not list(tmp_path.glob("*/*/.lease*"))
