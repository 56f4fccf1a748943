"""A model that the user already has, for `compare --against`. It is scored as it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nas_mask.analysis.results import Measured, timed
from nas_mask.base.progress import log
from nas_mask.base.values import plain
from nas_mask.data.dataset import Dataset
from nas_mask.data.splits import final_split
from nas_mask.deploy.benchmark import (
    Speed,
    bench_export,
    bench_models,
    load_export,
    load_for_timing,
    sample_images,
    time_detectors,
)
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.evaluation import detect_split
from nas_mask.deploy.timing import COMMAND_PREFIX
from nas_mask.metrics.accuracy import judged, score
from nas_mask.metrics.cost import count_macs, count_params
from nas_mask.metrics.resampling import Matches
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.checkpoint import Model


@dataclass(frozen=True)
class GivenModel:
    path: Path
    detector: Detector  # for an export, as it is timed
    checkpoint: Model | None
    accuracy: Accuracy
    matches: Matches
    lacking: list[str]  # classes of the split that it does not know
    trained_on: int = 0  # images of the split, as far as is known

    @classmethod
    def score(cls, path: Path, dataset: Dataset, target: str) -> "GivenModel":
        """Raises if it cannot be timed on `target`, or shares no class with the data."""
        checkpoint = Model.load(path) if path.suffix.lower() == ".ckpt" else None
        if checkpoint or target.startswith(COMMAND_PREFIX):
            detector = Detector.load(path)
        else:
            detector, _ = load_export(path, target)
        log.info("Scoring %s on %s.", path, split := final_split(dataset))
        truths, found = judged(
            dataset, dataset.split(split), detect_split(detector, dataset, split)
        )
        accuracy = score(truths, found, dataset.classes, detector.signature.threshold)
        known = set(map(plain, detector.signature.classes))
        lacking = [name for name in accuracy.per_class if plain(name) not in known]
        matches = Matches.of(truths, found, len(dataset.classes))
        return cls(path, detector, checkpoint, accuracy, matches, lacking)

    @property
    def caveats(self) -> str:
        """For the comparison's method."""
        said = f" {self.path} was scored as it is, not retrained."
        if self.lacking:
            said += f" It lacks {', '.join(self.lacking)}, and scores 0 there."
        if self.trained_on:
            said += f" It was trained on {self.trained_on} or more of these images."
        return said

    def measured(self, speed: Speed) -> Measured:
        network = self.checkpoint.network if self.checkpoint else None
        is_onnx = self.path.suffix.lower() == ".onnx"
        stored = _weights_in(self.path) if is_onnx else None
        return Measured(
            name=str(self.path),
            reference=True,
            given=True,
            changes=(),
            **self.accuracy.model_dump(
                include={"map50", "map", "precision", "recall", "f1", "per_class"}
            ),
            map_spread=None,
            params=count_params(network) if network else stored,
            macs=count_macs(network) if network else None,
            bytes=self.path.stat().st_size if is_onnx else None,
            **timed(speed),
            steps=None,
            lr=None,
            still_improving=False,
            checkpoints=[],
        )


def time_beside(
    models: Sequence[Model], given: Sequence[GivenModel], target: str, dataset: Dataset
) -> list[Speed]:
    """Of `models` and then of `given`, in one pass."""
    if target.startswith(COMMAND_PREFIX):  # which times one file a call in any case
        speeds = bench_models(models, target, dataset)
        for own in given:
            if own.checkpoint:
                speeds += bench_models([own.checkpoint], target, dataset)
            else:
                speeds.append(bench_export(own.path, target, dataset))
        return speeds
    detectors = [load_for_timing(model, target, dataset) for model in models]
    for own in given:
        detectors.append(
            load_for_timing(own.checkpoint, target, dataset) if own.checkpoint else own.detector
        )
    return time_detectors(target, detectors, sample_images(dataset, "val"))


def _weights_in(path: Path) -> int | None:
    """An ONNX file's stored numbers: its parameters, with batch norms folded, and few others."""
    import onnx

    stored = onnx.load(path, load_external_data=False).graph.initializer
    return sum(math.prod(tensor.dims) for tensor in stored) or None
