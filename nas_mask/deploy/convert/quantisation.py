"""Post-training INT8: each tensor's range, and an ONNX graph with quantise-dequantise pairs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nas_mask.data.letterbox import GREY, PIXEL_SCALE
from nas_mask.deploy.backends.onnx import OnnxRuntime

Ranges = dict[str, tuple[float, float]]

# These only move values about, so their output lies on their input's grid.
KEEPS_GRID = {"MaxPool", "Resize", "Slice", "Split", "Reshape", "Transpose", "Pad", "DepthToSpace"}
_PEAK_QUANTILE = 0.9
_LEAST_SPAN = 0.01


class Grid(NamedTuple):
    """The 256 values that a tensor may take: (0 to 255 - zero) * scale."""

    scale: float
    zero: int

    @classmethod
    def over(cls, low: float, high: float) -> "Grid":
        low = min(low, 0)
        scale = max(max(high, 0) - low, _LEAST_SPAN) / 255
        return cls(scale, round(-low / scale))


PIXEL_GRID = Grid(PIXEL_SCALE, GREY)  # on which the input loses nothing


def usual_peaks(peaks_by_image: list[Any]) -> np.ndarray:
    """One image's rare peak should not coarsen every other value."""
    return np.quantile(peaks_by_image, _PEAK_QUANTILE, axis=0)


class Activations(NamedTuple):
    ranges: Ranges
    means: dict[str, np.ndarray]  # of each channel, for the maps among the tensors


def observe_activations(model: onnx.ModelProto, canvases: Iterable[np.ndarray]) -> Activations:
    """Runs `model`, which it changes, on each input."""
    graph = model.graph
    made = {name for node in graph.node for name in node.output}
    made -= {output.name for output in graph.output}
    graph.output.extend(
        value
        for value in graph.value_info
        if value.name in made and value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    )
    runtime = OnnxRuntime(model.SerializeToString())
    names, peaks, means = [output.name for output in graph.output], [], defaultdict(list)
    for tensors in map(runtime, canvases):
        peaks.append([(-own.min(), own.max()) for own in tensors])
        for name, own in zip(names, tensors, strict=True):
            if own.ndim == 4:
                means[name].append(own.mean(axis=(0, 2, 3)))
    bounds = zip(names, usual_peaks(peaks).tolist(), strict=True)
    return Activations(
        {name: (-low, high) for name, (low, high) in bounds},
        {name: np.mean(own, axis=0) for name, own in means.items()},
    )


def quantised_weights(weights: np.ndarray, most: int = 127) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric int8 values, and a scale for each output channel."""
    peaks = np.abs(weights).reshape(len(weights), -1).max(axis=1)
    scales = (np.maximum(peaks, 1e-4) / most).astype(np.float32)
    steps = weights / scales.reshape(-1, *[1] * (weights.ndim - 1))
    return np.rint(steps).astype(np.int8), scales


def quantised_bias(bias: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.rint(bias / scales).clip(-(2**30), 2**30).astype(np.int32)


def _mean_error(errors: np.ndarray, means: np.ndarray) -> np.ndarray:
    """What rounding a kernel adds to each output on average: Nagel et al.'s bias correction."""
    by_group = means.reshape(-1, 1, errors.shape[1])
    sums = errors.sum(axis=(2, 3)).reshape(len(by_group), -1, errors.shape[1])
    return (sums * by_group).sum(axis=2).ravel()


def quantised(model: onnx.ModelProto, seen: Activations) -> onnx.ModelProto:
    """Changes a simplified graph to INT8. The prediction layers stay in float."""
    _Quantiser(model.graph, seen).run()
    return model


class _Quantiser:
    def __init__(self, graph: onnx.GraphProto, seen: Activations) -> None:
        self._graph, (self._ranges, self._means) = graph, seen
        self._constants = {own.name: numpy_helper.to_array(own) for own in graph.initializer}
        self._nodes: list[onnx.NodeProto] = []
        self._grids: dict[str, Grid] = {}

    def run(self) -> None:
        graph = self._graph
        outputs = {output.name for output in graph.output}
        uses = Counter(name for node in graph.node for name in node.input)
        rectified = {n.input[0] for n in graph.node if n.op_type == "Relu"}
        # OpenVINO drops a step that changes nothing, and then runs the first layer in float.
        self._snap(graph.input[0].name, Grid(1.002 * PIXEL_GRID.scale, PIXEL_GRID.zero))
        for node in graph.node:
            grid = self._grids.get(node.input[0])
            if node.op_type == "Conv" and grid and node.output[0] not in outputs:
                self._quantise_convolution(node, grid)
            node.input[:] = [f"{own}.dq" if own in self._grids else own for own in node.input]
            self._nodes.append(node)
            for name in node.output:
                # A runtime fuses a ReLU into the layer before it.
                fused = name in rectified and uses[name] == 1
                if name in self._ranges and name not in outputs and not fused:
                    kept = grid if node.op_type in KEEPS_GRID else None
                    self._snap(name, kept or Grid.over(*self._ranges[name]))
        used = {name for node in self._nodes for name in node.input}
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in self._nodes]
        del graph.node[:], graph.initializer[:], graph.value_info[:]
        graph.node.extend(nodes)
        graph.initializer.extend(
            numpy_helper.from_array(v, name) for name, v in self._constants.items() if name in used
        )

    def _constant(self, value: np.ndarray) -> str:
        self._constants[name := f"q{len(self._constants)}"] = value
        return name

    def _snap(self, name: str, grid: Grid) -> None:
        scale, zero = np.array(grid.scale, np.float32), np.array(grid.zero, np.uint8)
        terms = [self._constant(scale), self._constant(zero)]
        self._nodes += [
            helper.make_node("QuantizeLinear", [name, *terms], [f"{name}.q"]),
            helper.make_node("DequantizeLinear", [f"{name}.q", *terms], [f"{name}.dq"]),
        ]
        self._grids[name] = grid

    def _quantise_convolution(self, node: onnx.NodeProto, grid: Grid) -> None:
        exact = self._constants[node.input[1]]
        # Full-range weights overflow on x86 processors without VNNI, except in depthwise layers.
        weights, scales = quantised_weights(exact, most=127 if exact.shape[1] == 1 else 63)
        node.input[1] = self._stored(weights, scales)
        if len(node.input) > 2:
            bias = self._constants[node.input[2]]
            if (means := self._means.get(node.input[0])) is not None:
                bias = bias - _mean_error(weights * scales[:, None, None, None] - exact, means)
            scales = scales * np.float32(grid.scale)
            node.input[2] = self._stored(quantised_bias(bias, scales), scales)

    def _stored(self, values: np.ndarray, scales: np.ndarray) -> str:
        terms = [
            self._constant(own) for own in (values, scales, np.zeros_like(scales, values.dtype))
        ]
        self._nodes.append(helper.make_node("DequantizeLinear", terms, [f"{terms[0]}.dq"], axis=0))
        return f"{terms[0]}.dq"
