"""A large input is run in tiles, and gives what the whole input would."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import SMALL
from helpers import photo, write_yaml
from runtimes import lively_model, need
from test_export import EXAMPLE, assert_same_records, matching_order

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.letterbox import fit, to_pixels
from nas_mask.data.shape import InputShape
from nas_mask.data.tiles import Tiling
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.detector import Detector
from nas_mask.jobs.resizing import resized
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import as_records
from nas_mask.models.network import Network


@pytest.mark.quick
def test_each_place_belongs_to_one_tile_which_sees_its_surroundings():
    random = np.random.default_rng(0)
    for number in range(150):
        size = InputShape(*(32 * random.integers(2, 200, 2)).tolist())
        tile = InputShape(*(32 * random.integers(8, 70, 2)).tolist()) if number % 2 else None
        tiling, owners = Tiling.of(size, tile), np.zeros((size.height // 32, size.width // 32))
        for left, top, (x, y, right, bottom) in tiling.tiles:
            assert not any(own % 32 for own in (left, top, x, y, right, bottom))
            owners[y // 32 : bottom // 32, x // 32 : right // 32] += 1
            seen = np.array([(left, top), np.add((left, top), tiling.shape)])
            needed = np.clip([(x - 64, y - 64), (right + 64, bottom + 64)], 0, size)
            assert (seen[0] >= 0).all() and (seen[0] <= needed[0]).all()
            assert (needed[1] <= seen[1]).all() and (seen[1] <= size).all()
        assert (owners == 1).all()
        assert Tiling.of(size, tiling.tile) == tiling
        if tile is None:
            assert tiling.is_whole == (max(size) <= 4096)
            assert len(tiling.tiles) * tiling.shape.area < 1.45 * size.area


@pytest.mark.quick
def test_the_layout_that_stored_models_rely_on_stays():
    tiling = Tiling.of(InputShape(6016, 4000))
    assert (str(tiling.shape), len(tiling.tiles)) == ("992x928", 35)
    assert tiling.tiles[8] == (832, 768, (896, 832, 1728, 1600))
    with pytest.raises(UserError, match="tile: sides must be from 256 to 4096"):
        Architecture.parse({"size": 640, "tile": 128})


@pytest.mark.quick
@pytest.mark.parametrize("head", ["distribution", "yolov5"])
@pytest.mark.parametrize("frame", [(900, 600), (90, 700)])  # the second leaves tiles empty
def test_tiles_predict_what_the_whole_input_does(head, frame):
    """This network sees less far than tiles overlap."""
    whole, tiled = (
        Detector(TorchRuntime(own.network), own.signature)
        for own in (lively_model(head=head, size="576x384", tile=t) for t in (None, "288x256"))
    )
    assert len(tiled.signature.tiling.tiles) == 6
    image = photo(1, *frame)
    np.testing.assert_allclose(tiled.raw(image), whole.raw(image), atol=1e-4)


@pytest.fixture(scope="module")
def crowd(dataset):
    """Twelve scenes in one frame. The seams of its tiles run through their middles."""
    cell = InputShape(128, 128)
    cells = [to_pixels(fit(api.load_image(dataset.path(n)), cell), cell) for n in range(12)]
    return np.vstack([np.hstack(cells[start : start + 4]) for start in (0, 4, 8)])


@pytest.fixture(scope="module")
def tiled(trained, tmp_path_factory):
    """The trained weights, for four by three of their own inputs."""
    checkpoint, path = Path(trained.checkpoint), tmp_path_factory.mktemp("tiled") / "model.ckpt"
    model = Model.load(checkpoint)
    architecture = model.network.architecture.replace(size="512x384", tile=256)
    model = resized(checkpoint, Network(architecture, len(model.signature.classes)))
    model.signature = model.signature.replace(provenance=None)
    model.save(path)
    return path


@pytest.mark.parametrize("name", ["onnx", "onnx-e2e", "ncnn", "openvino", "litert"])
def test_an_export_and_its_example_find_the_checkpoints_objects(name, tiled, crowd, tmp_path):
    need(name)
    path = Path(api.export(tiled, tmp_path, formats=name)[name].path)
    reference = Detector.load(tiled)
    wanted, got = reference(crowd), Detector.load(path)(crowd)
    assert len(matching_order(got.boxes, got.labels, wanted)) >= 12
    expected = as_records(wanted, reference.signature.classes)
    assert_same_records(EXAMPLE["detect"](*EXAMPLE["load"](path), crowd), expected)
    assert "at input 512x384, in 6 tiles of 256" in (tmp_path / "MODEL_CARD.md").read_text()


def test_costs_are_those_of_all_tiles(tiled, tmp_path):
    one, six = (
        api.info(write_yaml(tmp_path / "own.yaml", SMALL | fields))
        for fields in ({"size": 256}, {"size": "512x384", "tile": 256})
    )
    assert six.macs == 6 * one.macs
    program = shlex.join([sys.executable, "-c", "import sys; print(sys.argv[1])", "{width}"])
    assert api.bench(tiled, target=f"command:{program}").latency_ms == 6 * 256


def test_a_tiled_training_scores_as_its_int8_export_does(faces, tmp_path):
    architecture = write_yaml(tmp_path / "own.yaml", SMALL | {"size": 320, "tile": 256})
    recipe = write_yaml(tmp_path / "recipe.yaml", {"batch": 8, "crop_size": 128})
    result = api.train(architecture, faces, tmp_path / "out", steps=200, recipe=recipe)
    exported = api.export(result.checkpoint, tmp_path / "shipped", formats="onnx,onnx-int8")
    assert result.map50 > 0.2 and exported["onnx"].map == pytest.approx(result.map, abs=0.002)
    assert exported["onnx-int8"].map == pytest.approx(result.map, abs=0.03)
