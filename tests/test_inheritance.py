"""A search that starts from an earlier one."""

import shutil

import numpy as np
import pytest

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.search.run import Run


def test_a_search_goes_on_from_an_earlier_front_and_scores_nothing_that_it_trained_on(
    run, faces, tmp_path
):
    data, earlier = shutil.copytree(faces, tmp_path / "later"), Run(run)
    for path in data.glob("*/train/train_00[0-3].*"):  # once trained on, and now held out
        path.rename(path.parents[1] / "val" / path.name)
    best, trained_on = max(api.front(run), key=lambda entry: entry.map), earlier.dataset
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


def test_a_run_that_began_alone_cannot_inherit_later(run, finished_run, faces):
    with pytest.raises(UserError, match="began without --from"):
        api.search(faces, run, from_run=finished_run, init_only=True)
