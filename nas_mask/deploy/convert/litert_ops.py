"""Translates a simplified ONNX graph into LiteRT's operators.

LiteRT's own converters pin versions of torch, NumPy or TensorFlow that exclude ours, and a search
converts every candidate. Tensors of four axes are held channels-last, and others as ONNX has them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nas_mask.base.errors import UserError
from nas_mask.deploy.convert.litert_graph import GraphBuilder, Tensor
from nas_mask.deploy.convert.quantisation import (
    PIXEL_GRID,
    Grid,
    Ranges,
    quantised_bias,
    quantised_weights,
)

_SAME, _VALID = 0, 1  # the schema's paddings
_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_SIGMOID_GRID = Grid(1 / 256, 0)  # which the runtime prescribes


def translate(model: onnx.ModelProto, ranges: Ranges | None = None) -> bytes:
    """With `ranges`, in INT8: from uint8 pixels, to float32 maps."""
    return _Translator(model.graph, ranges or {}).run()


def _held(values: Sequence[Any]) -> list[Any]:
    """Values for each axis, in the order in which the axes are held."""
    return [values[axis] for axis in _TO_LAST] if len(values) == 4 else list(values)


def _held_axis(axis: int, rank: int) -> int:
    return _TO_FIRST[axis] if rank == 4 else axis % rank


class _Translator:
    def __init__(self, graph: onnx.GraphProto, ranges: Ranges) -> None:
        self._graph, self._ranges, self._builder = graph, ranges, GraphBuilder()
        self._constants = {own.name: numpy_helper.to_array(own) for own in graph.initializer}
        self._shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self._outputs = [output.name for output in graph.output]
        uses = Counter(name for node in graph.node for name in node.input)
        fusing = {node.output[0] for node in graph.node if node.op_type in ("Conv", "Add")}
        self._rectified = {
            node.input[0]: node.output[0]
            for node in graph.node
            if node.op_type == "Relu" and node.input[0] in fusing and uses[node.input[0]] == 1
        }
        self._tensors: dict[str, Tensor] = {}

    def run(self) -> bytes:
        builder, name = self._builder, self._graph.input[0].name
        grid = PIXEL_GRID if self._ranges else None
        image = builder.variable(_held(self._shapes[name]), grid, unsigned=True)
        self._tensors[name] = builder.converted(image, grid) if grid else image
        for node in self._graph.node:
            if node.op_type not in _OPERATORS:
                raise UserError(f"litert cannot convert this network's {node.op_type} operator")
            self._node, self._shape = node, _held(self._shapes[node.output[0]])
            self._settings = {own.name: helper.get_attribute_value(own) for own in node.attribute}
            self._tensors[node.output[0]] = _OPERATORS[node.op_type](self)
        outputs = {own: builder.on_grid(self._tensors[own], None) for own in self._outputs}
        return builder.finish({name: image}, outputs)

    # What an operator needs to know of the node in hand.

    def _input(self, place: int = 0) -> Tensor:
        name = self._node.input[place]
        if name in self._tensors:
            return self._tensors[name]
        values = self._constants[name]
        if len(self._shape) == 4:
            values = values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(_TO_LAST)
        return self._builder.constant(values)

    def _floats(self, place: int = 0) -> Tensor:
        return self._builder.on_grid(self._input(place), None)

    def _given(self, place: int, default: Any = None) -> Any:
        """An optional, constant input."""
        names = self._node.input
        return self._constants[names[place]] if place < len(names) and names[place] else default

    def _grid(self, name: str | None = None) -> Grid | None:
        """That of a tensor in an INT8 graph; by default, of the node's output."""
        name = name or self._rectified.get(self._node.output[0], self._node.output[0])
        return Grid.over(*self._ranges[name]) if name in self._ranges else None

    def _fused(self) -> dict[str, int]:
        return {"fusedActivationFunction": int(self._node.output[0] in self._rectified)}

    def _refuse_unless(self, supported: bool) -> None:
        if not supported:
            raise UserError(f"litert cannot convert this kind of {self._node.op_type} operator")

    def _moved(self, operator: str, x: Tensor, shape: Sequence[int], *indices: Any) -> Tensor:
        """An operator that only moves values."""
        inputs = [x, *map(self._builder.constant, indices)]
        return self._builder.apply(operator, inputs, shape, x.grid)

    def _reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self._moved("RESHAPE", x, shape, shape)

    def _transposed(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape, long_axes = [x.shape[own] for own in order], [a for a in order if x.shape[a] > 1]
        if long_axes == sorted(long_axes):
            return self._reshaped(x, shape)
        return self._moved("TRANSPOSE", x, shape, order)

    def _padded(self, x: Tensor, pads: Sequence[Sequence[int]], operator: str = "PAD") -> Tensor:
        shape = [side + sum(pair) for side, pair in zip(x.shape, pads, strict=True)]
        return self._moved(operator, x, shape, pads) if np.any(pads) else x

    def _window(self, kernel: Sequence[int]) -> tuple[list[list[int]] | None, dict[str, int]]:
        """The padding that must come first, if any, and a sliding window's settings."""
        missing = 2 - len(kernel)  # a window of one axis is given a height of 1
        strides = [1] * missing + self._settings.get("strides", [1] * len(kernel))
        pads = np.reshape(self._settings.get("pads", [0, 0] * len(kernel)), (2, -1)).T
        reach = (np.array(kernel) - 1) * self._settings.get("dilations", 1)
        same = strides == [1, 1] and (2 * pads == reach[:, None]).all()
        settings = {
            "padding": _SAME if same else _VALID,
            "strideH": strides[0],
            "strideW": strides[1],
        }
        explicit = [*[[0, 0]] * (1 + missing), *pads.tolist(), [0, 0]]
        return (None if same or not pads.any() else explicit), settings

    # The operators.

    def convolution(self) -> Tensor:
        builder, x, weights = self._builder, self._input(), self._given(1)
        bias = self._given(2, np.zeros(len(weights), np.float32))
        pads, settings = self._window(weights.shape[2:])
        dilations = [1, 1, *self._settings.get("dilations", [])][-2:]
        settings |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        shape, is_line = self._shape, weights.ndim == 3
        if is_line:
            weights, shape = weights[:, :, None], [1, 1, shape[2], shape[1]]
            x = self._transposed(x, (0, 2, 1))
            x = self._reshaped(x, (1, *x.shape))
        depthwise = weights.shape[1] == 1 and self._settings.get("group", 1) > 1
        # Predictions stay in float, so that scores and boxes keep their precision.
        grid = None if self._node.output[0] in self._outputs else self._grid()
        x = builder.on_grid(x, grid and (x.grid or self._grid(self._node.input[0])))
        scales = bias_scales = None
        if x.grid:
            weights, scales = quantised_weights(weights)
            bias = quantised_bias(bias, bias_scales := scales * np.float32(x.grid.scale))
        order = (1, 2, 3, 0) if depthwise else _TO_LAST
        inputs = [
            self._padded(x, pads) if pads else x,
            builder.constant(weights.transpose(order), scales, order.index(0)),
            builder.constant(bias, bias_scales),
        ]
        operator, options = "CONV_2D", "Conv2D"
        if depthwise:
            operator, options = "DEPTHWISE_CONV_2D", "DepthwiseConv2D"
            settings["depthMultiplier"] = len(weights) // x.shape[3]
        y = builder.apply(operator, inputs, shape, grid, options, **settings, **self._fused())
        return self._transposed(self._reshaped(y, shape[1:]), (0, 2, 1)) if is_line else y

    def pooling(self, operator: str) -> Tensor:
        x, kernel = self._input(), self._settings["kernel_shape"]
        pads, settings = self._window(kernel)
        padded = np.any(self._settings.get("pads", 0))
        self._refuse_unless(operator == "MAX_POOL_2D" or not padded)
        if pads:  # a mirror adds only values that the window holds anyway
            shape = [side + sum(pair) for side, pair in zip(x.shape, pads, strict=True)]
            inputs = [x, self._builder.constant(pads)]
            x = self._builder.apply("MIRROR_PAD", inputs, shape, x.grid, "MirrorPad")
        settings |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
        return self._builder.apply(operator, [x], self._shape, x.grid, "Pool2D", **settings)

    def arithmetic(self, operator: str) -> Tensor:
        inputs = [self._input(0), self._input(1)]
        grid = self._grid() if operator != "Div" and all(x.grid for x in inputs) else None
        inputs = inputs if grid else [self._builder.on_grid(x, None) for x in inputs]
        return self._builder.apply(
            operator.upper(), inputs, self._shape, grid, operator, **self._fused()
        )

    def relu(self) -> Tensor:
        return self._input() if self._node.input[0] in self._rectified else self.in_float("RELU")

    def in_float(self, operator: str) -> Tensor:
        return self._builder.apply(operator, [self._floats()], self._shape, None)

    def sigmoid(self) -> Tensor:
        x = self._input()
        return self._builder.apply("LOGISTIC", [x], self._shape, x.grid and _SIGMOID_GRID)

    def leaky_relu(self) -> Tensor:
        x, slope = self._input(), self._settings.get("alpha", 0.01)
        grid = x.grid and self._grid()
        return self._builder.apply("LEAKY_RELU", [x], self._shape, grid, "LeakyRelu", alpha=slope)

    def _with_numbers(self, x: Tensor, **steps: float) -> Tensor:
        """Applies binary operators in turn, each with one number."""
        for operator, number in steps.items():
            other = self._builder.constant(np.array([number], np.float32))
            x = self._builder.apply(operator, [x, other], self._shape, None)
        return x

    def hard_sigmoid(self) -> Tensor:
        slope, offset = self._settings.get("alpha", 0.2), self._settings.get("beta", 0.5)
        return self._with_numbers(self._floats(), MUL=slope, ADD=offset, MAXIMUM=0, MINIMUM=1)

    def clip(self) -> Tensor:
        low, high = float(self._given(1, -np.inf)), float(self._given(2, np.inf))
        return self._with_numbers(self._floats(), MAXIMUM=low, MINIMUM=high)

    def softplus(self) -> Tensor:
        """Past 30 it equals its input, and `exp` would soon overflow."""
        apply, x = partial(self._builder.apply, shape=self._shape, grid=None), self._floats()
        powers = apply("EXP", [self._with_numbers(x, MINIMUM=30)])
        return apply("MAXIMUM", [apply("LOG", [self._with_numbers(powers, ADD=1)]), x])

    def softmax(self) -> Tensor:
        rank = len(self._shape)
        self._refuse_unless(_held_axis(self._settings.get("axis", -1), rank) == rank - 1)
        x = self._floats()
        return self._builder.apply("SOFTMAX", [x], self._shape, None, "Softmax", beta=1.0)

    def reduction(self, operator: str) -> Tensor:
        x, is_global = self._floats(), self._node.op_type.startswith("Global")
        given = self._given(1, range(2 if is_global else 0, len(x.shape)))
        axes = sorted(_held_axis(own, len(x.shape)) for own in given)
        shape = [1 if axis in axes else side for axis, side in enumerate(x.shape)]
        inputs = [x, self._builder.constant(axes)]
        x = self._builder.apply(operator, inputs, shape, None, "Reducer", keepDims=True)
        return x if self._settings.get("keepdims", 1) else self._as_output(x)

    def concatenation(self) -> Tensor:
        inputs = [self._input(place) for place in range(len(self._node.input))]
        grids = {x.grid for x in inputs}
        grid = grids.pop() if len(grids) == 1 else self._grid()
        inputs = [self._builder.on_grid(x, grid) for x in inputs]
        axis = _held_axis(self._settings["axis"], len(self._shape))
        return self._builder.apply(
            "CONCATENATION", inputs, self._shape, grid, "Concatenation", axis=axis
        )

    def resize(self) -> Tensor:
        x, mode = self._input(), self._settings.get("mode", b"nearest")
        self._refuse_unless(mode in (b"nearest", b"linear"))
        operator, options = "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"
        if mode == b"linear":
            operator, options = "RESIZE_BILINEAR", "ResizeBilinear"
        placing = self._settings.get("coordinate_transformation_mode", b"half_pixel")
        return self._builder.apply(
            operator, [x, self._builder.constant(self._shape[1:3])], self._shape, x.grid, options,
            alignCorners=placing == b"align_corners", halfPixelCenters=b"half_pixel" in placing,
        )  # fmt: skip

    def reshape(self) -> Tensor:
        return self._as_output(self._input())

    def _as_output(self, x: Tensor) -> Tensor:
        """Reshaped in ONNX's order of axes."""
        x = self._transposed(x, _TO_FIRST) if len(x.shape) == 4 else x
        x = self._reshaped(x, self._shapes[self._node.output[0]])
        return self._transposed(x, _TO_LAST) if len(x.shape) == 4 else x

    def transpose(self) -> Tensor:
        order = self._settings["perm"]
        return self._transposed(self._input(), [_held_axis(a, len(order)) for a in _held(order)])

    def slice(self) -> Tensor:
        x, starts = self._input(), self._given(1)
        self._refuse_unless(bool(np.all(self._given(4, 1) == 1)))
        begin = [0] * len(x.shape)
        for axis, start in zip(self._given(3, range(len(starts))), starts, strict=True):
            held = _held_axis(axis, len(begin))
            begin[held] = max(0, start + x.shape[held]) if start < 0 else start
        return self._moved("SLICE", x, self._shape, begin, self._shape)

    def split(self) -> Tensor:
        x, begin = self._input(), [0] * len(self._shape)
        axis = _held_axis(self._settings.get("axis", 0), len(begin))
        for name in self._node.output:
            shape = _held(self._shapes[name])
            self._tensors[name] = self._moved("SLICE", x, shape, begin, shape)
            begin[axis] += shape[axis]
        return self._tensors[self._node.output[0]]

    def pad(self) -> Tensor:
        zeros = self._settings.get("mode", b"constant") == b"constant" and not self._given(2)
        self._refuse_unless(zeros and self._given(3) is None)
        return self._padded(self._input(), _held(self._given(1).reshape(2, -1).T.tolist()))

    def expand(self) -> Tensor:
        x = self._input()
        self._refuse_unless(len(x.shape) == len(self._shape))
        return self._moved("TILE", x, self._shape, np.floor_divide(self._shape, x.shape).tolist())

    def pixel_shuffle(self) -> Tensor:
        self._refuse_unless(self._settings.get("mode") == b"CRD")
        x, factor = self._input(), self._settings["blocksize"]
        blocks = self._reshaped(x, (*x.shape[1:3], self._shape[3], factor, factor))
        return self._reshaped(self._transposed(blocks, (0, 3, 1, 4, 2)), self._shape)


_T = _Translator
_OPERATORS: dict[str, Callable[[_Translator], Tensor]] = {
    "Conv": _T.convolution,
    "MaxPool": partial(_T.pooling, operator="MAX_POOL_2D"),
    "AveragePool": partial(_T.pooling, operator="AVERAGE_POOL_2D"),
    **{name: partial(_T.arithmetic, operator=name) for name in ("Add", "Sub", "Mul", "Div")},
    "Relu": _T.relu,
    "LeakyRelu": _T.leaky_relu,
    "Sigmoid": _T.sigmoid,
    "HardSigmoid": _T.hard_sigmoid,
    "HardSwish": partial(_T.in_float, operator="HARD_SWISH"),
    "Tanh": partial(_T.in_float, operator="TANH"),
    "Clip": _T.clip,
    "Softplus": _T.softplus,
    "Softmax": _T.softmax,
    "ReduceMean": partial(_T.reduction, operator="MEAN"),
    "GlobalAveragePool": partial(_T.reduction, operator="MEAN"),
    "ReduceMax": partial(_T.reduction, operator="REDUCE_MAX"),
    "Concat": _T.concatenation,
    "Resize": _T.resize,
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"], _T.reshape),
    "Transpose": _T.transpose,
    "Slice": _T.slice,
    "Split": _T.split,
    "Pad": _T.pad,
    "Expand": _T.expand,
    "DepthToSpace": _T.pixel_shuffle,
}
