"""Writes ONNX files, in float32 and INT8."""

import io
import json
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from nas_mask.deploy.detector import METADATA_KEY
from nas_mask.models.folding import folded
from nas_mask.models.network import Network

_OPSET = 18


@contextmanager
def hushed() -> Iterator[None]:
    """Exporters warn of their own internals, which a user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _arguments(network: Network) -> dict[str, Any]:
    architecture = network.architecture
    return {
        "model": folded(network).cpu().to(memory_format=torch.contiguous_format),
        "args": (torch.zeros(1, *architecture.size.chw),),
        "input_names": ["image"],
        "output_names": [f"stride{stride}" for stride in architecture.strides],
        "opset_version": _OPSET,
    }


def quick_graph(network: Network) -> bytes:
    """For timing candidates: the tracing exporter is twenty times faster, but deprecated."""
    content: Any = io.BytesIO()
    with hushed():
        torch.onnx.export(**_arguments(network), f=content, dynamo=False)
    return bytes(content.getvalue())


def shipped_graph(network: Network) -> onnx.ModelProto:
    with hushed():
        program = torch.onnx.export(**_arguments(network), dynamo=True, verbose=False)
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # The exporter notes source paths of this machine on every part.
    values = [*graph.value_info, *graph.input, *graph.output, *graph.initializer]
    parts: list[Any] = [model, graph, *graph.node, *values]
    for part in parts:
        del part.metadata_props[:]
        part.doc_string = ""
    return model


def quantised(model: onnx.ModelProto, canvases: Iterable[np.ndarray]) -> onnx.ModelProto:
    """INT8 weights and activations. The prediction layers stay in float, so that scores survive."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"image": canvas[None]} for canvas in canvases)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    outputs = {output.name for output in model.graph.output}
    with tempfile.TemporaryDirectory() as scratch, hushed():
        source, target = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Full-range weights overflow on x86 processors without VNNI.
            reduce_range=True,
            nodes_to_exclude=[node.name for node in model.graph.node if outputs & set(node.output)],
        )
        return onnx.load(target)


def write_onnx(model: onnx.ModelProto, description: dict[str, Any], path: Path) -> None:
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(description)})
    onnx.save(model, path)
