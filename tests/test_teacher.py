"""Finalists learn a foundation model's features."""

import math

import numpy as np
import pytest
import torch
from conftest import SMALL

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.augmentation import Augmentation
from nas_mask.data.cache import ImageCache
from nas_mask.data.letterbox import GREY, PIXEL_SCALE
from nas_mask.data.sampling import Sampler
from nas_mask.data.shape import InputShape
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.network import Network
from nas_mask.search import finalists
from nas_mask.search.run import FINALISTS, Run
from nas_mask.training import teacher as teacher_module
from nas_mask.training.batches import Batches
from nas_mask.training.distillation import Distillation
from nas_mask.training.fitting import fit
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec
from nas_mask.training.teacher import CHANNELS, Features, Teacher

CPU, SIZE = torch.device("cpu"), InputShape(128, 128)


@pytest.mark.quick
@pytest.mark.parametrize("settings", [{}, {"rotate": 40, "mosaic_tiles": 6}, {"mixup": 1}])
def test_targets_lie_where_their_pixels_do(dataset, settings):
    """Images that are gradients of colour, with those same colours for their features."""
    cache, images = ImageCache(dataset, SIZE), dataset.split("train")
    cache.fetch(images)
    cache.pixels = cache.pixels.copy()
    random, maps, grid = np.random.default_rng(0), torch.zeros(len(images), 9, 9, CHANNELS), (9, 7)

    def colours(mixing, across, down):
        xs, ys = np.meshgrid((np.arange(across) + 0.5) / across, (np.arange(down) + 0.5) / down)
        return np.stack([xs, ys, np.ones_like(xs)], -1) @ mixing

    for slot, image in enumerate(images):
        mixing = random.uniform(0, 80, (3, 3))
        cache.image(image)[..., :3] = colours(mixing, *cache.sizes[image]).round()
        maps[slot, : grid[1], : grid[0], :3] = torch.from_numpy(colours(mixing, *grid))
    distillation = Distillation(Network(Architecture.parse(SMALL), 1))
    taught = Features(images[:40], maps[:40], torch.tensor([grid] * 40))
    distillation.learn_from(taught, cache.offsets)
    settings = Augmentation(colour=0, crop_size=96, **settings)
    batch = Batches(Sampler(dataset, images, cache, settings, 0), cache, CPU).at(0, 0)
    wanted, known = distillation.targets(batch, 16)
    shown = (batch.images(settings) / PIXEL_SCALE + GREY)[..., 8::16, 8::16].permute(0, 2, 3, 1)
    errors = (wanted[..., :3] - shown)[known].abs()
    assert 0.2 < known.float().mean() < 0.95
    assert errors.median() < 1 and errors.quantile(0.95) < 5  # an image's rim is extrapolated


def test_features_are_computed_once_and_within_the_time(vit, dataset, monkeypatch):
    monkeypatch.setattr(teacher_module, "_GROUP", 16)

    def features(most, deadline):
        calls = []
        teacher = Teacher(vit, dataset, dataset.split("train"), SIZE, CPU)
        return teacher.features(most, deadline, lambda: calls.append(1)), len(calls)

    (late, _), (some, _), (again, work) = features(99, 0), features(20, math.inf), features(99, 0)
    assert (len(late.images), len(some.images), work) == (16, 32, 0)
    assert torch.equal(some.maps, again.maps) and torch.equal(some.maps[:16], late.maps)
    assert set(some.images) < set(dataset.split("train"))
    rows = torch.cat([m[:h, :w].flatten(0, 1) for m, (w, h) in zip(*late[1:], strict=True)]).float()
    assert rows.square().mean().item() == pytest.approx(1, abs=0.05)


def test_the_backbone_learns_them_and_the_model_gains_no_layer(vit, dataset, tmp_path):
    design, losses = Architecture.parse(SMALL), []
    module = DetectorModule(TrainSpec.of(design, Recipe(teacher=vit), steps=80), dataset)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda own, _, loss: losses.append(loss.item()) if isinstance(own, Distillation) else None
    ):
        fit(module, Placement(), tmp_path)
    assert np.mean(losses[-5:]) < 0.75 * np.mean(losses[:5])
    module.save(tmp_path / "model.ckpt")
    saved = Model.load(tmp_path / "model.ckpt").network.state_dict()
    assert saved.keys() == Network(design, len(dataset.classes)).state_dict().keys()


def teachers(run, parent=FINALISTS):
    jobs = [record.job for record in Run(run).records(parent) if record.state == "complete"]
    return sorted((job.steps, job.spec.recipe["teacher"] or "") for job in jobs)


def test_a_long_finalist_has_one_unless_it_began_without(vit, run, monkeypatch):
    monkeypatch.setattr(finalists, "_TAUGHT_STEPS", 8)
    api.finalize(run, steps=6)
    api.finalize(run, steps=8, teacher=False)
    api.finalize(run, steps=8)
    api.finalize(run, steps=10, devices=2)
    assert teachers(run) == [(6, ""), (8, ""), (10, vit)]


def test_offline_a_finalist_goes_without_unless_told_to_have_one(run, monkeypatch, said):
    monkeypatch.setattr(finalists, "_TAUGHT_STEPS", 4)
    api.finalize(run, steps=4)
    assert teachers(run) == [(4, "")] and "goes without its teacher" in said.text
    with pytest.raises(UserError, match=r"dinov2.*cannot be loaded"):
        api.finalize(run, steps=4, teacher=True)


def test_references_get_the_same_help(vit, run):
    result = api.compare(run, references="nano", seeds=1, rates=1, steps=4, teacher=True)
    assert "All had a teacher" in result.method
    assert [
        Model.load(run / m.checkpoints[0]).origin["recipe"]["teacher"] for m in result.models
    ] == [vit] * 2
