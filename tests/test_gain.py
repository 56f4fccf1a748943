"""What a search says that it gained, and one budget from a folder to an export."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import TINY_SPACE, cli_here, write_yaml

from nas_mask import api
from nas_mask.analysis.gain import gain_over, leaders
from nas_mask.base.errors import UserError


def gains(lift, trials, noise=0.02):
    """Four starting points, and trials of which a third are better by `lift` and the rest worse."""
    random, starts, found = np.random.default_rng(trials), np.arange(trials) < 4, []
    for _ in range(60):
        latencies = np.array([1, 2, 4, 8])[np.arange(trials) % 4] * np.where(starts, 1, 1.001)
        better = np.where(np.arange(trials) % 3, -0.03 * (lift > 0), lift)
        truth = 0.3 + 0.03 * np.log(latencies) + ~starts * better
        found.append(
            gain_over(starts, latencies, random.normal(truth, noise), noise, np.arange(len(truth)))
        )
    return np.array(found).T


@pytest.mark.quick
@pytest.mark.parametrize("trials", [16, 60])
def test_luck_is_no_gain_and_a_real_one_is_found(trials):
    means, margins = gains(0, trials)
    assert abs(means.mean()) < 0.005 and (means > margins).mean() <= 0.05
    means, margins = gains(0.08, trials)
    assert means.mean() == pytest.approx(0.08, abs=0.02) and (means > margins).mean() > 0.8


@pytest.mark.quick
def test_a_model_leads_only_by_more_than_noise():
    front = [SimpleNamespace(map=score) for score in (0.2, 0.15, 0.21, 0.23, 0.24, 0.3)]
    assert [entry.map for entry in leaders(front, 0.02)] == [0.2, 0.23, 0.3]


def test_one_budget_leads_to_a_verified_export(faces, tmp_path):
    space = write_yaml(tmp_path / "s.yaml", TINY_SPACE | {"start": {"first": {}}})
    run, options = tmp_path / "run", ["--space", space, "--trial-steps", 20, "--finalize"]
    with pytest.raises(UserError, match="at least"):
        api.search(faces, run, time="20s", finalize=True)
    out, err = cli_here("search", faces, "--out", run, "--trials", 3, "--time", "90s", *options)
    assert "over its starting points" in err and f"{run}/shipped/model.onnx" in out
    (finalist,) = run.glob("finalists/*/model.ckpt")
    scores = [api.evaluate(own, faces) for own in (finalist, run / "shipped/model.onnx")]
    assert scores[0].steps == scores[1].steps > 20
    assert scores[1].map == pytest.approx(scores[0].map, abs=0.002)


@pytest.mark.quick
def test_one_lucky_training_at_many_sizes_is_no_sure_gain():
    latencies, starts = np.geomspace(1, 4, 24), np.arange(24) < 2
    scores = 0.3 + 0.01 * np.log(latencies) + 0.02 * ~starts
    apart = gain_over(starts, latencies, scores, 0.02, np.arange(24))
    shared = gain_over(starts, latencies, scores, 0.02, np.minimum(np.arange(24), 2))
    assert apart.mean < shared.mean < 0.025 < shared.margin  # picking among sizes adds little luck
