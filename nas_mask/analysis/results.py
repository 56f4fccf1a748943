"""What `compare` and `ablate` give."""

from pathlib import Path

from nas_mask.analysis.published import Published
from nas_mask.analysis.verdicts import Verdict
from nas_mask.base.files import read_json
from nas_mask.base.values import Value
from nas_mask.data.shape import Size
from nas_mask.metrics.scores import ClassAccuracy

COMPARISON_FILE = "comparison.json"


class Measured(Value):
    """One model; accuracies are means over its seeds."""

    name: str
    reference: bool
    changes: tuple[str, ...]  # in an ablation
    map50: float
    map: float
    map_spread: float | None  # standard deviation over seeds
    precision: float
    recall: float
    f1: float
    per_class: dict[str, ClassAccuracy]
    params: int
    macs: int
    bytes: int  # as ONNX in float32
    latency_ms: float
    end_to_end_ms: float | None
    fps: float  # end to end, where that can be measured
    size: Size
    steps: int
    lr: float
    still_improving: bool
    checkpoints: list[str]


class Comparison(Value):
    models: list[Measured]
    verdicts: list[Verdict] = []
    passed: bool | None = None  # if something was required
    changes: tuple[str, ...] = ()  # an ablation's columns
    published: list[Published] = []
    split: str
    seeds: int
    target: str
    device: str
    method: str


def load_comparison(folder: Path, target: str, device: str) -> Comparison | None:
    """A run's latest reference check, if it was timed where the front was."""
    path = folder / COMPARISON_FILE
    stored = Comparison.parse(read_json(path), path) if path.exists() else None
    return stored if stored and (stored.target, stored.device) == (target, device) else None
