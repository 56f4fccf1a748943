"""Builds a LiteRT flatbuffer with the runtime's own schema, in float32 or INT8."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nas_mask.deploy.convert.quantisation import Grid

_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
    "uint8": schema.TensorType.UINT8,
}
_SCHEMA_VERSION = 3


class Tensor(NamedTuple):
    number: int
    shape: tuple[int, ...]
    grid: Grid | None  # None for float32


class GraphBuilder:
    def __init__(self) -> None:
        self._graph: Any = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = [schema.BufferT()]  # the first is empty by convention
        self._codes: list[int] = []
        self._converted: dict[tuple[int, Grid | None], Tensor] = {}

    def variable(self, shape: Sequence[int], grid: Grid | None, unsigned: bool = False) -> Tensor:
        if grid is None:
            return self._add(shape, "float32", None)
        zero = grid.zero if unsigned else grid.zero - 128
        terms = schema.QuantizationParametersT(scale=[grid.scale], zeroPoint=[zero])
        return self._add(shape, "uint8" if unsigned else "int8", terms)._replace(grid=grid)

    def constant(self, values: Any, scales: np.ndarray | None = None, axis: int = 0) -> Tensor:
        """A list is taken for indices. `scales` are those of quantised values, along `axis`."""
        array = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        terms = None
        if scales is not None:
            terms = schema.QuantizationParametersT(
                scale=scales.tolist(), zeroPoint=[0] * len(scales), quantizedDimension=axis
            )
        tensor = self._add(array.shape, array.dtype.name, terms)
        self._graph.tensors[-1].buffer = len(self._buffers)
        self._buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return tensor

    def apply(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        grid: Grid | None,
        options: str | None = None,
        **settings: Any,
    ) -> Tensor:
        """Adds a built-in operator. `options` names its table in the schema, for `settings`."""
        if (code := getattr(schema.BuiltinOperator, operator)) not in self._codes:
            self._codes.append(code)
        output = self.variable(shape, grid)
        added = schema.OperatorT(
            opcodeIndex=self._codes.index(code),
            inputs=[tensor.number for tensor in inputs],
            outputs=[output.number],
        )
        if options:
            added.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            added.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
        self._graph.operators.append(added)
        return output

    def on_grid(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        """The same values on another grid, or in float."""
        return tensor if tensor.grid == grid else self.converted(tensor, grid)

    def converted(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        if (key := (tensor.number, grid)) not in self._converted:
            operator = "QUANTIZE" if grid else "DEQUANTIZE"
            self._converted[key] = self.apply(operator, [tensor], tensor.shape, grid)
        return self._converted[key]

    def finish(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> bytes:
        for name, tensor in (inputs | outputs).items():
            self._graph.tensors[tensor.number].name = name
        self._graph.inputs = [tensor.number for tensor in inputs.values()]
        self._graph.outputs = [tensor.number for tensor in outputs.values()]
        ends = [
            [schema.TensorMapT(name, tensor.number) for name, tensor in own.items()]
            for own in (inputs, outputs)
        ]
        model = schema.ModelT(
            version=_SCHEMA_VERSION,
            operatorCodes=[
                schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
                for code in self._codes
            ],
            subgraphs=[self._graph],
            buffers=self._buffers,
            signatureDefs=[schema.SignatureDefT(ends[0], ends[1], "serving_default")],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _add(self, shape: Sequence[int], kind: str, terms: Any) -> Tensor:
        number = len(self._graph.tensors)
        self._graph.tensors.append(
            schema.TensorT(list(shape), _TYPES[kind], name=f"t{number}", quantization=terms)
        )
        return Tensor(number, tuple(shape), None)
