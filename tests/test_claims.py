"""The weights that are shipped, and the data that figures come from, are the right ones."""

import shlex
import shutil

import numpy as np
import pytest
from helpers import TINY, cli_here, photo, put, write_yaml

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.dataset import Dataset
from nas_mask.data.demo import draw_dataset
from nas_mask.data.provenance import Provenance
from nas_mask.deploy.evaluation import detect_images
from nas_mask.metrics.accuracy import score_images
from nas_mask.search.front import entries
from nas_mask.search.picking import best_weights, describe_weights, pick_winners
from nas_mask.search.run import Run

SMALLEST = api.Architecture.parse(TINY)


def unsplit(folder, count):
    """The first `count` of one endless series of scenes."""
    draw_dataset(folder, {"all": count})
    (folder / "data.yaml").unlink()
    put(folder / "classes.txt", "mask\nno_mask\nmask_incorrect")
    return folder


def test_export_takes_the_finalist_but_never_a_shorter_training(run, tmp_path, said):
    knee = pick_winners(Run(run))[0].trial
    other = next(entry for entry in entries(Run(run)) if entry.trial != knee)
    api.finalize(run, trial=other.trial, steps=10)
    assert api.export(run, tmp_path / "out", trial=other.trial)["onnx"].steps == 60
    assert "the search's weights of 60 steps (its finalist had only 10)" in said.text
    (finalist,) = api.finalize(run, trial=other.trial, steps=61)
    assert api.export(run, tmp_path / "out")["onnx"].steps == 61
    assert f"trial {other.trial}, with its finalized weights of 61 steps" in said.text
    opened = Run(run)
    assert best_weights(opened, pick_winners(opened, max_latency=1e3)[0]) == finalist
    assert describe_weights(opened, finalist) in (run / "report.html").read_text()
    detector, data = api.Detector.load(finalist.checkpoint), opened.dataset
    best = {
        split: score_images(data, images, detect_images(detector, data, images, 0.001)).threshold
        for split, images in data.splits.items()
    }
    assert (
        finalist.split == "test" and detector.signature.threshold == best["train"] != best["test"]
    )
    assert pick_winners(opened, prefer_finalists=False)[0].trial == knee


def test_a_fronts_checkpoint_loads_from_any_folder(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    entry = api.front("run")[0]
    monkeypatch.chdir("/")
    assert api.Detector.load(entry.checkpoint).signature.steps == 60


def test_the_threshold_owes_nothing_to_the_scored_images(trained, faces, tmp_path):
    """With each val box moved aside, every threshold is equally bad there."""
    data = shutil.copytree(faces, tmp_path / "data")
    for labels in data.glob("labels/val/*"):
        labels.write_text("0 0.02 0.02 0.03 0.03\n")
    init, options = trained.checkpoint, {"steps": 8}
    architecture = api.load_network(init).architecture
    spoilt = api.train(architecture, data, tmp_path / "a", init=init, **options)
    sound = api.train(architecture, faces, tmp_path / "b", init=init, **options)
    assert spoilt.f1 == 0 and sound.f1 > 0.5
    assert (
        spoilt.threshold
        == sound.threshold
        == api.Detector.load(sound.checkpoint).signature.threshold
    )


def test_a_moved_dataset_keeps_its_classes_and_splits_in_every_command(tiny_space, tmp_path):
    data, run = unsplit(tmp_path / "here", 60), tmp_path / "run"
    settings = {"path": "here", "rename": {"mask_incorrect": "no_mask"}, "split_seed": 5}
    experiment = write_yaml(tmp_path / "experiment.yaml", {"data": settings})
    options = {"space": tiny_space, "trials": 1, "trial_steps": 100, "strategy": "tpe"}
    (trial,) = api.search(experiment, run, **options)
    moved = data.rename(tmp_path / "moved there")
    shipped = api.export(run, tmp_path / "out", data=moved)["onnx"]
    assert 0.02 < trial.map == pytest.approx(shipped.map, abs=0.002)
    for model in (trial.checkpoint, shipped.path):
        scored = api.evaluate(model, moved)
        assert (scored.map, scored.trained_on) == (pytest.approx(trial.map, abs=0.002), 0)
    with pytest.raises(UserError, match="--data"):
        api.finalize(run, steps=2)
    steps = cli_here("finalize", run, "--steps", 2, "--data", moved)[0].split("Next:")[1]
    assert [shlex.split(line)[-2:] for line in steps.strip().splitlines()] == [
        ["--data", str(moved)]
    ] * 2
    assert api.search(moved, run, **options) == api.front(run)
    assert api.export(run, tmp_path / "out")["onnx"].map == shipped.map
    write_yaml(experiment, {"data": settings | {"path": str(moved), "split_seed": 6}})
    with pytest.raises(UserError, match="split_seed was 5"):
        api.search(experiment, run, **options)


def test_no_model_is_scored_unannounced_on_what_it_or_its_init_trained_on(tmp_path, said):
    first = api.train(SMALLEST, unsplit(tmp_path / "may", 60), tmp_path / "a", steps=1)
    seen = Dataset.load(tmp_path / "a/dataset.npz")
    seen = seen.digests[seen.split("train")]
    grown = unsplit(tmp_path / "june", 90)
    api.train(SMALLEST, grown, tmp_path / "b", steps=1, init=first.checkpoint)
    assert "trained on" not in said.text
    reshuffled = write_yaml(tmp_path / "e.yaml", {"data": {"path": "june", "split_seed": 1}})
    again = api.train(SMALLEST, reshuffled, tmp_path / "c", steps=1, init=first.checkpoint)
    assert "val images, so those are not scored" in said.text
    for name in "bc":
        used = Dataset.load(tmp_path / name / "dataset.npz")
        assert len(used.split("val")) and not np.isin(used.digests[used.split("val")], seen).any()
    alone = shutil.copy(again.checkpoint, tmp_path / "alone.ckpt")
    assert api.evaluate(alone, reshuffled).trained_on > 0
    assert "so its scores are flattered" in said.text


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(3))
def test_provenance_knows_its_images_and_no_others(seed):
    digests = np.random.default_rng(seed).integers(-(2**63), 2**63 - 1, 9000)
    digests[0] = 0
    earlier = Provenance.of(digests[:2000], {}, [])
    both = Provenance.parse(Provenance.of(digests[2000:5000], {}, [earlier]).to_json())
    assert both.covers(digests).tolist() == [True] * 5000 + [False] * 4000
    assert both.thinned().covers(digests[:5000]).sum() == 2000


@pytest.mark.quick
def test_init_says_what_starts_fresh(faces, tmp_path, said):
    first = api.train(SMALLEST, faces, tmp_path / "a", steps=1)
    names = {"mask": "cat", "no_mask": "dog", "mask_incorrect": "dog"}
    other = write_yaml(tmp_path / "e.yaml", {"data": {"path": str(faces), "rename": names}})
    api.train(SMALLEST, other, tmp_path / "b", steps=1, init=first.checkpoint)
    assert "These start fresh: class 'cat', class 'dog'." in said.text


def test_nothing_trains_on_objects_that_vanish(tmp_path):
    for number in range(12):
        put(tmp_path / f"data/{number}.jpg", photo(number, 1920, 1080))
        put(tmp_path / f"data/{number}.txt", f"0 .5 .5 {10 / 1920} {10 / 1080}")
    with pytest.raises(UserError, match="boxes are under 2 px at input 64"):
        api.train(SMALLEST, tmp_path / "data", tmp_path / "a", steps=1)
    space = {"base": TINY | {"batch": 2}, "axes": {"size": [64, 96]}}
    with pytest.raises(UserError, match="boxes are under 2 px at input 96"):
        api.search(tmp_path / "data", tmp_path / "b", space=write_yaml(tmp_path / "s.yaml", space))
    assert not (tmp_path / "a").exists() and not (tmp_path / "b").exists()
    write_yaml(tmp_path / "s.yaml", space | {"axes": {"size": [64, 448]}})
    options = {"space": tmp_path / "s.yaml", "trials": 2, "trial_steps": 1}
    assert [entry.size for entry in api.search(tmp_path / "data", tmp_path / "b", **options)] == [
        448
    ]
    assert api.status(tmp_path / "b").trials.rejected == 1
