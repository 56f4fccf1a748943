import random

import numpy as np
import pytest
from helpers import ROOT, put, write_yaml
from optuna._hypervolume import compute_hypervolume

from nas_mask.base.errors import UserError
from nas_mask.base.values import seconds
from nas_mask.data.shape import InputShape
from nas_mask.models.presets import PRESETS, load_architecture
from nas_mask.search.experiment import read_request
from nas_mask.search.pareto import best_layers, hypervolume, knee, non_dominated
from nas_mask.search.space_files import load_space
from nas_mask.training.paper_recipes import paper_recipe
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_is_a_point_of_a_shipped_space(preset):
    space = load_space("default" if preset == "nano" else "papers")
    architecture, recipe = space.design(space.complete(space.start[preset]))
    assert architecture == load_architecture(preset)
    own = Recipe() if preset == "nano" else paper_recipe(preset).recipe
    losses = {"box_loss", "score_loss", "label_smoothing"}
    assert recipe.model_dump(include=losses) == own.model_dump(include=losses)


def test_a_space_is_narrowed_and_extended(tmp_path):
    axes = {
        "backbone": ["shuffle"],
        "attention": ["none", "eca"],
        "lr": ["1e-3", "3e-3"],
        "size": 256,
    }
    space = load_space(str(write_yaml(tmp_path / "mine.yaml", {"extends": "papers", "axes": axes})))
    for choices in (space.draw(random.Random(seed)) for seed in range(30)):
        architecture, recipe = space.design(choices)
        assert (architecture.size.to_json(), architecture.block[0]) == (256, "shuffle")
        assert recipe.lr in (0.001, 0.003)
        assert ("attention_sites" in choices) == (choices["attention"] == "eca")
        assert "entry" not in choices
    assert space.values_of("size") == [256]


def test_the_pretrained_space_varies_the_backbone_and_nothing_that_it_replaces():
    space = load_space("pretrained")
    assert space.example()[0].pretrained
    assert (list(space.axes["stem"]), len(space.values_of("timm"))) == (["thin"], 3)


def test_the_docs_space_loads(tmp_path):
    text = (ROOT / "docs/spaces.md").read_text().split("## A space")[1].split("```")[1]
    space = load_space(str(put(tmp_path / "mine.yaml", text.removeprefix("yaml"))))
    architecture, recipe = space.example()
    assert (architecture.size.to_json(), recipe.batch, recipe.mosaic_tiles) == (256, 32, 6)


def test_a_space_as_people_type_it(tmp_path):
    clean = put(
        tmp_path / "clean.yaml",
        "extends: default\naxes:\n  activation: [leaky_relu]\n  lr: [0.001]\n",
    )
    typed = "\ufeffExtends: Default  \r\nAXES:\r\n  Activation : [ LeakyReLU ]\r\n\r\n  LR: [1e-3]"
    assert load_space(str(put(tmp_path / "typed.yaml", typed))) == load_space(str(clean))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("axis: {size: [64]}", "did you mean 'axes'"),
        ("axes: {atention: [se]}", "did you mean 'attention'"),
        ("axes: {attention: [se, cbm]}", "did you mean 'cbam'"),
        ("axes: {size: [320, 330]}", "did you mean 320"),
        ("axes: {heads: [5]}", "less than or equal to 4"),
        ("axes: {heads: [2, 4]}\nbase: {widths: [32, 32]}", "heads = 4 gives no valid model"),
        ("extends: papers\naxes: {backbone: [shufle]}", "did you mean 'shuffle'"),
        ("axes: {neck: [fpn], join: [node]}\nwhen: {join: {nek: pan}}", "did you mean 'neck'"),
        ("axes: {size: [64]}\naxes: {size: [96]}", "line 2 repeats the key"),
        ("axes:\n\tsize: [64]", "line 2: is not valid YAML"),
        ("extends: bad.yaml", "extends itself"),
    ],
)
def test_a_bad_space_is_refused_with_the_nearest_valid_one(text, message, tmp_path):
    with pytest.raises(UserError, match=rf"bad\.yaml.*{message}"):
        load_space(str(put(tmp_path / "bad.yaml", text)))


def test_an_experiments_paths_are_relative_to_it(tmp_path):
    text = "\ufeffData: ..\\set\r\nSpace: mine.yaml\r\nTime: 30 min\r\nMax-Params: 1.5M"
    text += "\r\nObjectives: FPS, mAP50-95"
    put(tmp_path / "x" / "mine.yaml", "axes: {size: [64]}")
    request, beside = read_request(
        put(tmp_path / "x" / "e.yaml", text), {"seed": 3, "trials": None}
    )
    assert (request.data.path, request.time, request.seed) == (str(tmp_path / "set"), 1800, 3)
    assert (request.max_params, request.objectives) == (1_500_000, ("map", "latency"))
    assert list(load_space(request.space, beside).axes) == ["size"]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "experiments").glob("*.yaml")), ids=lambda path: path.name
)
def test_shipped_experiments_load(path):
    request, beside = read_request(path, {})
    assert request.time or request.trials
    assert load_space(request.space, beside).example()


def test_a_specs_key_follows_what_decides_the_weights_and_no_default():
    spec = TrainSpec.of(load_architecture("nano"), Recipe(), steps=10)
    older = spec.replace(recipe={k: v for k, v in spec.recipe.items() if k != "warmup"})
    assert older.key == spec.key and older.spelled_out() == spec.spelled_out()
    changes = [{"seed": 1}, {"steps": 11}, {"ranks": 2}, {"train_on": "fit"}, {"init": "ab"}]
    changes += [{"dataset": "sample.npz"}, {"recipe": spec.recipe | {"warmup": 0}}]
    changes += [{"architecture": spec.architecture | {"size": "448x256"}}]
    assert len({spec.key, *(spec.replace(**own).key for own in changes)}) == 1 + len(changes)


def test_sizes():
    given = [320, " 320 ", "448x256", "448 X 256", (448, 256), "320x320"]
    assert [InputShape.parse(own).to_json() for own in given] == [320, 320, *["448x256"] * 3, 320]
    for bad, words in {"450x250": "did you mean 448x256", "wide": "not a size", 0: "64"}.items():
        with pytest.raises(UserError, match=words):
            InputShape.parse(bad)


def test_durations():
    assert list(map(seconds, [90, "90s", " 30 Min", "1h30m", "1.5 hours"])) == [
        90,
        90,
        1800,
        5400,
        5400,
    ]
    for bad in ("", "0", "-5m", "10 ms", "1:30", "1,5h", "1h30"):
        with pytest.raises(ValueError, match="not a duration"):
            seconds(bad)


@pytest.mark.parametrize("seed", range(10))
def test_pareto_maths_against_oracles(seed):
    random = np.random.default_rng(seed)
    costs = random.integers(0, 6, (40, 1 + seed % 3))
    beaten = [((costs <= point).all(1) & (costs < point).any(1)).any() for point in costs]
    assert (~non_dominated(costs)).tolist() == beaten
    kept = best_layers(costs, 15)
    assert kept.sum() >= 15 and kept[non_dominated(costs)].all()
    points, reference = random.random((30, 2)), np.ones(2)
    assert hypervolume(points, reference) == pytest.approx(compute_hypervolume(points, reference))


def test_the_knee():
    assert knee(np.array([0.1, 0.38, 0.4, 0.2]), np.array([1, 2, 8, 3])) == 1
    assert knee(np.array([0.1, 0.4]), np.array([1, 8])) == 1
