"""Each runtime against torch, targets, and a user's own backend."""

import functools
import json
import os
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import ROOT, TINY, enliven, how_many, photo, put, random_designs
from runtimes import is_here, lively_model, need

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.letterbox import Canvas, to_input, to_pixels
from nas_mask.data.shape import InputShape
from nas_mask.deploy.backends import BACKENDS, backend_name
from nas_mask.deploy.backends.onnx import OnnxRuntime
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.convert.onnx_graphs import quick_graph
from nas_mask.deploy.convert.quantisation import _mean_error
from nas_mask.deploy.convert.source import ExportSource
from nas_mask.deploy.detector import Detector, prepared
from nas_mask.deploy.evaluation import detect_quantised, detect_split, score_split
from nas_mask.deploy.stopwatch import time_in_turns
from nas_mask.deploy.targets import check_target, time_networks
from nas_mask.deploy.timing import target_name
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model
from nas_mask.models.detections import as_records
from nas_mask.models.presets import load_architecture
from nas_mask.search.run import Run

RARER = {
    "coordinate": {"attention": "coordinate", "upsample": "bilinear", "fusion": "weighted_sum"},
    "timm": {"attention": "eca", "timm": "mobilenetv3_small_050"},
    "mobilenetv4": {"timm": "mobilenetv4_conv_small"},
}
DESIGNS = [
    *["nano", "smd-yolo", "cbam-yolo", "etl-yolo", "db-yolo", "coordinate", "timm"],
    *how_many([], ["yolov4-tiny", "mobilenetv4"]),  # their operators are among the others'
    *(f"{space}:{seed}" for space in ("default", "papers") for seed in range(how_many(1, 25))),
]
# Those of our networks, all of which the operator table of TensorRT's ONNX parser lists.
TENSORRT_OPERATORS = {
    "Add", "BatchNormalization", "Concat", "Conv", "DepthToSpace", "Div", "Expand", "HardSigmoid",
    "HardSwish", "LeakyRelu", "MaxPool", "Mish", "Mul", "Pad", "ReduceMax", "ReduceMean", "Relu",
    "Reshape", "Resize", "Sigmoid", "Slice", "Softmax", "Softplus", "Split", "Tanh", "Transpose",
}  # fmt: skip


@functools.lru_cache(maxsize=1)
def design_case(design, shift=0):
    """The model to export, an image that fills its input, and torch's maps for it."""
    space, _, seed = design.partition(":")
    if seed:
        architecture = random_designs(space, 1, int(seed))[0][0]
    else:
        architecture = Architecture.parse(TINY | RARER[design]) if design in RARER else design
    torch.manual_seed(0)
    model = Model.untrained(load_architecture(architecture, "96x64"), ("a", "b"))
    size = model.signature.size
    for module in model.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.bias.data += shift
    enliven(model.network, size)
    image = np.random.default_rng(0).normal(114, 64, (64, 96, 3)).clip(0, 255).astype(np.uint8)
    with torch.no_grad():
        maps = model.network(torch.from_numpy(to_input(image, size))[None])
    assert all(level.std(dim=(2, 3)).mean() > 0.01 for level in maps)
    return ExportSource(model), image, [level.numpy() for level in maps]


def maps_in(name, source, image):
    need(name)
    runtime = BACKENDS[name].load_source(source, BACKENDS[name].devices[0], 1)
    return runtime(prepared(runtime, image, source.signature.size))


@pytest.mark.parametrize(
    ("design", "name"),
    [
        (design, name)
        for design in DESIGNS
        for name in ("onnx", "traced", "ncnn", "openvino", "litert", "tensorrt")
        if how_many(name not in ("openvino", "litert") or design in (*RARER, "db-yolo"), True)
    ],
)
def test_a_runtime_computes_what_torch_does(design, name):
    need(name)
    source, image, expected = design_case(design)
    if name == "traced":  # the quick way, by which candidates are timed
        source, name = ExportSource.for_timing(source.network), "litert"
        name = name if is_here(name) else "onnx"
    tolerance = BACKENDS[name].raw_tolerance
    for got, wanted in zip(maps_in(name, source, image), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=tolerance, rtol=tolerance)
    if name == "onnx" and not source.quick:
        check_tensorrts_rules(source.onnx())


def test_candidates_are_timed_even_if_torch_drops_its_tracing_exporter(monkeypatch):
    def export(*arguments, dynamo, **options):
        if not dynamo:
            raise NotImplementedError
        return real(*arguments, **options)

    real = torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", export)
    network, canvas = lively_model().network, to_input(photo(1, 64, 64), InputShape(64, 64))
    got, wanted = OnnxRuntime(quick_graph(network))(canvas), TorchRuntime(network)(canvas)
    np.testing.assert_allclose(got[0], wanted[0], atol=1e-3)


def check_tensorrts_rules(model):
    onnx.checker.check_model(model, full_check=True)
    graph = model.graph
    assert [(own.domain, own.version) for own in model.opset_import] == [("", 18)]
    assert {node.op_type for node in graph.node} <= TENSORRT_OPERATORS
    for value in (*graph.input, *graph.output):
        assert value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        assert all(dim.dim_value for dim in value.type.tensor_type.shape.dim)
    constants = {own.name for own in graph.initializer}
    for node in graph.node:
        settings = {own.name: onnx.helper.get_attribute_value(own) for own in node.attribute}
        if node.op_type in ("Conv", "Resize", "ReduceMean", "ReduceMax", "Slice", "Pad"):
            assert set(filter(None, node.input[1:])) <= constants
        assert not settings.get("antialias")


@pytest.mark.parametrize("name", ["onnx-int8", "ncnn-int8", "openvino-int8", "litert-int8"])
@pytest.mark.parametrize("design", how_many(["coordinate", "default:0"], DESIGNS))
def test_int8_follows_torch_through_every_kind_of_layer(design, name):
    """Rounding alone gives an error of 0.1 to 0.3, and unrelated maps would give 1.4."""
    # With activations centred on zero, a deep random network would magnify rounding to near 1.
    source, image, expected = design_case(design, shift=1)
    source = ExportSource.for_timing(source.network)
    source.calibration = lambda: [to_input(image, source.signature.size)]
    for got, wanted in zip(maps_in(name, source, image), expected, strict=True):
        spread = wanted - wanted.mean(axis=(2, 3), keepdims=True)
        assert 0 < np.linalg.norm(got - wanted) < 0.4 * np.linalg.norm(spread)


@pytest.mark.quick
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_bias_correction_is_what_a_kernels_errors_make_of_the_mean_input(groups):
    torch.manual_seed(0)
    errors, means = torch.randn(12, 6 // groups, 3, 3), torch.randn(6)
    level = means.view(1, 6, 1, 1).expand(1, 6, 3, 3)
    wanted = torch.nn.functional.conv2d(level, errors, groups=groups).flatten()
    np.testing.assert_allclose(_mean_error(errors.numpy(), means.numpy()), wanted, atol=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("file", ["model.onnx", "model.ncnn.param"])
def test_exports_of_release_0_3_still_load(file, tmp_path):
    need(backend_name(tmp_path / file))
    zipfile.ZipFile(ROOT / "tests/export1.zip").extractall(tmp_path)
    detector, wanted = (
        Detector.load(tmp_path / file),
        json.loads((tmp_path / "best.json").read_text()),
    )
    assert (detector.signature.size, detector.signature.max_detections) == ((64, 64), 300)
    best = as_records(detector(photo(1), 0.01), detector.signature.classes)[0]
    assert best["category"] == wanted["category"]
    assert [*best["bbox"], best["score"]] == pytest.approx([*wanted["bbox"], wanted["score"]], 1e-3)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("best.pt", "export it as ONNX"),
        ("model.mlmodel", "--plugin"),
        ("model.onnx", "cannot load it"),
        ("model.tflite", "model.json: no such file"),
    ],
)
def test_a_file_that_is_no_model_is_refused_by_name(file, message, tmp_path):
    need(backend_name(tmp_path / file) or "onnx")
    with pytest.raises(UserError, match=message):
        Detector.load(put(tmp_path / file, "no model"))


@pytest.mark.quick
def test_a_target_names_its_precision_and_threads():
    assert target_name("OpenVINO_int8-CPU 4 threads") == "openvino-int8-cpu-4threads"
    assert target_name("onnx-cpu-1thread") == "onnx-cpu"
    for wrong, right in [("litert", "litert-cpu"), ("onnx-int8-cuda", "onnx-int8-cpu")]:
        with pytest.raises(ValueError, match=f"did you mean '{right}'"):
            target_name(wrong)
    with pytest.raises(UserError, match="more cores"):
        check_target("onnx-cpu-999threads")
    with pytest.raises(UserError, match="needs a GPU"):
        api.bench("nano", target="onnx-cuda")


@pytest.mark.parametrize(
    "target",
    ["onnx-cpu-2threads", "ncnn-cpu", "openvino-int8-cpu", "litert-int8-cpu", "torch-cpu"],
)
def test_bench_separates_the_network_from_the_rest(target, tmp_path):
    need(target)
    if len(os.sched_getaffinity(0)) < 2 and "2threads" in target:
        pytest.skip("needs two cores")
    lively_model(size="128x64").save(tmp_path / "model.ckpt")
    speed = api.bench(tmp_path / "model.ckpt", target=target)
    assert 0 < speed.latency_ms < speed.end_to_end_ms
    assert (speed.target, speed.batch, speed.size) == (target, 1, "128x64")
    assert speed.device and speed.threads == (2 if "2threads" in target else 1)


@pytest.mark.parametrize("name", ["openvino-int8", "litert-int8"])
def test_an_untrained_candidate_is_timed_by_the_work_it_does(name):
    """A clock of this thread would miss work that a runtime hands to another."""
    need(name)
    small, large = (Model.untrained(load_architecture("nano", s), ("a",)) for s in (64, 320))
    timings = time_networks(f"{name}-cpu", [small.network, large.network], 0.05)
    assert timings[1].latency_ms > 3 * timings[0].latency_ms


def test_a_command_gets_the_format_it_names_and_the_inputs_sides(tmp_path):
    need("litert")
    script = "import sys; assert open(sys.argv[1], 'rb').read(8)[4:] == b'TFL3'\n"
    script = put(tmp_path / "time.py", script + "print(sys.argv[2] + '.' + sys.argv[3])")
    target = f"command:{sys.executable} {script} {{litert-int8}} {{width}} {{height}}"
    assert api.bench("nano", size="96x64", target=target).latency_ms == 96.64


def test_no_runtime_reports_to_its_makers(tmp_path):
    """In OpenVINO's place for it lies a package that notes being imported."""
    need("openvino")
    put(tmp_path / "openvino_telemetry/__init__.py", f"open({str(tmp_path / 'used')!r}, 'w')")
    script = (
        "import os; from nas_mask.deploy.backends import BACKENDS\n"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'; BACKENDS['openvino'].require('cpu')"
    )
    paths = os.pathsep.join([str(tmp_path), str(ROOT)])
    environment = os.environ | {"PYTHONPATH": paths, "ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not (tmp_path / "used").exists()


def test_the_manuals_backend_exports_loads_and_times(trained, faces, tmp_path, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.DOTALL)
    monkeypatch.setenv("NAS_MASK_PLUGINS", "")
    monkeypatch.setitem(BACKENDS, "opencv", None)  # so that it is gone after the test
    api.use_plugin(put(tmp_path / "opencv_backend.py", code[1]))
    shipped = api.export(trained.checkpoint, tmp_path / "out", formats="opencv")["opencv"]
    assert shipped.map == pytest.approx(trained.map, abs=0.002)
    assert not isinstance(Detector.load(shipped.path).runtime, OnnxRuntime)
    assert api.evaluate(shipped.path, faces).map == pytest.approx(shipped.map)
    assert time_networks(target_name("opencv-cpu"), [lively_model().network])[0].latency_ms > 0


def test_the_stopwatch_sees_through_interruptions():
    now, random = [0.0], np.random.default_rng(0)

    def call(seconds):
        return lambda: now.__setitem__(0, now[0] + seconds + 0.01 * (random.random() < 0.5))

    assert time_in_turns([call(0.002), call(0.001)], 1, lambda: now[0]) == pytest.approx([2, 1])


@pytest.mark.quick
def test_both_kinds_of_input_hold_the_same_image():
    random, size, reused = np.random.default_rng(0), InputShape(96, 64), Canvas()
    sides = [(1, 1), (64, 1), (1, 96), (4, 1), *random.integers(1, 65, (30, 2))]
    for height, width in np.repeat(sides, 2, axis=0):
        fitted = random.integers(0, 256, (height, width, 3), np.uint8)
        pixels = to_pixels(fitted, size)
        assert np.array_equal(pixels[:height, :width], fitted)
        assert np.array_equal(to_input(fitted, size), (pixels.transpose(2, 0, 1) - 114.0) / 64)
        assert np.array_equal(reused(fitted, size), to_input(fitted, size))


@pytest.mark.quick
def test_threads_do_not_share_a_reused_input():
    reused, size = Canvas(), InputShape(64, 64)
    mine = reused(photo(1, 64, 64), size)
    with ThreadPoolExecutor(1) as other:
        other.submit(reused, photo(2, 64, 64), size).result()
    assert np.array_equal(mine, to_input(photo(1, 64, 64), size))


def test_a_search_on_an_int8_target_scores_its_trials_quantised(faces, tiny_space, tmp_path):
    options = {"trials": 1, "trial_steps": 100, "strategy": "tpe", "workers": 1, "device": "cpu"}
    (entry,) = api.search(faces, tmp_path, space=tiny_space, target="onnx-int8-cpu", **options)
    model, dataset = Model.load(Path(entry.checkpoint)), Run(tmp_path).dataset
    in_float = detect_split(Detector.load(entry.checkpoint), dataset, "selection")
    in_int8 = detect_quantised("onnx-int8-cpu", model, dataset, "selection")
    float_map, int8_map = (
        score_split(own, dataset, "selection").map for own in (in_float, in_int8)
    )
    assert entry.target == "onnx-int8-cpu"
    assert entry.map == pytest.approx(int8_map, abs=1e-6) != float_map
