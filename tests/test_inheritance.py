"""A search that starts from an earlier one."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.search import length, loop
from nas_mask.search.donors import donors_of
from nas_mask.search.run import Run


def test_a_search_goes_on_from_an_earlier_front_and_scores_nothing_that_it_trained_on(
    run, faces, tmp_path
):
    data, earlier = shutil.copytree(faces, tmp_path / "later"), Run(run)
    for path in data.glob("*/train/train_00[0-3].*"):  # once trained on, and now held out
        path.rename(path.parents[1] / "val" / path.name)
    best, trained_on = donors_of(earlier)[0], earlier.dataset
    trained_on = trained_on.digests[trained_on.split("fit")]
    options = {"trials": 1, "trial_steps": 1, "workers": 1, "from_run": run}
    (first,) = api.search(data, tmp_path / "new", **options)
    assert first.choices == best.choices and first.map > 0.6 * best.map > 0.02
    new = Run(tmp_path / "new").dataset
    assert len(new.split("selection")) == 21
    assert not np.isin(new.digests[new.split("selection")], trained_on).any()
    shutil.rmtree(run)
    moved = (tmp_path / "new").rename(tmp_path / "moved")
    api.search(data, moved, init_only=True, **options)
    (finalist,) = api.finalize(moved, steps=2)
    assert finalist.map > 0.02
    assert api.Detector.load(finalist.checkpoint).signature.provenance.covers(trained_on).all()


def test_what_adds_most_for_its_training_time_is_inherited_first(run):
    quick, slow = sorted(api.front(run, all=True), key=lambda own: own.latency_ms)[:2]
    for path in run.glob("trials/*/result.json"):
        result, number = json.loads(path.read_text()), int(path.parent.name)
        score = {quick.trial: 0.5, slow.trial: 0.55}.get(number, 0.01)
        result["accuracy"]["map"] = score
        for row in result["accuracy"]["per_class"].values():
            row["map"] = score
        path.write_text(json.dumps(result | {"seconds": 1000 if number == slow.trial else 1}))
    assert [own.trial for own in donors_of(Run(run))][:2] == [quick.trial, slow.trial]


@pytest.mark.parametrize(("seconds_an_image", "steps"), [(0.01, 60), (1, 50)])
def test_trials_are_as_long_as_the_earlier_ones_where_the_time_allows_at_their_own_batch(
    run, faces, tmp_path, monkeypatch, seconds_an_image, steps
):
    earlier = Run(run)
    space = earlier.experiment.space
    earlier.update({"space": space | {"base": space["base"] | {"batch": 4}, "scratch_batch": 3}})
    monkeypatch.setattr(length, "trial_seconds", lambda budget, slots: 0.001)
    monkeypatch.setattr(
        length, "_seconds_per_step", lambda _, spec: seconds_an_image * spec.recipe["batch"]
    )
    monkeypatch.setattr(loop.Node, "worker", lambda node: Mock())  # only the length is wanted
    api.search(faces, tmp_path / "new", from_run=run, time="10m", workers=1)
    assert Run(tmp_path / "new").experiment.trial_steps == steps


def test_a_run_that_began_alone_cannot_inherit_later(run, finished_run, faces):
    with pytest.raises(UserError, match="began without --from"):
        api.search(faces, run, from_run=finished_run, init_only=True)
