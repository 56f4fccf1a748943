"""Choosing between models when a class has few boxes to be scored on."""

import numpy as np
import pytest

from nas_mask import api
from nas_mask.metrics.scores import Accuracy
from nas_mask.search import ranking, retention
from nas_mask.search.front import entries, front, leaders
from nas_mask.search.picking import pick_winners
from nas_mask.search.ranking import ranking_score
from nas_mask.search.retiming import retime_front
from nas_mask.search.run import Run


def accuracy(**scores):
    mean = float(np.mean(list(scores.values())))
    figures = dict.fromkeys(["map", "map50", "precision", "recall", "f1", "threshold"], mean)
    classes = {name: {"map": own, "map50": own, "precisions": ()} for name, own in scores.items()}
    return Accuracy(**figures, images=1, max_detections=300, per_class=classes)


@pytest.mark.quick
def test_it_is_map_unless_some_classes_are_scarcer_than_others():
    own = accuracy(a=0.6, b=0.1)
    assert ranking_score(own, "map", {"a": 5000, "b": 100}) == own.map
    assert ranking_score(own, "map", {"a": 20, "b": 1}) == own.map
    assert ranking_score(own, "map", {"a": 900, "b": 3}) == pytest.approx((5 * 0.6 + 0.1) / 6)


@pytest.mark.quick
def test_it_finds_the_better_of_two_models_more_often_than_map():
    generator, boxes = np.random.default_rng(0), {"a": 400, "b": 70, "c": 10, "d": 6}

    def scored(skill):
        return accuracy(**{name: generator.binomial(n, skill) / n for name, n in boxes.items()})

    pairs = [(scored(0.45), scored(0.4)) for _ in range(500)]
    by_map = np.mean([better.map > worse.map for better, worse in pairs])
    scores = np.array([[ranking_score(own, "map", boxes) for own in pair] for pair in pairs])
    assert np.mean(scores[:, 0] > scores[:, 1]) > by_map + 0.06


def test_a_model_that_leads_on_a_scarce_class_alone_is_passed_over(run, monkeypatch, said):
    opened = Run(run)
    counts = opened.dataset.class_counts(opened.dataset.split("selection"))
    scarce, common = (opened.dataset.classes[n] for n in (counts.argmin(), counts.argmax()))
    monkeypatch.setattr(ranking, "_FEWEST_BOXES", counts.min())
    lucky, sound, *others = opened.records()
    scores = [(0.9, 0.1), (0.1, 0.89), *[(0.0, 0.0)] * len(others)]
    for record, (on_scarce, on_common) in zip(opened.records(), scores, strict=True):
        made = accuracy(**{scarce: on_scarce, common: on_common})
        timing = record.result.timing.replace(latency_ms=1 + record.number, calibration_ms=1)
        changes = {"accuracy": made, "timing": timing, "params": 1 + record.number}
        record.result.replace(**changes).save(run / record.name)
    opened.save_timings(opened.timings("onnx-cpu").replace(latency_ms={}, calibration_ms=1))

    opened = Run(run)
    assert [own.trial for own in front(opened)] == [lucky.number]
    assert pick_winners(opened, max_latency=1e3)[0].trial == sound.number
    assert f"Taking trial {sound.number}" in said.text
    assert pick_winners(opened, max_latency=1.5 + lucky.number)[0].trial == lucky.number
    retime_front(opened)
    assert all(own.retimed for own in leaders(opened, entries(opened)))
    (finalist,) = api.finalize(run, max_latency=1e3, steps=2)
    assert finalist.trial == sound.number

    monkeypatch.setattr(retention, "KEPT_CHECKPOINTS", 1)
    opened.save_timings(opened.timings("onnx-cpu").replace(latency_ms={}))
    retention.remove_useless_weights(opened)
    kept = [own.number for own in opened.records() if (run / own.checkpoint).exists()]
    assert kept == [lucky.number, sound.number]
    (run / sound.checkpoint).unlink()
    assert pick_winners(opened, max_latency=1e3, prefer_finalists=False)[0].trial == lucky.number
