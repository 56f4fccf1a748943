"""Which optional runtimes are here, and models for testing them."""

import importlib.util

import numpy as np
import onnx
import pytest
import torch
from helpers import TINY, enliven

from nas_mask.data.demo import _draw_face
from nas_mask.models.architecture import Architecture
from nas_mask.models.checkpoint import Model

_PACKAGES = {
    "ncnn": "ncnn",
    "openvino": "openvino",
    "litert": "ai_edge_litert",
    "tensorrt": "tensorrt",
}


def is_here(name):
    """For a format or a target. It imports nothing: OpenVINO would report that to its makers."""
    package = _PACKAGES.get(name.partition("-")[0])
    return not package or bool(importlib.util.find_spec(package))


def need(name):
    if not is_here(name):
        pytest.skip(f"needs the {name.partition('-')[0]} extra")


def lively_model(classes=("a", "b"), voting=True, **fields):
    """Untrained, but every layer matters and its scores differ from place to place."""
    torch.manual_seed(0)
    model = Model.untrained(Architecture.parse(TINY | fields), classes)
    enliven(model.network, model.signature.size)
    model.signature = model.signature.replace(voting=voting)
    return model


def door_scene(kind):
    """A BGR frame with two of the demo's faces."""
    frame = np.full((192, 256, 3), (90, 120, 70), np.uint8)
    for x in (60, 180):
        _draw_face(frame, x, 90, 22, 28, kind, np.random.default_rng(x))
    return frame


def write_yolo(path, output, names, size=(64, 64), **metadata):
    """A stand-in for an Ultralytics export, with its kind of metadata. It always gives `output`.

    Its second output is its input. `size` is height and width, which may be names.
    """
    value = onnx.numpy_helper.from_array(np.float32(output)[None])
    nodes = [
        onnx.helper.make_node("Constant", [], ["output0"], value=value),
        onnx.helper.make_node("Identity", ["images"], ["seen"]),
    ]
    shapes = {"images": [1, 3, *size], "output0": value.dims, "seen": None}
    given, *made = (onnx.helper.make_tensor_value_info(n, 1, s) for n, s in shapes.items())
    graph = onnx.helper.make_graph(nodes, "main_graph", [given], made)
    opsets = [onnx.helper.make_opsetid("", 18)]
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)
    metadata = {"task": "detect", "names": names and dict(enumerate(names))} | metadata
    onnx.helper.set_model_props(model, {key: str(own) for key, own in metadata.items() if own})
    onnx.save(model, path)
    return path
