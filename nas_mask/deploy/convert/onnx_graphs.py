"""ONNX graphs from torch networks."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn

import nas_mask.deploy.backends.onnx  # noqa: F401  (it turns ONNX Runtime's telemetry off)
from nas_mask.models.folding import folded
from nas_mask.models.network import Network

OPSET = 18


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


def exportable(network: Network) -> Network:
    return folded(network).cpu().to(memory_format=torch.contiguous_format)


def _arguments(network: Network, batch: int = 1) -> dict[str, Any]:
    architecture = network.architecture
    return {
        "model": exportable(network),
        "args": (torch.zeros(batch, *architecture.tiling.shape.chw),),
        "input_names": ["image"],
        "output_names": [f"stride{stride}" for stride in architecture.strides],
        "opset_version": OPSET,
    }


def quick_graph(network: Network) -> bytes:
    """For timing candidates: the tracing exporter is twenty times faster, but deprecated."""
    content: Any = io.BytesIO()
    try:
        with hushed():
            torch.onnx.export(**_arguments(network), f=content, dynamo=False)
    except (TypeError, NotImplementedError, ImportError):  # a torch that has dropped it
        return bytes(shipped_graph(network).SerializeToString())
    return bytes(content.getvalue())


def shipped_graph(network: Network, batch_axis: bool = False) -> onnx.ModelProto:
    if not batch_axis:
        return exported(**_arguments(network))
    # An example of one image would be taken for a fixed size.
    return exported(**_arguments(network, 2), dynamic_shapes=({0: "batch"},))


def exported(model: nn.Module, **arguments: Any) -> onnx.ModelProto:
    with hushed():
        program = torch.onnx.export(model, **arguments, dynamo=True, verbose=False)
    assert program is not None
    proto: onnx.ModelProto = program.model_proto
    graph = proto.graph
    # The exporter notes source paths of this machine on every part.
    values = [*graph.value_info, *graph.input, *graph.output, *graph.initializer]
    parts: list[Any] = [proto, graph, *graph.node, *values]
    for part in parts:
        del part.metadata_props[:]
        part.doc_string = ""
    return proto


def simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants and leftover batch norms folded, and with every tensor's shape."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(path := Path(scratch, "plain.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        plain = onnx.load(path)
    del plain.opset_import[:]
    plain.opset_import.extend(model.opset_import)
    return onnx.shape_inference.infer_shapes(plain)
