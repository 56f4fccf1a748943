"""Under a time budget, the front's weights are scored at nearby input sizes."""

import shutil

import pytest
import torch
from conftest import SMALL
from helpers import stored_study, write_yaml

from nas_mask import api
from nas_mask.jobs.job import Job
from nas_mask.models.checkpoint import Model
from nas_mask.search.halving.sizes import within_latency
from nas_mask.search.run import Run
from nas_mask.search.space_files import load_space
from nas_mask.search.trial import Record, Trial
from nas_mask.training.spec import TrainSpec

SPACE = {"base": SMALL | {"batch": 8}, "axes": {"size": [128, 96, 160, 256]}, "start": {"a": {}}}


@pytest.fixture(scope="module")
def searched(faces, made_once):
    def search(folder):
        space = write_yaml(folder / "space.yaml", SPACE)
        api.search(faces, folder / "run", space=space, time="10m", trial_steps=120, workers=1)

    return made_once("resized", search) / "run"


def test_nearby_sizes_take_the_weights_and_a_far_one_is_trained(searched):
    listed = {own.size: own for own in api.front(searched, all=True)}
    assert {size: own.weights_of for size, own in listed.items()} == {
        128: None,
        96: 0,
        160: 0,
        256: None,
    }
    trained, larger = (Model.load(searched / listed[size].checkpoint) for size in (128, 160))
    torch.testing.assert_close(larger.network.state_dict(), trained.network.state_dict())
    assert listed[96].macs < listed[128].macs < listed[160].macs
    assert [trial.state.name for trial in stored_study(searched).trials] == ["COMPLETE"] * 4
    assert api.effects(searched).trials == 2


def test_its_score_is_that_of_its_checkpoint(searched, faces):
    entry = next(own for own in api.front(searched, all=True) if own.size == 160)
    scored = api.evaluate(entry.checkpoint, faces, split="selection")
    assert entry.map == pytest.approx(scored.map, abs=0.002) and entry.map50 > 0.1


def test_it_is_exported_as_it_is_and_finalized_at_its_own_size(searched, tmp_path):
    trial = next(own.trial for own in api.front(searched, all=True) if own.size == 160)
    api.export(searched, tmp_path / "out", trial=trial)
    card = (tmp_path / "out/MODEL_CARD.md").read_text()
    assert "GMACs at input 160" in card and "with seed 0, at input 128" in card
    (finalist,) = api.finalize(searched, trial=trial, steps=3)
    assert (finalist.size, finalist.weights_of) == (160, None)


def test_a_finalized_model_is_inherited_first_and_resized_before_the_next_one_trains(
    searched, faces, tmp_path
):
    earlier = shutil.copytree(searched, tmp_path / "earlier")
    largest = next(own.trial for own in api.front(earlier, all=True) if own.size == 256)
    api.finalize(earlier, trial=largest, steps=2)
    space = write_yaml(tmp_path / "space.yaml", SPACE | {"axes": {"size": [128, 224, 256]}})
    options = {"space": space, "time": "10m", "trial_steps": 4, "workers": 1}
    api.search(faces, tmp_path / "new", from_run=earlier, **options)
    jobs = [(own.job.kind, own.job.choices["size"]) for own in Run(tmp_path / "new").records()]
    assert jobs == [("full", "256"), ("resized", "224"), ("full", "128")]


def test_a_count_of_trials_is_one_of_trainings(faces, tmp_path):
    space = write_yaml(tmp_path / "space.yaml", SPACE)
    api.search(faces, tmp_path / "run", space=space, trials=2, trial_steps=4, workers=1)
    assert [record.job.kind for record in Run(tmp_path / "run").records()] == ["full"] * 2


@pytest.mark.quick
@pytest.mark.parametrize(("limit", "size"), [(11, None), (5, "160"), (3.9, "128"), (2, None)])
def test_a_model_over_the_limit_shrinks_to_the_largest_size_that_fits(limit, size):
    space, choices = load_space(SPACE), {"size": "256"}
    job = Job(kind="measure", spec=TrainSpec.of(*space.design(choices)), choices=choices)
    trial = Trial(0, choices, {"latency": 10}, {}, None, 0, records=(Record(0, "", job, None),))
    assert within_latency(space, trial, limit) == (size and {"size": size})
