"""Which optional runtimes are here, and models for testing them."""

import importlib.util

import numpy as np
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


def lively_model(classes=("a", "b"), **fields):
    """Untrained, but every layer matters and its scores differ from place to place."""
    torch.manual_seed(0)
    model = Model.untrained(Architecture.parse(TINY | fields), classes)
    enliven(model.network, model.signature.size)
    return model


def door_scene(kind):
    """A BGR frame with two of the demo's faces."""
    frame = np.full((192, 256, 3), (90, 120, 70), np.uint8)
    for x in (60, 180):
        _draw_face(frame, x, 90, 22, 28, kind, np.random.default_rng(x))
    return frame
