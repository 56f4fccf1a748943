"""Exports a model, proves each file in its real runtime, and only then puts it in place."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.files import write_json
from nas_mask.base.outputs import Output
from nas_mask.base.progress import log
from nas_mask.base.values import Value, choose, listed
from nas_mask.data.dataset import Dataset
from nas_mask.deploy.backends import BACKENDS
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.benchmark import sample_images, time_detectors
from nas_mask.deploy.card import CARD_FILES, write_card
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.evaluation import detect_split, score_split
from nas_mask.deploy.timing import Target
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.detections import detection_cap

if TYPE_CHECKING:
    from nas_mask.models.checkpoint import Model

_MOST_RELATIVE_LOSS = 0.2  # so that a weak model cannot collapse within the tolerance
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
    """Refuses a format that is unknown, or that cannot run here."""
    known = [name for name, backend in BACKENDS.items() if backend.is_format]
    names = list(dict.fromkeys(choose("format", name, known) for name in listed(formats)))
    if not names:
        raise UserError(f"name at least one format of {', '.join(known)}")
    for name in names:
        BACKENDS[name].require(BACKENDS[name].devices[0])
    return names


def export_output(out: Path, names: Sequence[str]) -> Output:
    files = [file for name in names for file in BACKENDS[name].files()]
    return Output(out, "export", [*files, *CARD_FILES])


class Exporter:
    def __init__(self, model: "Model", dataset: Dataset | None) -> None:
        from nas_mask.deploy.convert.source import ExportSource

        reference = Detector(TorchRuntime(model.network), model.signature)
        self._reference = reference.with_cap(detection_cap(dataset)) if dataset else reference
        self._model = replace(model, signature=self._reference.signature)
        self._dataset, self._source = dataset, ExportSource(self._model, dataset)
        self._images = sample_images(dataset, _SPLIT)

    def export(self, names: list[str], output: Output) -> dict[str, Exported]:
        """All of the formats, or none."""
        if self._dataset is None:
            for name in (own for own in names if BACKENDS[own].calibrated):
                raise UserError(f"{name} is calibrated on training images; name them with --data")
            log.warning(
                "Without --data the export is compared with the checkpoint, but not scored."
            )
        with output.staging() as scratch:
            results = {name: self._make(name, scratch, output.folder) for name in names}
            write_card(scratch, self._model, results, self._accuracy)
        return results

    @cached_property
    def _accuracy(self) -> Accuracy | None:
        return self._score(self._reference)

    def _score(self, detector: Detector) -> Accuracy | None:
        if self._dataset is None:
            return None
        return score_split(detect_split(detector, self._dataset, _SPLIT), self._dataset, _SPLIT)

    def _make(self, name: str, scratch: Path, out: Path) -> Exported:
        log.info("Exporting and checking %s.", name)
        backend = BACKENDS[name]
        path, target = scratch / backend.file, Target(name, backend.devices[0])
        backend.export(self._source, path)
        if backend.sidecar:
            write_json(path.with_suffix(".json"), self._source.description)
        detector = backend.open(path, target.device, target.threads)
        accuracy, expected = self._score(detector), self._accuracy
        if fault := self._fault(name, detector, accuracy):
            raise UserError(f"the {name} export failed its check, so nothing was written: {fault}")
        speed = time_detectors(target, [detector], self._images)[0]
        files = [path, *map(path.with_suffix, backend.companions)]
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

    def _fault(self, name: str, detector: Detector, accuracy: Accuracy | None) -> str | None:
        backend, both = BACKENDS[name], (self._reference, detector)
        if tolerance := backend.raw_tolerance:
            if detector.has_maps:
                wanted, got = (own.raw(self._images[0]) for own in both)
            else:  # the best score stands for them
                wanted, got = (own(self._images[0], 0).scores[:1] for own in both)
            if wanted.shape != got.shape or not np.allclose(got, wanted, tolerance, tolerance):
                return "its outputs differ from the checkpoint's"
        if accuracy and self._accuracy:
            before = self._accuracy.map
            allowed = min(backend.max_loss, max(_MOST_RELATIVE_LOSS * before, 0.002))
            if accuracy.map < before - allowed:
                return (
                    f"mAP50-95 fell from {before:.3f} to {accuracy.map:.3f}, "
                    f"and {allowed:.3f} is allowed"
                )
        return None
