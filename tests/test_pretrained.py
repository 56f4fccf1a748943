"""Pretrained backbones: fetching them, trimming them, and keeping what they know."""

import json
import subprocess
import sys

import pytest
import timm
import torch
from helpers import cli, put
from huggingface_hub import constants
from safetensors.torch import save

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.base.formats import upgrade
from nas_mask.jobs.job import Job
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.network import Network
from nas_mask.search.run import Run
from nas_mask.search.space import Space
from nas_mask.search.space_files import load_space
from nas_mask.training.fitting import fit
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec

(NAME,) = load_space("default").pretrained_backbones()
TRIMMED = {"timm": NAME, "pretrained": True, "timm_blocks": [2, 2, 6, 1, 0], "size": 64}


@pytest.fixture
def whole(tmp_path, monkeypatch):
    """timm's own model with random weights, which the hub's cache holds as the pretrained ones."""
    torch.manual_seed(1)
    model, home = timm.create_model(NAME).eval(), tmp_path / f"hub/models--timm--{NAME}"
    put(home / "refs/main", "abc")
    put(home / "snapshots/abc/model.safetensors", save(model.state_dict()))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home.parent))
    return model


def space_of(folder):
    return Space.parse(Run(folder).experiment.space)


def test_a_trimmed_backbone_gives_the_features_of_the_blocks_that_it_keeps(whole):
    backbone = Network(Architecture.parse(TRIMMED), 1, fetch_weights=True).backbone.eval()
    image = torch.randn(1, 3, 64, 96)
    fine = whole.blocks[:2](whole.bn1(whole.conv_stem(image)))
    middle = whole.blocks[2](fine)
    torch.testing.assert_close(backbone.body(image), [fine, middle, whole.blocks[3][0](middle)])
    assert backbone.channels == [64, 96, 128]


@pytest.mark.parametrize(
    ("blocks", "cause"), [([2, 2], "a number for each"), ([2, 2, 0, 6, 0], "keep the first block")]
)
def test_a_trim_that_cannot_work_is_refused(blocks, cause):
    with pytest.raises(UserError, match=rf"has \[2, 2, 6, 6, 1\].*{cause}"):
        Network(Architecture.parse(TRIMMED | {"timm_blocks": blocks}), 1)


@pytest.mark.parametrize(("name", "last"), [(NAME, "blocks.1.1.bn1"), ("resnet10t", "layer2")])
def test_the_early_layers_end_at_their_stride(name, last):
    backbone = Network(Architecture(timm=name), 1).backbone
    names = {module: name for name, module in backbone.body.named_modules()}
    assert names[backbone.early_layers(8)[-1]].startswith(last) and not backbone.early_layers(0)


def test_the_first_layers_stay_and_the_rest_move_gently(whole, dataset, tmp_path):
    def moved(**settings):
        recipe = Recipe(batch=2, **settings)
        module = DetectorModule(TrainSpec.of(Architecture.parse(TRIMMED), recipe, steps=4), dataset)
        fit(module, Placement(), tmp_path)
        before, after = whole.state_dict(), module.learner.averaged.backbone.body.state_dict()
        return {n: (own - before[n]).norm().item() for n, own in after.items() if own.ndim}

    gentle, plain = moved(), moved(backbone_lr=1, frozen_stride=0)
    early = {name for name in gentle if name.startswith(("conv_stem", "bn1", "blocks.0"))}
    assert {name for name, distance in gentle.items() if not distance} == early
    assert all(plain[name] for name in early)
    kernel = "blocks.2.1.pw_exp.conv.weight"
    assert gentle[kernel] / plain[kernel] == pytest.approx(Recipe().backbone_lr, rel=0.5)


def test_going_on_from_a_checkpoint_needs_no_download(dataset):
    init = Model.untrained(design := Architecture.parse(TRIMMED), dataset.classes)
    module = DetectorModule(TrainSpec.of(design, Recipe(), steps=1), dataset, init=init)
    torch.testing.assert_close(module.network.state_dict(), init.network.state_dict())


def test_a_default_search_starts_from_pretrained_weights(whole, faces, tmp_path):
    api.search(faces, tmp_path / "run", init_only=True)
    assert space_of(tmp_path / "run").example()[0].pretrained
    assert not Run(tmp_path / "run").settings.missing_backbones


def test_offline_it_goes_without_and_says_so_each_time(faces, tmp_path, said):
    for _ in range(2):
        said.clear()
        api.search(faces, tmp_path / "run", init_only=True)
        assert f"This run goes without {NAME}" in said.text
    space = space_of(tmp_path / "run")
    assert Run(tmp_path / "run").settings.missing_backbones == [NAME]
    assert not space.pretrained_backbones() and list(space.start) == ["nano", "micro", "pico"]
    with pytest.raises(UserError, match="cannot be loaded with its pretrained weights"):
        api.search(faces, tmp_path / "other", space="pretrained", init_only=True)
    assert not (tmp_path / "other").exists()


def test_the_real_download_is_announced(faces, tmp_path):
    hub = {"HF_HUB_OFFLINE": 0, "HF_HUB_CACHE": tmp_path / "hub"}
    _, said = cli("search", faces, "--out", tmp_path / "run", "--init-only", **hub)
    assert f"Downloading the pretrained weights of {NAME}" in said
    if Run(tmp_path / "run").settings.missing_backbones:
        pytest.skip("huggingface.co cannot be reached")
    assert list(tmp_path.glob("hub/*/snapshots/*/model.safetensors"))


@pytest.mark.quick
@pytest.mark.parametrize(
    "own",
    [
        {"axes": {"block": ["shuffle"]}},
        {"axes": {"timm": ["resnet18"]}},
        {"base": {"widths": [16, 16, 16]}},
        {"axes": {"backbone": ["own"]}},
    ],
    ids=str,
)
def test_a_space_that_describes_a_backbone_gets_that_one(own):
    space = load_space({"extends": "default", **own})
    assert not space.pretrained_backbones() and list(space.start) == ["nano", "micro", "pico"]
    assert load_space({"extends": "default", "axes": {"size": [96]}}).pretrained_backbones()


@pytest.mark.quick
def test_runs_of_version_0_4_go_on_training_the_whole_backbone(tmp_path):
    space = load_space("pretrained")
    architecture, recipe = space.example()
    spec = TrainSpec.of(architecture, recipe, steps=9).to_json()
    del spec["recipe"]["backbone_lr"], spec["recipe"]["frozen_stride"]
    put(tmp_path / "job.json", json.dumps({"format": 2, "spec": spec}))
    run = upgrade("run", {"format": 3, "experiment": {"space": space.to_json()}}, tmp_path)
    stored = Job.load(tmp_path).spec
    assert (stored.recipe["backbone_lr"], stored.recipe["frozen_stride"]) == (1, 0)
    assert TrainSpec.of(*Space.parse(run["experiment"]["space"]).example(), steps=9) == stored


def test_fastvit_trains_without_crashing_torch(faces, tmp_path):
    code = f"""
from nas_mask import api
from nas_mask.models.architecture import Architecture
from nas_mask.training.recipe import Recipe
design = Architecture(timm="fastvit_t8", size=64)
print(api.train(design, "{faces}", "{tmp_path}", steps=2, recipe=Recipe(batch=2)).steps)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "2"
