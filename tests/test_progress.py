"""What long commands say of themselves while they run."""

import math
from types import SimpleNamespace

import pytest

from nas_mask.jobs import batch
from nas_mask.jobs.board import Board
from nas_mask.jobs.job import Job
from nas_mask.search import loop
from nas_mask.search.run import Run
from nas_mask.search.status import status_of


@pytest.mark.quick
@pytest.mark.parametrize("resumed_at", [0.01, 0.6])
def test_the_time_left_ignores_the_set_up_and_resumed_work(resumed_at, tmp_path, monkeypatch):
    """After a minute's set-up, the training makes a hundredth of its steps each second."""
    clock, heard = SimpleNamespace(time=lambda: 1000), []
    monkeypatch.setattr(batch, "time", clock)

    def work(scheduler, deadline, tick):
        for now, share in [(1030, 0), (1060, resumed_at), (1070, resumed_at + 0.1)]:
            clock.time = lambda now=now: now
            tick({"a": share})

    jobs = {"a": Job(spec={"architecture": {}, "recipe": {}})}
    with pytest.raises(batch.OutOfTimeError):
        batch.run_jobs(
            Board(tmp_path), SimpleNamespace(work=work), jobs, math.inf, "jobs", heard.append
        )
    left = [progress.seconds_left for progress in heard]
    assert left == [None, None, pytest.approx(100 * (0.9 - resumed_at))]


@pytest.mark.quick
def test_the_longest_trainings_start_first_and_count_for_more(tmp_path):
    def job(steps, **architecture):
        return Job(spec={"architecture": architecture, "recipe": {}, "steps": steps})

    jobs = {"a": job(100), "b": job(100, size=640), "c": job(300), "d": job(100, width=4)}
    board, claimed, heard = Board(tmp_path), [], []

    def work(scheduler, deadline, tick):
        claimed.extend(board.claim(scheduler.prefixes, 1).job for _ in jobs)
        for name in "abc":
            tick({name: 0.5})

    with pytest.raises(batch.OutOfTimeError):
        batch.run_jobs(board, SimpleNamespace(work=work), jobs, math.inf, "jobs", heard.append)
    assert claimed == ["d", "b", "c", "a"]
    assert [own.done / heard[0].done for own in heard] == pytest.approx([1, 4, 3])


def test_a_search_says_when_it_repeats_a_trial(run):
    heard = []
    for job in ("repeats/0000-1", "trials/0006"):
        node = SimpleNamespace(run=Run(run), watch=heard.append)
        loop._SearchProgress(node, math.inf).tick({job: 0})
    assert ["another seed" in progress.summary for progress in heard] == [True, False]


def test_the_time_left_of_a_search_by_trials_ignores_its_set_up(run, monkeypatch):
    """After five minutes' set-up, the last trial makes a hundredth of its steps each second."""
    opened, heard = Run(run), []
    wanted = opened.budget.replace(trials=status_of(opened).trials.complete + 1)
    monkeypatch.setattr(Run, "budget", wanted)
    monkeypatch.setattr(loop, "time", clock := SimpleNamespace(time=lambda: 1000))
    progress = loop._SearchProgress(SimpleNamespace(run=opened, watch=heard.append), math.inf)
    for now, share in [(1200, 0), (1300, 0.1), (1340, 0.5)]:
        clock.time = lambda now=now: now
        progress.tick({"trials/0099": share})
    assert [progress.seconds_left for progress in heard] == [None, None, pytest.approx(50)]
