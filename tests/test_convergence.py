"""A finalist's length, and the batch that goes with it."""

import numpy as np
import pytest
import torch
from helpers import TINY

from nas_mask import api
from nas_mask.jobs.job import Job
from nas_mask.models.architecture import Architecture
from nas_mask.search import finalists
from nas_mask.search.front import finalists as finalized
from nas_mask.search.node import Node
from nas_mask.search.run import Run
from nas_mask.search.space import Space
from nas_mask.training import convergence
from nas_mask.training.clock import Position
from nas_mask.training.fitting import fit
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec


def last_step(curve, seed, steps=8000):
    """Single steps' losses vary by a fifth, as real ones do."""
    position = Position()
    watcher = convergence.Convergence(position, float)
    noise = np.random.default_rng(seed).normal(1, 0.2, steps)
    for position.step, loss in enumerate(curve(np.arange(1, steps + 1)) * noise, 1):
        watcher.hear(loss)
    return position.last_step


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(10))
def test_a_level_loss_ends_a_training_and_a_falling_one_does_not(seed):
    assert last_step(lambda step: step**-0.15, seed) is None
    assert 2000 < last_step(lambda step: 1 + 3 * np.exp(-step / 300), seed) < 11000


def test_a_converged_training_decays_and_ends_long_before_its_time(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(convergence, "_FIRST_WINDOW", 16)
    monkeypatch.setattr(convergence, "_LEAST_FALL", 0.9)
    spec = TrainSpec.of(Architecture.parse(TINY), Recipe(batch=2), seconds=600, converges=True)
    fit(module := DetectorModule(spec, dataset), Placement(), tmp_path)
    assert (module.position.step, module.position.progress) == (64, 1)
    rate = module.learner.optimizers.optimizers[0].param_groups[0]["lr"]
    assert torch.as_tensor(rate) < 0.05 * Recipe().rate


class PostedError(Exception):
    pass


@pytest.fixture
def posted(run, monkeypatch):
    """The name and job of the finalist that `finalize` would train."""

    def post(node, jobs, *_):
        ((name, job),) = jobs.items()
        raise PostedError(name, job)

    def finalize(**length):
        with pytest.raises(PostedError) as raised:
            api.finalize(run, trial=0, **length)
        return raised.value.args

    monkeypatch.setattr(Node, "train", post)
    return finalize


def test_the_default_follows_the_search_and_resumes_what_was_begun(run, posted, monkeypatch):
    spec = posted()[1].spec
    assert (spec.seconds, spec.steps, spec.converges) == (900, None, True)
    monkeypatch.setattr(finalists, "search_seconds", lambda run: 8 * 3600 + 50)
    assert posted()[1].spec.seconds == 4 * 3600
    name, begun = posted(steps=4000)
    Run(run).board.post(name, begun)
    assert posted() == (name, Job.load(run / name))


def test_a_longer_time_brings_a_larger_batch_unless_it_was_given(run, posted, monkeypatch):
    trial = Run(run).records()[0].result

    def seconds_for(steps):
        return steps * trial.seconds / trial.steps

    def batch(**length):
        return posted(teacher=False, **length)[1].spec.recipe["batch"]

    name, begun = posted(time=seconds_for(5000), teacher=False)
    assert begun.spec.recipe["batch"] == 4
    monkeypatch.setattr(Space, "batch_follows_size", True)
    lengths = (400, 800, 3200, 5000, 7200, 10**6)
    assert [batch(time=seconds_for(steps)) for steps in lengths] == [4, 4, 8, 10, 12, 12]
    assert (batch(steps=10**6), batch(epochs=10**4)) == (4, 4)
    assert batch() == batch(time=900)
    Run(run).board.post(name, begun)
    assert posted(time=seconds_for(5000), teacher=False)[0] == name


def test_the_finalist_that_saw_most_images_is_taken_though_it_made_fewer_steps(run, monkeypatch):
    api.finalize(run, trial=0, steps=6)

    def in_larger_batches(run, space, spec, trial):
        return spec.replace(recipe=spec.recipe | {"batch": 8})

    monkeypatch.setattr(finalists, "with_grown_batch", in_larger_batches)
    for steps, taken in ((2, 6), (4, 4)):
        api.finalize(run, trial=0, steps=steps)
        assert [own.steps for own in finalized(Run(run))] == [taken]
