"""A checkpoint or an export, ready to detect."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_json
from nas_mask.base.machine import usable_cores
from nas_mask.data.letterbox import letterbox
from nas_mask.deploy.runtimes import NcnnRuntime, OnnxRuntime, Runtime, TorchRuntime
from nas_mask.models.decoding import HEADS, flatten
from nas_mask.models.detections import Detections, detect
from nas_mask.models.signature import Signature

METADATA_KEY = "nas_mask"


@dataclass(frozen=True)
class Detector:
    runtime: Runtime
    signature: Signature

    @classmethod
    def load(cls, path: Path | str, threads: int | None = None) -> "Detector":
        """From a `.ckpt`, `.onnx` or `.ncnn.param` file. An export loads without torch."""
        path, threads = Path(path), threads or min(usable_cores(), 4)
        if not path.is_file():
            raise UserError(f"{path}: no such file; give a .ckpt, .onnx or .ncnn.param file")
        if path.suffix == ".onnx":
            runtime = OnnxRuntime(path, threads)
            if METADATA_KEY not in runtime.metadata:
                raise UserError(f"{path}: was not exported by nas-mask")
            return cls(runtime, _signature(json.loads(runtime.metadata[METADATA_KEY]), path))
        if path.suffix == ".param":
            sidecar = path.with_suffix(".json")
            return cls(NcnnRuntime(path, threads), _signature(read_json(sidecar), sidecar))
        from nas_mask.models.checkpoint import Model
        from nas_mask.training.hardware import resolve_device

        model = Model.load(path)
        return cls(TorchRuntime(model.network, resolve_device("auto")), model.signature)

    def raw(self, image: np.ndarray) -> np.ndarray:
        """[priors, values] for an RGB image."""
        maps = self.runtime(letterbox(image, self.signature.size))
        return flatten(np, maps, HEADS[self.signature.head])[0]

    def __call__(self, image: np.ndarray, threshold: float | None = None) -> Detections:
        """Detects in an RGB image, by default at the model's suggested threshold."""
        return self.decode(self.raw(image), image, threshold)

    def decode(self, raw: np.ndarray, image: np.ndarray, threshold: float | None) -> Detections:
        threshold = self.signature.threshold if threshold is None else threshold
        return detect(raw, self.signature, np.array(image.shape[1::-1]), threshold)


def _signature(description: dict[str, object], path: Path) -> Signature:
    return Signature.parse({key: description.get(key) for key in Signature.model_fields}, path)
