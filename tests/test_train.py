"""The `train` command: resuming, faults and several ranks."""

import csv
import errno
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
import torch
from helpers import TINY, all_gone, finish, json_here, start, trial_processes, wait_for, write_yaml

from nas_mask import api
from nas_mask.base.errors import DiskError, Interrupted, UserError
from nas_mask.jobs.scorer import Scorer
from nas_mask.models.checkpoint import Model, save_tensors
from nas_mask.training import module
from nas_mask.training.callbacks import scoring
from nas_mask.training.recipe import Recipe


@pytest.fixture
def tiny(tmp_path):
    return write_yaml(tmp_path / "tiny.yaml", TINY)


def weights(folder):
    return Model.load(folder / "model.ckpt").network.state_dict()


def stop_at(monkeypatch, step):
    original = module.DetectorModule.training_step

    def signalling(self, tick):
        if self.position.step + 1 == step:
            os.kill(os.getpid(), signal.SIGTERM)
        original(self, tick)

    monkeypatch.setattr(module.DetectorModule, "training_step", signalling)


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_a_stopped_training_ends_with_the_same_weights(
    optimizer, tiny, faces, tmp_path, monkeypatch
):
    options = {"epochs": 6, "recipe": Recipe(batch=8, optimizer=optimizer, mosaic_until=0.47)}
    api.train(tiny, faces, tmp_path / "straight", **options)
    stop_at(monkeypatch, 18)
    with pytest.raises(Interrupted, match="step 18"):
        api.train(tiny, faces, tmp_path / "broken", **options)
    assert api.train(tiny, faces, tmp_path / "broken", **options).steps == 36
    torch.testing.assert_close(
        weights(tmp_path / "broken"), weights(tmp_path / "straight"), rtol=0, atol=0
    )


def test_a_folder_keeps_its_training(tiny, faces, tmp_path):
    first = api.train(tiny, faces, tmp_path / "a", steps=3)
    assert api.train(tiny, faces, tmp_path / "a", steps=3) == first
    for change, words in (
        ({"steps": 3, "seed": 1}, "seed was 0 and is now 1"),
        ({"steps": 2}, "steps was 3"),
    ):
        with pytest.raises(UserError, match=words):
            api.train(tiny, faces, tmp_path / "a", **change)
    assert api.train(tiny, faces, tmp_path / "a", steps=5).steps == 5


def test_a_checkpoint_cut_in_half_is_named(trained, faces, tiny, tmp_path, monkeypatch):
    stop_at(monkeypatch, 2)
    with pytest.raises(Interrupted):
        api.train(tiny, faces, tmp_path, steps=4)
    for path in (
        tmp_path / "state.ckpt",
        Path(shutil.copy(trained.checkpoint, tmp_path / "m.ckpt")),
    ):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=r"m\.ckpt: is cut short"):
        api.evaluate(tmp_path / "m.ckpt", faces)
    with pytest.raises(UserError, match=r"state\.ckpt: is cut short"):
        api.train(tiny, faces, tmp_path, steps=4)


@pytest.mark.parametrize(
    ("fault", "seen"),
    [(OSError(errno.ENOSPC, "No space left"), DiskError), (SystemExit(), SystemExit)],
)
def test_a_failed_save_leaves_the_earlier_checkpoint(fault, seen, tmp_path, monkeypatch):
    save_tensors(path := tmp_path / "state.ckpt", {"step": 1})
    write = Path.write_bytes

    def half_written(self, content):
        write(self, content[:100])
        raise fault

    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(seen) as raised:
        save_tensors(path, {"step": 2})
    assert seen is SystemExit or str(raised.value) == f"{path}: cannot be written (No space left)"
    assert torch.load(path)["step"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_divergence_is_an_error_and_not_a_model(tiny, faces, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        api.train(tiny, faces, tmp_path, steps=70, recipe=Recipe(optimizer="sgd", lr=1e30))
    assert not (tmp_path / "model.ckpt").exists()


def test_init_starts_from_the_checkpoint(trained, faces, tiny, tmp_path):
    architecture = Model.load(Path(trained.checkpoint)).network.architecture
    again = api.train(architecture, faces, tmp_path / "a", steps=1, init=trained.checkpoint)
    assert again.map50 > 0.8 * trained.map50 > 0.4
    with pytest.raises(UserError, match="another architecture"):
        api.train(tiny, faces, tmp_path / "b", steps=1, init=trained.checkpoint)


def test_a_rectangular_input_is_trained_scored_and_shipped(faces, tiny, tmp_path):
    recipe = Recipe(batch=8, crop_size=64, crops_until=0.5)
    result = api.train(tiny, faces, tmp_path / "a", steps=150, size="128x64", recipe=recipe)
    shipped = api.export(result.checkpoint, tmp_path / "out")["onnx"]
    assert result.map50 > 0.2 and shipped.map == pytest.approx(result.map, abs=0.002)
    assert (
        api.bench(shipped.path).size == api.info(tmp_path / "a/architecture.yaml").size == "128x64"
    )
    assert 2 * api.info(tiny).macs == result.macs


def test_a_short_training_records_its_curve_on_a_sample_and_ends_on_all(
    tiny, faces, tmp_path, monkeypatch
):
    scored, detect = [], Scorer.detect
    monkeypatch.setattr(
        Scorer, "detect", lambda own, images: scored.append(len(images)) or detect(own, images)
    )
    monkeypatch.setattr(scoring, "_SMALLEST_SAMPLE", 2)
    result = api.train(tiny, faces, tmp_path, steps=100, recipe=Recipe(batch=4))
    assert scored == [4, 4, 4, 21, 48] and result.images == 21  # the last tunes the threshold
    with open(tmp_path / "metrics.csv") as file:
        assert [row["step"] for row in csv.DictReader(file) if row["map"]] == [
            "25",
            "50",
            "75",
            "100",
        ]


def test_the_paper_recipe_lists_its_departures(faces, tmp_path):
    result = api.train("smd-yolo", faces, tmp_path, steps=1, size=64, recipe="paper")
    assert "--init" in result.departures[0]
    assert Model.load(tmp_path / "model.ckpt").origin["recipe"]["optimizer"] == "adam"


def test_a_timed_training_runs_its_schedule_to_the_end(tiny, faces, tmp_path):
    result = api.train(tiny, faces, tmp_path, time="6 s")
    with open(tmp_path / "metrics.csv") as file:
        rows = list(csv.DictReader(file))
    progress = [float(row["progress"]) for row in rows]
    assert progress == sorted(progress) and progress[0] < 1 == progress[-1]
    assert (int(rows[-1]["step"]), float(rows[-1]["map"])) == (result.steps, round(result.map, 4))
    assert not (tmp_path / "state.ckpt").exists()


def test_two_ranks_inside_slurm_variables_score_each_image_once(
    trained, faces, tmp_path, monkeypatch
):
    slurm = {"SLURM_NTASKS": 1, "SLURM_NTASKS_PER_NODE": 1, "SLURM_PROCID": 0, "SLURM_JOB_ID": 7}
    for name, value in slurm.items():
        monkeypatch.setenv(name, str(value))
    architecture = Path(trained.checkpoint).with_name("architecture.yaml")
    options = ["--out", tmp_path, "--steps", 6, "--devices", 2, "--init", trained.checkpoint]
    result = json_here("train", architecture, faces, *options)
    alone = api.evaluate(tmp_path / "model.ckpt", faces)
    assert result["images"] == alone.images == 21
    assert 0.05 < result["map"] == pytest.approx(alone.map, abs=1e-4)


def test_two_nodes_train_as_two_local_ranks_do(tiny, faces, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    command = ["train", tiny, faces, "--steps", 5, "--out"]
    for node in [
        start(*command, tmp_path / "nodes", "--nodes", 2, NODE_RANK=n, **meeting) for n in (1, 0)
    ]:
        finish(node)
    api.train(tiny, faces, tmp_path / "local", steps=5, devices=2)
    torch.testing.assert_close(weights(tmp_path / "nodes"), weights(tmp_path / "local"))


def test_a_rank_with_only_empty_images_finishes(tiny, faces, tmp_path):
    data = shutil.copytree(faces, tmp_path / "data")
    for label_file in sorted(data.glob("labels/train/*"))[1:]:
        label_file.write_text("")
    recipe = Recipe(batch=2, crops=False, mosaic=0)
    assert api.train(tiny, data, tmp_path / "out", steps=4, devices=2, recipe=recipe).steps == 4


def test_sigterm_to_every_rank_saves_and_stops(tiny, faces, tmp_path):
    command = ["train", tiny, faces, "--out", tmp_path, "--steps", 10**6, "--devices", 2]
    process = start(*command, NAS_MASK_SAVE_SECONDS=0)
    wait_for((tmp_path / "state.ckpt").exists)
    ranks = trial_processes(process.pid)
    for own in (*ranks, process):
        own.terminate()
    assert "same command again" in finish(process, status=143, timeout=30)[1]
    assert len(ranks) == 2 and all_gone(ranks)
