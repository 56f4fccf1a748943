"""A checkpoint or an export, ready to detect."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, overload

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.machine import usable_cores
from nas_mask.data.letterbox import fit, to_input
from nas_mask.data.shape import InputShape
from nas_mask.deploy.inputs import ImageLike, as_rgb, is_batch
from nas_mask.models.decoding import HEADS, joined
from nas_mask.models.detections import Detections, detect, one_per_object
from nas_mask.models.signature import Signature

# From a normalised float32 input of [3, height, width] to the raw maps of
# [1, values, rows, columns], fine to coarse. A runtime that wants another kind of input
# has a method `prepare(fitted_rgb_image, size)` that makes it.
Runtime = Callable[[np.ndarray], list[np.ndarray]]


@dataclass(frozen=True)
class Detector:
    """A model in a runtime. Call it with an image to get its detections.

    Example:
        >>> detector = Detector.load("shipped/model.onnx")
        >>> boxes, scores, labels = detector("photo.jpg")
        >>> [detector.signature.classes[label] for label in labels]
    """

    runtime: Runtime
    signature: Signature
    has_maps: ClassVar[bool] = True  # whether `raw` and `decode` work

    @staticmethod
    def load(path: Path | str, threads: int | None = None, device: str | None = None) -> "Detector":
        """Loads a model. Only a checkpoint needs torch.

        Args:
            path: A checkpoint, any file that `export` reports, or an Ultralytics ONNX export.
            threads: For the runtime. Default: the cores, up to 4.
            device: "cpu" or "cuda". Default: the CPU, but for TensorRT, and a checkpoint
                where there is a GPU.

        Example:
            >>> detector = Detector.load("shipped/model.onnx", threads=1)
        """
        from nas_mask.deploy.backends import backend_of

        backend = backend_of(path := Path(path))
        if device not in (None, *backend.devices):
            raise UserError(f"{path}: runs on {' or '.join(backend.devices)}, not on '{device}'")
        backend.require(device or backend.devices[0])
        return backend.open(path, device, threads or min(usable_cores(), 4))

    @overload
    def __call__(self, image: ImageLike, threshold: float | None = None) -> Detections: ...
    @overload
    def __call__(self, image: list[Any], threshold: float | None = None) -> list[Detections]: ...
    def __call__(self, image: Any, threshold: float | None = None) -> Detections | list[Detections]:
        """Detects objects: one box for each, with its best class.

        Args:
            image: A path, a PIL image, or an RGB array of [height, width, 3], as uint8 or as
                floats from 0 to 1. A list or a stack of images gives a list of results.
            threshold: The least score. Default: the model's own.

        Example:
            >>> boxes, scores, labels = detector(frame, threshold=0.5)
        """
        if is_batch(image):
            return [self(own, threshold) for own in image]
        return one_per_object(self.candidates(as_rgb(image), threshold))

    def candidates(self, image: np.ndarray, threshold: float | None = None) -> Detections:
        """What mAP scores: a box may be offered for several classes. `image` is uint8 RGB."""
        return self.decode(self.raw(image), image, threshold)

    def raw(self, image: np.ndarray) -> np.ndarray:
        """[priors, values] for a uint8 RGB image."""
        return self.raw_of_fitted(fit(image, self.signature.size))

    def raw_of_fitted(self, fitted: np.ndarray) -> np.ndarray:
        runtime, tiling = self.runtime, self.signature.tiling
        outputs = (runtime(prepared(runtime, own, tiling.shape)) for own in tiling.cut(fitted))
        return joined(outputs, tiling, self.signature.strides, HEADS[self.signature.head])

    def decode(self, raw: np.ndarray, image: np.ndarray, threshold: float | None) -> Detections:
        return detect(raw, self.signature, image.shape[1::-1], self.threshold(threshold))

    def threshold(self, given: float | None) -> float:
        if given is not None and not 0 <= given <= 1:
            raise UserError(f"threshold: must be from 0 to 1, not {given}")
        return self.signature.threshold if given is None else given

    def with_cap(self, cap: int) -> Self:
        """Allowed at least `cap` detections an image."""
        most = max(cap, self.signature.max_detections)
        return replace(self, signature=self.signature.replace(max_detections=most))

    def network_call(self) -> Callable[[], Any]:
        """Runs the network alone, on all tiles of an input, for timing."""
        tiling = self.signature.tiling
        call = network_call(self.runtime, tiling.shape)
        return call if tiling.is_whole else lambda: [len(call()) for _ in tiling.tiles]


def prepared(runtime: Runtime, fitted: np.ndarray, size: InputShape) -> np.ndarray:
    return getattr(runtime, "prepare", to_input)(fitted, size)


def network_call(runtime: Runtime, size: InputShape) -> Callable[[], Any]:
    noise = np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), np.uint8)
    return partial(runtime, prepared(runtime, noise, size).copy())


def read_signature(description: Any, path: Path) -> Signature:
    """From an export's description, which holds more."""
    if not isinstance(description, dict) or description.get("head") not in HEADS:
        raise UserError(f"{path}: does not describe a nas-mask export")
    known = Signature.model_fields.keys() & description.keys()
    return Signature.parse({key: description[key] for key in known}, path)
