"""INT8 for ncnn. Its own tools for this are not in its Python package, so this writes the files."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.deploy.backends.ncnn import NcnnRuntime
from nas_mask.deploy.convert.quantisation import quantised_weights, usual_peaks

_INT8_TAG = (0x000D4B38).to_bytes(4, "little")
_INT8_OUT = 100  # added to a convolution's setting 8, when its output stays in INT8


@dataclass
class _Layer:
    """One line of a .param file."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, str]

    @classmethod
    def read(cls, line: str) -> "_Layer":
        kind, name, inputs, outputs, *rest = line.split()
        middle, end = int(inputs), int(inputs) + int(outputs)
        settings = dict(word.split("=") for word in rest[end:])
        return cls(kind, name, rest[:middle], rest[middle:end], settings)

    def __str__(self) -> str:
        settings = [f"{key}={value}" for key, value in self.settings.items()]
        counts = f"{len(self.inputs)} {len(self.outputs)}"
        return " ".join([self.kind, self.name, counts, *self.inputs, *self.outputs, *settings])

    def number(self, key: int, default: int = 0) -> int:
        return int(self.settings.get(str(key), default))

    def stored_words(self) -> int:
        """How many four-byte words of the .bin file are this layer's."""
        if self.kind.startswith(("Convolution", "Deconvolution")):
            return 1 + self.number(6) + self.number(5) * self.number(0)
        if self.kind == "InnerProduct":
            return 1 + self.number(2) + self.number(1) * self.number(0)
        if self.kind == "MemoryData":
            tagged = self.number(21, 1) == 0
            return tagged + int(np.prod([self.number(key, 1) or 1 for key in (0, 1, 11, 2)]))
        per_channel = {"BatchNorm": 4, "PReLU": 1}.get(self.kind)
        return per_channel * self.number(0) if per_channel else 0


def quantise_ncnn(param: Path, canvases: Iterable[np.ndarray]) -> None:
    """Rewrites a float32 model. Depthwise convolutions and all other layers stay in float."""
    magic, counts, *lines = param.read_text().splitlines()
    layers, stored = list(map(_Layer.read, lines)), np.fromfile(param.with_suffix(".bin"), "<f4")
    ends = np.cumsum([layer.stored_words() for layer in layers])
    if ends[-1] != len(stored):
        raise UserError("this network has a layer whose weights ncnn-int8 cannot place; use ncnn")
    blobs = [layer.inputs[0] for layer in layers if layer.kind == "Convolution"]
    runtime = NcnnRuntime(param)
    peaks = usual_peaks([[np.abs(own).max() for own in runtime.blobs(x, blobs)] for x in canvases])
    # ncnn's scales multiply, and a blob has one reader.
    scales = dict(zip(blobs, 127 / np.maximum(peaks, 0.01), strict=True))
    parts = [
        _quantised_convolution(layer, words, scales)
        if layer.kind == "Convolution"
        else words.tobytes()
        for layer, words in zip(layers, np.split(stored, ends[:-1]), strict=True)
    ]
    param.with_suffix(".bin").write_bytes(b"".join(parts))
    param.write_text("\n".join([magic, counts, *map(str, layers), ""]))


def _quantised_convolution(layer: _Layer, words: np.ndarray, scales: dict[str, float]) -> bytes:
    """Marks the layer as INT8, and returns its part of the .bin file."""
    weights, bias = np.split(words[1:], [layer.number(6)])
    values, steps = quantised_weights(weights.reshape(layer.number(0), -1))
    blob_scales = [scales[blob] for blob in (*layer.inputs, *layer.outputs) if blob in scales]
    layer.settings["8"] = str(2 + _INT8_OUT * (len(blob_scales) - 1))
    floats = np.concatenate([bias, 1 / steps, blob_scales]).astype("<f4")
    return _INT8_TAG + values.tobytes() + bytes(-values.size % 4) + floats.tobytes()
