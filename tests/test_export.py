import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, enliven, how_many, photo, put, random_designs

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.deploy import export as export_module
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.ncnn_format import write_ncnn
from nas_mask.deploy.onnx_format import quick_graph, shipped_graph
from nas_mask.deploy.runtimes import NcnnRuntime, OnnxRuntime
from nas_mask.deploy.stopwatch import time_in_turns
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import as_records
from nas_mask.models.network import Network
from nas_mask.models.presets import load_architecture

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ncnn"), reason="needs the ncnn extra")
FORMATS = ["onnx", "onnx-int8", "ncnn", "ncnn-fp16"]


@pytest.fixture(scope="module")
def shipped(trained, tmp_path_factory):
    return api.export(trained.checkpoint, tmp_path_factory.mktemp("shipped"), formats=FORMATS)


def check_both_runtimes(architecture, folder):
    torch.manual_seed(0)
    size = architecture.size
    network, image = enliven(Network(architecture, 2), size), torch.randn(1, *size.chw)
    write_ncnn(network, folder / "model.ncnn.param")
    runtimes = {
        "ncnn": NcnnRuntime(folder / "model.ncnn.param"),
        "onnx": OnnxRuntime(shipped_graph(network).SerializeToString()),
        "traced": OnnxRuntime(quick_graph(network)),
    }
    expected = [level.detach().numpy() for level in network(image)]
    assert all(level.std(axis=(2, 3)).mean() > 0.01 for level in expected)
    for name, runtime in runtimes.items():
        for got, wanted in zip(runtime(image[0].numpy()), expected, strict=True):
            np.testing.assert_allclose(
                got, wanted, atol=2e-3, rtol=2e-3, err_msg=f"{name}: {architecture.changes()}"
            )


@pytest.mark.parametrize(
    "preset", ["nano", "yolov4-tiny", "smd-yolo", "cbam-yolo", "etl-yolo", "db-yolo"]
)
def test_presets_match_in_both_runtimes(preset, tmp_path):
    check_both_runtimes(load_architecture(preset, 96), tmp_path)


@pytest.mark.parametrize("seed", range(how_many(2, 25)))
@pytest.mark.parametrize("space", ["default", "papers"])
def test_random_architectures_match_in_both_runtimes(space, seed, tmp_path):
    check_both_runtimes(random_designs(space, 1, seed)[0].architecture.replace(size=96), tmp_path)


@pytest.mark.parametrize(
    "fields",
    [
        {"attention": "coordinate", "upsample": "bilinear", "fusion": "weighted_sum"},
        {"attention": "eca", "timm": "mobilenetv3_small_050", "size": 96},
    ],
    ids=str,
)
def test_rarer_parts_match_in_both_runtimes(fields, tmp_path):
    check_both_runtimes(Architecture.parse(TINY | fields), tmp_path)


@pytest.mark.parametrize("name", ["onnx", "ncnn"])
@pytest.mark.parametrize("shape", [(400, 156), (130, 420)])
def test_exports_give_the_checkpoints_detections(name, shape, shipped, trained, dataset):
    image = np.tile(api.load_image(dataset.path(0)), (3, 3, 1))[: shape[1], : shape[0]]
    wanted, got = (
        Detector.load(path)(image, 0.05) for path in (trained.checkpoint, shipped[name].path)
    )
    assert len(wanted.scores) and got.labels.tolist() == wanted.labels.tolist()
    np.testing.assert_allclose(got.boxes, wanted.boxes, atol=0.5)
    np.testing.assert_allclose(got.scores, wanted.scores, atol=0.001)


@pytest.mark.parametrize("name", FORMATS)
def test_the_reported_map_is_the_files_own(name, shipped, trained, faces):
    assert api.evaluate(shipped[name].path, faces).map == pytest.approx(shipped[name].map, abs=1e-4)
    assert shipped[name].map == pytest.approx(trained.map, abs=export_module.FORMATS[name][1])
    assert trained.map50 > 0.7


def test_exports_are_smaller_when_asked_and_name_no_local_path(shipped):
    assert shipped["onnx-int8"].bytes < 0.6 * shipped["onnx"].bytes
    assert shipped["ncnn-fp16"].bytes < 0.6 * shipped["ncnn"].bytes
    for path in Path(shipped["onnx"].path).parent.iterdir():
        assert b"nas_mask/" not in path.read_bytes() and b"/tmp/" not in path.read_bytes()


def test_a_collapse_fails_the_export_and_leaves_nothing(trained, tmp_path, monkeypatch):
    quantise = export_module.quantised
    monkeypatch.setattr(
        export_module, "quantised", lambda graph, inputs: quantise(graph, (x / 500 for x in inputs))
    )
    with pytest.raises(UserError, match="onnx-int8 export failed its check"):
        api.export(trained.checkpoint, tmp_path, formats="onnx,onnx-int8")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("head", "name"),
    [("anchor_free", "ncnn"), ("objectness", "onnx"), ("yolov4", "ncnn"), ("yolov5", "ncnn")],
)
def test_the_example_runs_without_torch_or_nas_mask(head, name, tmp_path):
    torch.manual_seed(0)
    model = Model.untrained(Architecture.parse(TINY | {"head": head}), ("<b>a", "b|c"))
    enliven(model.network, 64)
    image = api.load_image(put(tmp_path / "photo.png", photo(1, 300, 170)))
    third, fourth = Detector(OnnxRuntime(quick_graph(model.network)), model.signature)(
        image, 0.001
    ).scores[2:4]
    model.signature = model.signature.replace(threshold=float(third + fourth) / 2)
    model.save(tmp_path / "model.ckpt")
    path = api.export(tmp_path / "model.ckpt", tmp_path / "out", formats=name)[name].path
    blocked = "import sys, runpy; sys.modules.update(torch=None, nas_mask=None); del sys.argv[0]"
    script = [sys.executable, "-c", blocked + "; runpy.run_path(sys.argv[0], run_name='__main__')"]
    ended = subprocess.run(
        [*script, tmp_path / "out/example.py", path, tmp_path / "photo.png"],
        capture_output=True,
        check=True,
    )
    expected = as_records(Detector.load(path)(image), model.signature.classes)
    assert len(expected) == 3
    for got, wanted in zip(json.loads(ended.stdout), expected, strict=True):
        assert got["category"] == wanted["category"]
        assert got["bbox"] == pytest.approx(wanted["bbox"], abs=0.5)
    assert "<b>" not in (tmp_path / "out/MODEL_CARD.md").read_text()


@pytest.mark.parametrize("target", ["onnx-cpu", "ncnn-cpu", "torch-cpu"])
def test_bench_separates_the_network_from_the_rest(target, trained):
    speed = api.bench(trained.checkpoint, target=target)
    assert 0 < speed.latency_ms < speed.end_to_end_ms
    assert (speed.target, speed.threads, speed.batch, speed.size) == (target, 1, 1, 128)
    assert speed.device


def test_the_stopwatch_sees_through_interruptions():
    now, random = [0.0], np.random.default_rng(0)

    def call(seconds):
        return lambda: now.__setitem__(0, now[0] + seconds + 0.01 * (random.random() < 0.5))

    assert time_in_turns([call(0.002), call(0.001)], 1, lambda: now[0]) == pytest.approx([2, 1])
