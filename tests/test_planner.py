"""Many workers with one planner. They take turns in one process, and trainings are made up."""

import os
import random
from unittest import mock

import pytest
from helpers import TINY_SPACE, stored_study, write_yaml
from optuna.samplers import RandomSampler

from nas_mask import api
from nas_mask.jobs.job import Job, Result
from nas_mask.jobs.pace import PaceMeter
from nas_mask.jobs.worker import next_lease
from nas_mask.metrics.scores import Accuracy
from nas_mask.search.halving.scheduler import HalvingScheduler
from nas_mask.search.run import EVERY_JOB, Run, Timings
from nas_mask.search.scheduler import SearchScheduler
from nas_mask.search.space import Space

pytestmark = pytest.mark.quick
TIMINGS = Timings(target="onnx-cpu", device="none", calibration_ms=1)
TRIALS = 12


class Member:
    """A worker with one slot, whose job ends by its next turn."""

    def __init__(self, folder, number, sampler=None):
        self.run, self.lease, self.done, self.jobs = Run(folder), None, False, 0
        kind = HalvingScheduler if self.run.experiment.strategy == "halving" else SearchScheduler
        space = Space.parse(self.run.experiment.space)
        self.scheduler = kind(self.run, space, None, TIMINGS, EVERY_JOB, sampler)
        self.run.trials = mock.Mock(wraps=self.run.trials)
        with mock.patch("socket.gethostname", return_value=f"node{number}"):
            PaceMeter(self.run.board, "CPU").note({})

    def turn(self, generator):
        board, scheduler = self.run.board, self.scheduler
        scheduler.catch_up()
        if self.lease:
            folder = self.run.folder / self.lease.job
            (result := made_up(Job.load(folder), generator)).save(folder)
            board.close(self.lease.job)
            scheduler.settle(self.lease.job, result)
            self.jobs += 1
        self.lease = next_lease(board, scheduler, 1)
        scheduler.supply()
        self.done = not self.lease and scheduler.is_done()
        if self.done:
            scheduler.finish()


def made_up(job, generator):
    names = ["map", "map50", "precision", "recall", "f1", "threshold"]
    scores = dict.fromkeys(names, generator.random())
    accuracy = Accuracy(**scores, images=1, max_detections=300, per_class={}) if job.steps else None
    timing = {"device": "none", "latency_ms": generator.uniform(1, 9), "calibration_ms": 1}
    facts = {"params": 1000, "macs": 1, "steps": job.steps, "finished": 1}
    return Result(state="complete", timing=timing, accuracy=accuracy, **facts)


@pytest.fixture
def crowd(faces, tmp_path):
    def gather(count, strategy="halving"):
        axes = TINY_SPACE["axes"] | {"neck_widths": list(range(16, 257, 8))}
        space = write_yaml(tmp_path / "space.yaml", TINY_SPACE | {"axes": axes})
        terms = {"trials": TRIALS, "trial_steps": 128, "strategy": strategy, "init_only": True}
        api.search(faces, tmp_path / "run", space=space, **terms)
        Run(tmp_path / "run").save_timings(TIMINGS)
        return [Member(tmp_path / "run", number) for number in range(count)]

    return gather


def take_turns(members, generator, until=lambda: False):
    for _ in range(3000):
        if until() or not (active := [own for own in members if not own.done]):
            return
        generator.choice(active).turn(generator)
    raise AssertionError("the search does not end")


def assert_whole(folder):
    run = Run(folder)
    trials = run.trials()
    assert [record.state for record in run.records()] == ["complete"] * TRIALS
    assert len({own.latest.job.spec.key for own in trials}) == len(trials)
    assert sum(own.state.name == "COMPLETE" for own in stored_study(folder).trials) == TRIALS
    assert not run.board.leases() and not (run.board.folder / ".planner").exists()


@pytest.mark.parametrize("strategy", ["halving", "tpe"])
def test_all_work_and_one_follows_the_run(crowd, strategy):
    members, generator = crowd(8, strategy), random.Random(0)
    planner, *others = members
    planner.turn(generator)
    take_turns(members, generator, lambda: not planner.scheduler.supplies_others)
    assert sum(own.jobs for own in others) > planner.jobs
    assert not any(own.run.trials.called for own in others)
    take_turns(members, generator)
    assert_whole(planner.run.folder)


def test_a_silent_planner_is_replaced_and_gives_way_when_it_wakes(crowd):
    members, generator = crowd(4), random.Random(1)
    frozen, *others = members
    take_turns([frozen], generator, lambda: frozen.scheduler.supplies_others)
    for own in others * 10:
        own.turn(generator)
    assert not any(own.lease or own.done for own in others)
    os.utime(frozen.run.board.folder / ".planner", (0, 0))
    take_turns(others, generator, lambda: any(own.scheduler.supplies_others for own in others))
    frozen.turn(generator)
    assert not frozen.scheduler.supplies_others
    take_turns(members, generator)
    assert_whole(frozen.run.folder)


def test_a_few_workers_post_nothing_in_advance(crowd):
    members, generator = crowd(3, "tpe"), random.Random(2)
    for own in members * 2:
        own.turn(generator)
    assert len(members[0].run.board.leases()) == 3


def test_a_worker_with_its_own_sampler_proposes_for_itself(crowd):
    (planner, *_), generator = crowd(4, "tpe"), random.Random(3)
    sampler = RandomSampler(0)
    own = Member(planner.run.folder, 4, sampler)
    planner.turn(generator)
    with mock.patch.object(sampler, "sample_independent", wraps=sampler.sample_independent) as ask:
        for _ in range(4):
            own.turn(generator)
    assert ask.called and planner.scheduler.supplies_others
