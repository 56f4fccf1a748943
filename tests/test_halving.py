"""Real searches under the default strategy."""

import shutil
import statistics

import numpy as np
import pytest
import torch
from browser import opened
from helpers import TINY_SPACE, stored_study, write_yaml
from torchmetrics.functional import kendall_rank_corrcoef

from nas_mask import api
from nas_mask.analysis.reliability import agreement
from nas_mask.data.dataset import DATASET_FILE
from nas_mask.jobs import runner
from nas_mask.jobs.job import Result
from nas_mask.models.checkpoint import Model
from nas_mask.search import retention
from nas_mask.search.front import entries
from nas_mask.search.run import REPEATS, RUNGS, Run
from nas_mask.training.placement import Placement

STEPS, TRIALS = 128, 7
STARTS = {
    "first": {},
    "wide": {"neck_widths": 32},
    "deep": {"depths": 2},
    "smooth": {"activation": "silu"},
}


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    return write_yaml(tmp_path_factory.mktemp("space") / "s.yaml", TINY_SPACE | {"start": STARTS})


@pytest.fixture(scope="module")
def halved(faces, space, tmp_path_factory):
    out = tmp_path_factory.mktemp("halved") / "run"
    api.search(faces, out, space=space, trials=TRIALS, trial_steps=STEPS, workers=2)
    return out


def weights(path):
    return Model.load(path).network.state_dict()


def test_most_candidates_stop_early_and_only_full_ones_stand(halved):
    run, counts = Run(halved), api.status(halved).trials
    assert run.experiment.strategy == "halving"
    assert counts.screened > counts.stopped > 0 and counts.complete == TRIALS
    assert [record.number for record in run.records()][:4] == [0, 1, 2, 3]
    assert len(entries(run)) == TRIALS and {entry.steps for entry in api.front(halved)} == {STEPS}
    latest = [trial.latest for trial in run.trials()]
    assert len({record.job.spec.key for record in latest}) == len(latest)
    assert {path.parent for path in halved.glob("*/*/state.ckpt")} == {
        halved / record.name for record in latest if record.job.kind == "rung"
    }
    assert not list(halved.glob(f"{RUNGS}/*/model.ckpt"))


def test_a_trial_has_one_number_here_and_in_optuna(halved):
    trials, entered = Run(halved).trials(), stored_study(halved).trials
    assert len(trials) == len(entered) > TRIALS
    for ours, theirs in zip(trials, entered, strict=True):
        assert ours.number == theirs.number
        assert ours.choices == {axis: str(value) for axis, value in theirs.params.items()}
        is_full = STEPS in ours.scores
        assert theirs.state.name == ("COMPLETE" if is_full else "WAITING")
        assert (theirs.values or [None])[0] == (
            ours.latest.result.accuracy.map if is_full else None
        )


def test_a_promoted_trial_goes_on_from_its_rung_to_the_weights_of_an_unbroken_one(
    halved, faces, space, tmp_path
):
    options = {"trials": 1, "trial_steps": STEPS, "strategy": "tpe", "workers": 2}
    (unbroken,) = api.search(faces, tmp_path, space=space, **options)
    _, rung, full = Run(halved).trials()[0].records
    assert (rung.result.steps, full.job.continues) == (64, rung.name)
    log = (halved / rung.name / "metrics.csv").read_text()
    assert (halved / full.name / "metrics.csv").read_text().startswith(log)
    wanted = weights(tmp_path / unbroken.checkpoint)
    assert all(torch.equal(wanted[k], own) for k, own in weights(halved / full.checkpoint).items())


def test_a_rung_is_scored_on_a_sample_of_a_large_split(halved, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_FEWEST_RUNG_IMAGES", 5)
    monkeypatch.setattr(runner, "_RUNG_IMAGES_PER_STEP", 0)
    _, rung, full = Run(halved).trials()[0].records
    shutil.copy(halved / DATASET_FILE, tmp_path)
    for name, job in (("rung", rung.job), ("full", full.job.replace(continues="rung"))):
        job.save(tmp_path / name)
        runner.JobRunner(tmp_path, tmp_path / name, Placement()).run()
    assert Result.load(tmp_path / "rung").accuracy.images == 5 < rung.result.accuracy.images
    assert Result.load(tmp_path / "full").accuracy == full.result.accuracy


def test_a_small_space_is_trained_to_the_end_even_without_saved_states(
    faces, tmp_path, monkeypatch
):
    monkeypatch.setattr(retention, "KEPT_STATES", 1)
    space = write_yaml(tmp_path / "s.yaml", TINY_SPACE | {"axes": {"neck_widths": [8, 16, 400]}})
    options = {"trials": 9, "trial_steps": STEPS, "max_params": "50k"}
    api.search(faces, tmp_path / "run", space=space, **options)
    counts = api.status(tmp_path / "run").trials
    assert (counts.complete, counts.rejected, counts.stopped, counts.screened) == (2, 1, 0, 0)


def test_a_larger_total_goes_on_and_touches_no_old_result(halved, faces, space, tmp_path):
    run = shutil.copytree(halved, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.glob("*/*/result.json")}
    for state in run.glob(f"{RUNGS}/*/state.ckpt"):
        state.unlink()
    api.search(faces, run, space=space, trials=TRIALS + 1)
    assert [record.result.steps for record in Run(run).records()] == [STEPS] * (TRIALS + 1)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_the_report_shows_the_seed_noise_and_the_first_rungs_worth(halved):
    with opened(api.report(halved)) as shown:
        page, marks = (
            shown.text_content("body"),
            shown.evaluate("window['first-rung'].marks.length"),
        )
    run = Run(halved)
    first, (again,) = run.records()[0], run.records(REPEATS)
    assert (again.job.spec.seed, again.job.spec.architecture) == (1, first.job.spec.architecture)
    deviation = statistics.stdev(own.result.accuracy.map for own in (first, again))
    assert f"2 seeds of trial 0, it has a standard deviation of {deviation:.3f}" in page
    assert f"of the {TRIALS} fully trained models, the scores after 64 steps" in page
    assert marks == TRIALS


@pytest.mark.parametrize("seed", range(5))
def test_agreement_is_kendalls_tau(seed):
    first, noise = np.random.default_rng(seed).random((2, 15))
    tau = kendall_rank_corrcoef(torch.tensor(first), torch.tensor(first + noise)).item()
    assert agreement(first, first + noise) == pytest.approx((1 + tau) / 2)
