"""The default space follows the data."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import put, write_yaml

from nas_mask import api
from nas_mask.data.shape import InputShape
from nas_mask.search.input_sizes import fit_to_data
from nas_mask.search.run import Run
from nas_mask.search.space_files import load_space
from nas_mask.training.spec import TrainSpec


def fitted(dataset, frames, box, copies=1):
    """The sizes and first starting point, for such frames and square boxes of `box` pixels."""
    made = dataset.subset(np.tile(np.arange(len(dataset.files)), copies))
    made = replace(
        made,
        splits={"fit": made.splits["all"]},
        sizes=np.resize(np.array(frames), made.sizes.shape),
        boxes=np.resize(np.float32([0, 0, box, box]), made.boxes.shape),
    )
    space = fit_to_data(load_space("default"), made)
    return [
        str(size) for size in sorted(map(InputShape.parse, space.values_of("size")))
    ], space.example()[0]


@pytest.mark.quick
def test_sizes_follow_the_objects_and_the_frames(dataset):
    both_ways = [(400, 300), (300, 400)]
    assert fitted(dataset, both_ways, 20)[0] == list(load_space("default").ranked("size"))
    assert fitted(dataset, both_ways, 150)[0][-1] == "256"
    assert fitted(dataset, [(1280, 720)], 60)[0][-1] == "640x384"
    assert fitted(dataset, [(720, 1280)], 60)[0][-1] == "384x640"
    sizes, first = fitted(dataset, [(1280, 720)], 32)
    assert (sizes[-1], str(first.size), first.strides[0]) == ("896x512", "608x352", 8)
    sizes, first = fitted(dataset, [(3840, 2160)], 10)
    assert (sizes[-1], first.strides[0]) == ("3840x2176", 4)
    assert fitted(dataset, [(3840, 2160)], 10, copies=20)[0] == ["3840x2176"]
    sizes, first = fitted(dataset, [(6000, 4000)], 10)
    assert sizes[-1] == str(first.size) == "6016x4032" and len(first.tiling.tiles) == 35


@pytest.mark.quick
def test_a_step_costs_about_the_same_at_every_size_unless_the_batch_is_given(dataset):
    space = fit_to_data(load_space("default"), dataset)
    ranked = space.ranked("size")
    batches = [space.design(space.complete({"size": label}))[1].batch for label in ranked]
    assert batches == sorted(batches, reverse=True) and batches[0] == 16 > batches[-1] >= 4
    given = fit_to_data(load_space({"extends": "default", "base": {"batch": 32}}), dataset)
    assert given.example()[1].batch == 32
    assert space.batch_follows_size and not given.batch_follows_size


@pytest.mark.quick
def test_trials_of_an_own_backbone_get_larger_batches_beside_a_pretrained_one(dataset):
    def factor(backbone, **changes):
        space = fit_to_data(load_space({"extends": "default"} | changes), dataset)
        point = space.complete({"backbone": backbone})
        usual, trial = (
            TrainSpec.of(*make(point), steps=9) for make in (space.design, space.trial_design)
        )
        assert space.for_retraining(trial) == usual
        return trial.recipe["batch"] / usual.recipe["batch"]

    assert (factor("own"), factor("mobilenetv4")) == (3, 1)
    assert factor("own", axes={"backbone": ["own"]}) == factor("own", base={"batch": 32}) == 1


@pytest.mark.quick
def test_sizes_that_the_user_names_are_kept(faces, tmp_path):
    space = write_yaml(tmp_path / "s.yaml", {"extends": "default", "axes": {"size": [640, 704]}})
    api.search(faces, tmp_path / "run", space=space, init_only=True)
    assert list(Run(tmp_path / "run").experiment.space["axes"]["size"]) == ["640", "704"]


def test_a_default_search_learns_ten_pixel_objects_in_large_frames(tmp_path):
    random = np.random.default_rng(0)
    for number in range(14):
        image, rows = np.full((720, 2560, 3), random.integers(0, 120, 3), np.uint8), []
        for x, y in random.integers((0, 0), (2550, 710), (12, 2)):
            image[y : y + 10, x : x + 10] = 255
            rows.append(f"0 {(x + 5) / 2560} {(y + 5) / 720} {10 / 2560} {10 / 720}")
        image[:90, 160 * number :][:, :160] = 60  # so that no two are taken for copies
        split = "train" if number < 10 else "val" if number < 12 else "test"
        put(tmp_path / f"data/{split}/{number}.png", image)
        put(tmp_path / f"data/{split}/{number}.txt", "\n".join(rows))
    (best,) = api.search(tmp_path / "data", tmp_path / "run", trials=1, trial_steps=60)
    assert best.size == "2560x736" and best.map50 > 0.8
