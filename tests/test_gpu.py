"""What only a GPU can show. scripts/gpu runs these."""

import copy
import time

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    cli_json,
    finish,
    needs_gpu,
    random_designs,
    shape,
    start,
    wait_for,
    write_yaml,
)

from nas_mask import api
from nas_mask.data.cache import ImageCache
from nas_mask.data.sampling import Sampler
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.jobs.memory import training_bytes
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.decoding import HEADS
from nas_mask.models.network import Network
from nas_mask.models.presets import load_architecture
from nas_mask.training import batches as batches_module
from nas_mask.training.batches import Batches
from nas_mask.training.fitting import fit
from nas_mask.training.graphs import GraphedStep
from nas_mask.training.learner import Learner
from nas_mask.training.loss import DetectionLoss
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement
from nas_mask.training.recipe import OPTIMIZERS, Recipe
from nas_mask.training.spec import TrainSpec

pytestmark = needs_gpu
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


def batches(dataset, recipe, device, size=128):
    cache = ImageCache(dataset, shape(size))
    return Batches(Sampler(dataset, dataset.splits["train"], cache, recipe, 0), cache, device)


@pytest.mark.parametrize("share", [0.4, 0], ids=["resident", "streamed"])
@pytest.mark.parametrize("head", HEADS)
def test_batches_and_losses_are_the_cpus(head, share, dataset, monkeypatch):
    monkeypatch.setattr(batches_module, "_DEVICE_SHARE", share)
    recipe = Recipe(mixup=0.5, blur=0.5, rotate=20, cutmix=0.5, mosaic=0.5)
    here, there = (batches(dataset, recipe, device).at(5, 0) for device in (CPU, GPU))
    # A GPU samples at sixteenths of a pixel, which costs under a quarter of a grey level.
    assert (here.images(recipe) - there.images(recipe).cpu()).abs().mean() < 2e-3
    model = Model.for_data(
        Architecture.parse(TINY | {"head": head, "size": 128}), dataset, dataset.splits["train"]
    )
    maps, loss = (
        model.network(here.images(recipe)),
        DetectionLoss(model.signature, recipe, here.canvas),
    )
    expected = loss(maps, here.targets)
    got = loss.to(GPU)([level.to(GPU) for level in maps], there.targets)
    torch.testing.assert_close(got.cpu(), expected, rtol=1e-2, atol=1e-3)


def losses_of(model, recipe, dataset, graphed, steps):
    learner, source = (
        Learner(copy.deepcopy(model), recipe, GPU, False),
        batches(dataset, recipe, GPU),
    )
    step, losses = GraphedStep(learner.step) if graphed else learner.step, []
    for number in range(steps):
        learner.set_progress(number / steps)
        losses.append(step(source.at(number, 0)).sum().item())
    return np.array(losses)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_graph_replays_learn_as_eager_steps_do(optimizer, dataset):
    model = Model.for_data(load_architecture("nano", 128), dataset, dataset.splits["train"])
    eager, graphed = (
        losses_of(model, Recipe(optimizer=optimizer), dataset, own, 80) for own in (False, True)
    )
    assert graphed[-20:].mean() == pytest.approx(eager[-20:].mean(), rel=0.1)
    assert graphed[-20:].mean() < 0.7 * graphed[:3].mean()


def test_a_graph_learns_from_a_teacher_as_eager_steps_do(vit, dataset, tmp_path):
    spec, ends = TrainSpec.of(load_architecture("nano", 128), Recipe(teacher=vit), steps=120), []
    for graphs in (False, True):
        module = DetectorModule(spec, dataset)
        fit(module, Placement(device="cuda", graphs=graphs), tmp_path)
        module.to(GPU)  # Lightning has moved it back
        batch = batches(dataset, module.recipe, GPU).at(0, 0)
        taps = module.network.backbone(batch.images(module.recipe))
        ends.append(module.distillation(taps, batch).item())
    # Predicting the mean would lose 3: the loss's weight, on features with a variance of 1.
    assert ends[1] == pytest.approx(ends[0], rel=0.25) and ends[1] < 2


@pytest.mark.parametrize("space", ["default", "papers"])
def test_random_designs_are_captured_without_host_synchronisation(space, dataset):
    for architecture, recipe in random_designs(space, 10, seed=4):
        small = architecture.replace(size=128, pretrained=False)
        model = Model.for_data(small, dataset, dataset.splits["train"])
        assert np.isfinite(losses_of(model, recipe, dataset, True, 6)).all()


def test_training_picks_the_gpu_resumes_and_scores_as_the_cpu_does(faces, tmp_path):
    command = ["train", "nano", faces, "--out", tmp_path, "--steps", 1500, "--size", 128]
    process = start(*command, NAS_MASK_SAVE_SECONDS=0)
    wait_for((tmp_path / "state.ckpt").exists)
    process.terminate()
    finish(process, 143)
    result = cli_json(*command)
    assert torch.cuda.get_device_name() in result["hardware"] and result["map50"] > 0.9
    on_cpu = cli_json("eval", result["checkpoint"], faces, CUDA_VISIBLE_DEVICES="")
    assert on_cpu["map"] == pytest.approx(result["map"], abs=0.002)


def test_a_search_packs_trials_and_survives_running_out_of_memory(faces, tmp_path):
    sizes = {"huge": {"batch": 1024, "crops": False, "size": 2048}, "small": {"size": 128}}
    axes = {"scale": sizes, "neck_widths": [16, 24, 32, 48], "depths": [1, 2]}
    fields = {
        "axes": axes,
        "when": {"neck_widths": {"scale": "small"}, "depths": {"scale": "small"}},
    }
    space = write_yaml(tmp_path / "space.yaml", fields | {"start": {"first": {}}})
    options = {"trials": 6, "trial_steps": 200, "target": "torch-cuda", "workers": 3}
    best = api.search(faces, tmp_path / "run", space=space, **options)
    status = api.status(tmp_path / "run")
    assert status.trials.complete == 6 and status.failures[0].cause.startswith("out of memory")
    assert {entry.device for entry in best} == {torch.cuda.get_device_name()}


def test_doctor_finds_each_gpu_sound_and_knows_its_memory():
    found = [check for check in api.doctor(device="cuda").checks if check.name == "gpus"]
    assert len(found) >= torch.cuda.device_count() and {check.level for check in found} == {"ok"}
    assert torch.cuda.get_device_name() in found[0].detail and "GiB free" in found[0].detail


@pytest.mark.parametrize("preset", ["nano", "smd-yolo", "yolov4"])
def test_the_estimate_of_memory_covers_a_graphed_training(preset, dataset):
    architecture, recipe = load_architecture(preset, 128), Recipe(crops=False, batch=64)
    model = Model.for_data(architecture, dataset, dataset.splits["train"])
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    losses_of(model, recipe, dataset, True, 6)
    peak = torch.cuda.max_memory_reserved() - before
    estimate = training_bytes(architecture, recipe, dataset, "cuda")
    print(f"{preset}: estimated {estimate / 2**20:.0f} MiB, reserved {peak / 2**20:.0f} MiB")
    assert peak < estimate + 2**28 < 8 * peak + 2**28


def test_reported_latency_is_the_wall_time_of_synchronised_calls():
    reported = api.bench("smd-yolo", target="torch-cuda").latency_ms
    runtime = TorchRuntime(Network(load_architecture("smd-yolo"), 3), "cuda")
    canvas = np.ones((3, 416, 416), np.float32)
    for count in (50, 500):
        began = time.perf_counter()
        for _ in range(count):
            runtime(canvas)
            torch.cuda.synchronize()
    wall = 1000 * (time.perf_counter() - began) / 500
    print(f"reported {reported:.3f} ms, wall {wall:.3f} ms")
    assert reported == pytest.approx(wall, rel=0.2)
