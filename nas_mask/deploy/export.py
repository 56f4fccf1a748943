"""Exports a model, proves each file in its real runtime, and only then puts it in place."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nas_mask.base.errors import DiskError, UserError, import_extra
from nas_mask.base.files import replacing, write_json
from nas_mask.base.progress import log
from nas_mask.base.values import Value, choose, listed
from nas_mask.data.dataset import Dataset
from nas_mask.data.images import load_image
from nas_mask.data.letterbox import letterbox
from nas_mask.deploy.benchmark import sample_images, time_detectors
from nas_mask.deploy.card import describe, write_card
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.evaluation import detect_split, score_split
from nas_mask.deploy.ncnn_format import write_ncnn
from nas_mask.deploy.onnx_format import quantised, shipped_graph, write_onnx
from nas_mask.deploy.runtimes import TorchRuntime
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.checkpoint import Model

# Format -> its file, and the most mAP50-95 that it may lose.
FORMATS = {
    "onnx": ("model.onnx", 0.002),
    "onnx-int8": ("model.int8.onnx", 0.03),
    "ncnn": ("model.ncnn.param", 0.002),
    "ncnn-fp16": ("model.fp16.ncnn.param", 0.01),
}
_MOST_RELATIVE_LOSS = 0.2  # so that a weak model cannot collapse within the tolerance
_RAW_TOLERANCE = {"onnx": 2e-3, "ncnn": 2e-3, "ncnn-fp16": 0.1}
_CALIBRATION_IMAGES = 128
_SPLIT = "val"


class Exported(Value):
    """`map` is measured on the file itself; it is None if there was no dataset."""

    path: str
    map50: float | None
    map: float | None
    checkpoint_map: float | None
    split: str | None
    steps: int | None
    latency_ms: float
    end_to_end_ms: float
    device: str
    bytes: int


def format_names(formats: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(choose("format", name, FORMATS) for name in listed(formats)))
    if not names:
        raise UserError(f"name at least one format of {', '.join(FORMATS)}")
    if any(name.startswith("ncnn") for name in names):
        import_extra("ncnn", "ncnn")
    return names


class Exporter:
    def __init__(self, model: Model, dataset: Dataset | None) -> None:
        self._model, self._dataset = model, dataset
        self._reference = Detector(TorchRuntime(model.network), model.signature)
        self._images = sample_images(dataset, _SPLIT)

    def export(self, names: list[str], out: Path) -> dict[str, Exported]:
        """All of the formats, or none."""
        if "onnx-int8" in names and self._dataset is None:
            raise UserError("onnx-int8 is calibrated on training images; name them with --data")
        if self._dataset is None:
            log.warning(
                "Without --data the export is compared with the checkpoint, but not scored."
            )
        try:
            out.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as scratch:
                results = {name: self._make(name, Path(scratch), out) for name in names}
                write_card(Path(scratch), self._model, results, self._accuracy)
                for made in Path(scratch).iterdir():
                    with replacing(out / made.name) as target:
                        shutil.copyfile(made, target)
        except OSError as error:
            raise DiskError(f"{out}: cannot be written ({error.strerror})") from error
        return results

    @cached_property
    def _graph(self) -> Any:
        return shipped_graph(self._model.network)

    @cached_property
    def _accuracy(self) -> Accuracy | None:
        return self._score(self._reference)

    def _score(self, detector: Detector) -> Accuracy | None:
        if self._dataset is None:
            return None
        return score_split(detect_split(detector, self._dataset, _SPLIT), self._dataset, _SPLIT)

    def _make(self, name: str, scratch: Path, out: Path) -> Exported:
        log.info("Exporting and checking %s.", name)
        path = scratch / FORMATS[name][0]
        self._write(name, path)
        detector = Detector.load(path, threads=1)
        accuracy, expected = self._score(detector), self._accuracy
        self._verify(name, detector, accuracy)
        speed = time_detectors(f"{name[:4]}-cpu", [detector], self._images)[0]
        files = [path, path.with_suffix(".bin")] if name.startswith("ncnn") else [path]
        return Exported(
            path=str(out / path.name),
            map50=accuracy and accuracy.map50,
            map=accuracy and accuracy.map,
            checkpoint_map=expected and expected.map,
            split=accuracy and _SPLIT,
            steps=self._model.signature.steps,
            latency_ms=speed.latency_ms,
            end_to_end_ms=speed.end_to_end_ms,
            device=speed.device,
            bytes=sum(file.stat().st_size for file in files),
        )

    def _write(self, name: str, path: Path) -> None:
        description = describe(self._model.signature)
        if name.startswith("ncnn"):
            write_ncnn(self._model.network, path, half=name == "ncnn-fp16")
            write_json(path.with_suffix(".json"), description)
        elif name == "onnx":
            write_onnx(self._graph, description, path)
        else:
            assert self._dataset is not None
            chosen = np.random.default_rng(0).permutation(self._dataset.split("train"))
            paths = map(self._dataset.path, chosen[:_CALIBRATION_IMAGES])
            canvases = (letterbox(load_image(file), self._model.signature.size) for file in paths)
            write_onnx(quantised(self._graph, canvases), description, path)

    def _verify(self, name: str, detector: Detector, accuracy: Accuracy | None) -> None:
        failure = f"the {name} export failed its check, so nothing was written"
        if name in _RAW_TOLERANCE:
            wanted, got = (own.raw(self._images[0]) for own in (self._reference, detector))
            tolerance = _RAW_TOLERANCE[name]
            if wanted.shape != got.shape or not np.allclose(got, wanted, tolerance, tolerance):
                raise UserError(f"{failure}: its outputs differ from the checkpoint's")
        if accuracy and self._accuracy:
            before = self._accuracy.map
            allowed = min(FORMATS[name][1], max(_MOST_RELATIVE_LOSS * before, 0.002))
            if accuracy.map < before - allowed:
                raise UserError(
                    f"{failure}: mAP50-95 fell from {before:.3f} to {accuracy.map:.3f}, "
                    f"and {allowed:.3f} is allowed"
                )
