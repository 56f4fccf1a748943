"""Scoring in ONNX Runtime finds what torch does, and only where it can."""

import pytest
import torch
from runtimes import lively_model
from torch import nn

from nas_mask.data.cache import ImageCache
from nas_mask.jobs import scorer
from nas_mask.training.scoring import detect_cached


class Unconvertible(nn.Module):
    def forward(self, x):
        return x + torch.digamma(x.abs() + 1)


class Branching(nn.Module):
    """Tracing, on a blank image, records only one of its branches."""

    def forward(self, x):
        return x if x.any() else 0 * x


def scores(model, dataset, monkeypatch):
    """Of the scorer and of torch, and whether the scorer ran in torch too."""
    images, cache = dataset.split("train")[:40], ImageCache(dataset, model.signature.size)
    in_torch = []
    monkeypatch.setattr(scorer, "_FEWEST_PIXELS", 0)
    monkeypatch.setattr(
        scorer, "detect_cached", lambda *a, **k: in_torch.append(a) or detect_cached(*a, **k)
    )
    got = scorer.Scorer(model, dataset, cache).detect(images)
    return got, detect_cached(model, dataset, images, cache), bool(in_torch)


def assert_alike(got, wanted):
    assert len({own.scores[0] for own in wanted}) > 20  # or their order would not show
    for ours, theirs in zip(got, wanted, strict=True):
        # Near ties may swap, so only the best few are compared.
        assert ours.scores[:3] == pytest.approx(theirs.scores[:3], abs=1e-4)
        assert abs(ours.boxes - theirs.boxes[0]).max(axis=1).min() < 0.5


@pytest.mark.quick
@pytest.mark.parametrize(
    "fields", [{}, {"size": "96x64", "head": "distribution"}, {"size": "320x256", "tile": 256}]
)
def test_onnx_runtime_finds_what_torch_does(dataset, monkeypatch, fields):
    got, wanted, in_torch = scores(lively_model(dataset.classes, **fields), dataset, monkeypatch)
    assert_alike(got, wanted)
    assert not in_torch


@pytest.mark.parametrize("block", [Unconvertible, Branching])
def test_a_block_that_converts_badly_is_scored_in_torch(dataset, monkeypatch, block):
    model = lively_model(dataset.classes)
    model.network.backbone = nn.Sequential(block(), model.network.backbone)
    got, wanted, in_torch = scores(model, dataset, monkeypatch)
    assert_alike(got, wanted)
    assert in_torch
