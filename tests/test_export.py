"""`export`: what it writes, checks and refuses."""

import errno
import json
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import ROOT, how_many, photo, put
from runtimes import is_here, lively_model, need
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from nas_mask import api
from nas_mask.base.errors import DiskError, UserError
from nas_mask.deploy.backends import BACKENDS
from nas_mask.deploy.backends.onnx import OnnxRuntime
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.convert.source import ExportSource
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.evaluation import detect_quantised, score_split
from nas_mask.deploy.export import Exporter
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import as_records

FORMATS = [name for name, backend in BACKENDS.items() if backend.is_format]
EXAMPLE = runpy.run_path(str(Path(api.__file__).parents[1] / "deploy/templates/example.py"))


@pytest.fixture(scope="module")
def shipped(trained, tmp_path_factory):
    formats = list(filter(is_here, FORMATS))
    return api.export(trained.checkpoint, tmp_path_factory.mktemp("shipped"), formats=formats)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def matching_order(boxes, labels, wanted):
    """Asserts that they are the same detections. Nearly equal scores may swap their places."""
    order = linear_sum_assignment(cdist(wanted.boxes, boxes))[1]
    assert len(order) == len(labels) and labels[order].tolist() == wanted.labels.tolist()
    np.testing.assert_allclose(boxes[order], wanted.boxes, atol=0.5)
    return order


def assert_same_records(got, expected, pixels=0.5):
    assert [own["category"] for own in got] == [own["category"] for own in expected]
    for own, wanted in zip(got, expected, strict=True):
        assert own["bbox"] == pytest.approx(wanted["bbox"], abs=pixels)


@pytest.mark.parametrize("name", ["onnx", "onnx-batch", "onnx-e2e", "ncnn", "openvino", "litert"])
@pytest.mark.parametrize("shape", [(400, 156), (130, 420), (611, 577), (90, 70)])
def test_exports_give_the_checkpoints_detections(name, shape, shipped, trained, dataset):
    need(name)
    image = api.load_image(dataset.path(0))
    if max(shape) > 2 * min(shape):
        image = np.tile(image, (3, 3, 1))[: shape[1], : shape[0]]
    image = cv2.resize(image, shape)
    wanted, got = (
        Detector.load(path)(image, 0.1) for path in (trained.checkpoint, shipped[name].path)
    )
    order = matching_order(got.boxes, got.labels, wanted)
    assert len(order) and (np.diff(got.scores) <= 0).all()
    tolerance = 0.01 if "e2e" in name else 0.001
    np.testing.assert_allclose(got.scores[order], wanted.scores, atol=tolerance)


@pytest.mark.parametrize("name", FORMATS)
def test_the_reported_map_is_the_files_own(name, shipped, trained, faces):
    need(name)
    assert api.evaluate(shipped[name].path, faces).map == pytest.approx(shipped[name].map, abs=1e-4)
    assert shipped[name].map == pytest.approx(trained.map, abs=BACKENDS[name].max_loss)
    assert trained.map50 > 0.7


def test_exports_are_smaller_when_asked_and_name_no_local_path(shipped):
    for name in (own for own in shipped if own.endswith(("int8", "fp16"))):
        files = [Path(shipped[own].path) for own in (name, name[:-5])]
        weights = [own.with_suffix(".bin") if BACKENDS[name].companions else own for own in files]
        assert weights[0].stat().st_size < 0.6 * weights[1].stat().st_size, name
    for name, content in contents(Path(shipped["onnx"].path).parent).items():
        assert b"nas_mask/" not in content and b"/tmp/" not in content, name


def test_the_end_to_end_graph_needs_only_an_image(shipped, trained, dataset):
    session = OnnxRuntime(Path(shipped["onnx-e2e"].path)).session
    assert [(own.name, own.type) for own in session.get_inputs()] == [("image", "tensor(uint8)")]
    detector, seen = Detector.load(trained.checkpoint), 0
    images = [api.load_image(dataset.path(image)) for image in range(6)]
    for image in [*images, np.zeros((1, 900, 3), np.uint8), np.full((300, 200, 3), 114, np.uint8)]:
        boxes, _, labels = session.run(["boxes", "scores", "labels"], {"image": image})
        seen += len(matching_order(boxes, labels, detector(image)))
    assert seen >= 6


def test_a_batch_gives_each_image_its_own_maps(shipped):
    batch = np.random.default_rng(0).standard_normal((3, 3, 128, 128), np.float32)
    maps = OnnxRuntime(Path(shipped["onnx-batch"].path)).session.run(None, {"image": batch})
    single = OnnxRuntime(Path(shipped["onnx"].path))
    for place, canvas in enumerate(batch):
        for got, wanted in zip(maps, single(canvas), strict=True):
            np.testing.assert_allclose(got[place], wanted[0], atol=1e-3)


def test_a_failure_leaves_the_earlier_export_whole(shipped, trained, tmp_path, monkeypatch):
    out = shutil.copytree(Path(shipped["onnx"].path).parent, tmp_path / "out")
    before, calibration = contents(out), ExportSource.calibration
    monkeypatch.setattr(ExportSource, "calibration", lambda s: (x / 500 for x in calibration(s)))
    with pytest.raises(UserError, match="onnx-int8 export failed its check"):
        api.export(trained.checkpoint, out, formats="onnx-int8")
    assert contents(out) == before

    def fill_the_disk(source, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(BACKENDS["onnx"], "export", fill_the_disk)
    with pytest.raises(DiskError, match="No space left"):
        api.export(trained.checkpoint, out)
    assert contents(out) == before


def test_a_new_export_replaces_the_old_one_and_nothing_else(shipped, tmp_path):
    out = shutil.copytree(Path(shipped["onnx"].path).parent, tmp_path / "out")
    put(out / "notes.txt", "mine")
    lively_model().save(tmp_path / "other.ckpt")
    api.export(tmp_path / "other.ckpt", out)
    names = {path.name for path in out.glob("[!.]*")}
    assert names == {"model.onnx", "MODEL_CARD.md", "example.py", "notes.txt"}


@pytest.mark.parametrize("name", ["example.py", "MODEL_CARD.md", "model.onnx"])
@pytest.mark.parametrize("edited", [False, True])
def test_a_users_file_stops_the_export_before_any_work(
    name, edited, shipped, trained, tmp_path, monkeypatch
):
    if edited:
        shutil.copytree(Path(shipped["onnx"].path).parent, tmp_path, dirs_exist_ok=True)
    put(tmp_path / name, "mine")
    before = contents(tmp_path)
    monkeypatch.delattr(Exporter, "__init__")
    with pytest.raises(UserError, match=name):
        api.export(trained.checkpoint, tmp_path)
    assert contents(tmp_path) == before


def run_example(folder, model, image):
    blocked = "import sys, runpy; sys.modules.update(torch=None, nas_mask=None); del sys.argv[0]"
    script = [sys.executable, "-c", blocked + "; runpy.run_path(sys.argv[0], run_name='__main__')"]
    command = [*script, folder / "example.py", model, image]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("anchor_free", "ncnn"),
        ("objectness", "onnx"),
        ("distribution", "onnx"),
        ("distribution", "onnx-e2e"),
        ("yolov4", "ncnn"),
        ("yolov5", "onnx"),
        *how_many([], [("yolov5", "onnx-e2e"), ("yolov4", "litert"), ("anchor_free", "onnx-e2e")]),
    ],
)
def test_the_example_runs_without_torch_or_nas_mask(head, name, tmp_path):
    need(name)
    model = lively_model(("<b>a", "b|c"), head=head, size="96x64")
    image = put(tmp_path / "photo.png", photo(1, 400, 170))
    reference = Detector(TorchRuntime(model.network), model.signature)
    threshold = float(reference(image, 0.001).scores[2:4].mean())
    model.signature = model.signature.replace(threshold=threshold)
    model.save(tmp_path / "model.ckpt")
    path = api.export(tmp_path / "model.ckpt", tmp_path / "out", formats=name)[name].path
    expected = as_records(reference(image, threshold), model.signature.classes)
    assert len(expected) == 3
    # The image is four times the input, whose pixels the graph's own resize rounds otherwise.
    pixels = 1 if name == "onnx-e2e" else 0.5
    assert_same_records(run_example(tmp_path / "out", path, image), expected, pixels)
    card = (tmp_path / "out/MODEL_CARD.md").read_text()
    assert "<b>" not in card and "96x64" in card


@pytest.mark.parametrize("name", [own for own in FORMATS if own != "tensorrt"])
def test_the_example_agrees_with_each_format(name, shipped, dataset):
    """At a low threshold, where one face is offered for several classes, and under a low cap."""
    need(name)
    detector = Detector.load(shipped[name].path)
    image = EXAMPLE["read_image"](str(dataset.path(0)))
    description, run = EXAMPLE["load"](Path(shipped[name].path))
    if name != "onnx-e2e":
        description |= {"threshold": 0.01, "max_detections": 6}
        detector = Detector(detector.runtime, detector.signature.replace(**{
            key: description[key] for key in ("threshold", "max_detections")
        }))  # fmt: skip
        assert len(detector(image).scores) < len(detector.candidates(image).scores) == 6
    expected = as_records(detector(image), detector.signature.classes)
    assert_same_records(EXAMPLE["detect"](description, run, image), expected)


@pytest.mark.parametrize("span", [300, 60000])
def test_the_example_reads_a_deep_image_as_training_does(span, tmp_path):
    pixels = (2000 + photo(1)[..., 0] / 255 * span).astype(np.uint16)
    cv2.imwrite(path := str(tmp_path / "thermal.png"), pixels)
    assert np.array_equal(EXAMPLE["read_image"](path), api.load_image(path))


def test_an_export_is_used_with_the_device_packages_alone(shipped, faces, tmp_path):
    """scripts/check-device-install does this in a real, new environment."""
    listed = re.findall(r"^[\w-]+", (ROOT / "requirements-device.txt").read_text(), re.MULTILINE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    others = {re.match(r"[\w-]+", own)[0] for own in project["dependencies"]} - set(listed)
    absent = dict.fromkeys(name.replace("-", "_") for name in others)
    assert {"torch", "onnx", "lightning"} <= set(absent)
    script = f"import sys; sys.modules.update({absent}); import nas_mask.__main__"
    model, images = shipped["onnx"].path, faces / "images/test"
    for command in (
        ["predict", model, images, "--out", tmp_path],
        ["monitor", model, images, "--compliant", "mask"],
        ["eval", model, faces, "--report", tmp_path / "errors.html", "--no-photos"],
        ["bench", model],
    ):
        ended = subprocess.run([sys.executable, "-c", script, *command], capture_output=True)
        assert ended.returncode == 0 and ended.stdout, ended.stderr.decode()
    assert "mask_incorrect" in (tmp_path / "errors.html").read_text()


def test_an_int8_target_scores_a_model_as_its_export_will(shipped, trained, dataset):
    model = Model.load(Path(trained.checkpoint))
    assert detect_quantised("onnx-cpu", model, dataset, "val") is None
    score = score_split(detect_quantised("onnx-int8-cpu", model, dataset, "val"), dataset, "val")
    assert score.map == pytest.approx(shipped["onnx-int8"].map, abs=0.003)
    assert score.map != pytest.approx(trained.map, abs=1e-5)


def test_ctrl_c_is_survived_after_openvino_models_are_freed(shipped):
    need("openvino")
    program = """
import gc, signal, sys
from nas_mask import api
first, second = (api.Detector.load(sys.argv[1]) for _ in range(2))
del first
gc.collect()
del second
gc.collect()
signal.signal(signal.SIGINT, lambda *_: print("caught"))
signal.raise_signal(signal.SIGINT)
"""
    command = [sys.executable, "-c", program, shipped["openvino"].path]
    assert subprocess.check_output(command, text=True) == "caught\n"
