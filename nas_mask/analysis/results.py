"""What `compare` and `ablate` give."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from nas_mask.analysis.columns import columns
from nas_mask.analysis.intervals import Resampled
from nas_mask.analysis.published import Published
from nas_mask.analysis.verdicts import Verdict
from nas_mask.base.formats import Stored
from nas_mask.base.tables import Column, Table, Tabular, flattened
from nas_mask.base.values import Value
from nas_mask.data.shape import Size
from nas_mask.jobs.job import MATCHES_FILE
from nas_mask.metrics.resampling import Matches
from nas_mask.metrics.scores import ClassAccuracy

if TYPE_CHECKING:
    from nas_mask.deploy.benchmark import Speed

_MODEL_COLUMNS = columns(
    "size", "map50", "map", "map_spread", "precision", "recall", "f1", "params"
)
_VERDICT_COLUMNS = columns(
    "winner", "reference", "verdict", "map_difference", "low", "high", "speedup", "params_ratio"
)


class Measured(Value):
    """One model; accuracies are means over its seeds."""

    name: str
    reference: bool
    given: bool = False  # the user's own model, which was not retrained
    changes: tuple[str, ...]  # in an ablation
    map50: float
    map: float
    map_spread: float | None  # standard deviation over seeds
    precision: float
    recall: float
    f1: float
    per_class: dict[str, ClassAccuracy]
    params: int | None  # these three, unless a given model's file does not tell
    macs: int | None
    bytes: int | None  # as ONNX
    latency_ms: float
    end_to_end_ms: float | None
    fps: float  # end to end, where that can be measured
    size: Size
    steps: int | None
    lr: float | None
    still_improving: bool
    checkpoints: list[str]

    def match_files(self, folder: Path) -> list[Path]:
        return [(folder / checkpoint).with_name(MATCHES_FILE) for checkpoint in self.checkpoints]


def timed(speed: "Speed") -> dict[str, Any]:
    """The fields of `Measured` that a timing gives."""
    fields = speed.model_dump(include={"latency_ms", "end_to_end_ms", "size"})
    return fields | {"fps": 1000 / (speed.end_to_end_ms or speed.latency_ms)}


class Comparison(Tabular, Stored):
    KIND = "comparison"

    models: list[Measured]
    verdicts: list[Verdict] = []
    passed: bool | None = None  # if something was required
    narrow_intervals: bool = Field(default=False, exclude=True)  # as version 0.3 stored them
    changes: tuple[str, ...] = ()  # an ablation's columns
    published: list[Published] = []
    split: str
    seeds: int
    target: str
    device: str
    method: str

    def table(self) -> Table:
        """One row a model. An ablation has a column for each change, in place of the name."""
        rows = []
        for model in self.models:
            fields = model.model_dump(exclude={"changes", "checkpoints", "per_class"})
            fields["changes"] = {change: change in model.changes for change in self.changes}
            fields["per_class"] = {
                name: own.model_dump(exclude={"precisions"})
                for name, own in model.per_class.items()
            }
            rows.append(flattened(fields))
        named = [Column(f"changes.{change}", change) for change in self.changes]
        fps, improving = columns("fps", "still_improving")
        fps = fps._replace(title="End-to-end FPS") if self.models[0].end_to_end_ms else fps
        shown = [*(named or columns("name")), *_MODEL_COLUMNS, fps, improving]
        return Table(shown, rows, self.method)

    def verdicts_table(self) -> Table:
        noise = "images and seeds" if self.seeds > 1 else "images alone, as there was one seed"
        caption = (
            f"The winner's lead in mAP50-95 on {self.split}, with its 95 % interval over {noise}."
        )
        return Table(_VERDICT_COLUMNS, [own.model_dump() for own in self.verdicts], caption)

    def _repr_html_(self) -> str:
        verdicts = self.verdicts_table()._repr_html_() if self.verdicts else ""
        return self.table()._repr_html_() + verdicts


def verdicts_on(
    folder: Path,
    comparison: Comparison,
    pairs: Sequence[tuple[str, str]],
    given: Mapping[str, Matches] | None = None,
) -> list[Verdict]:
    """For pairs of a winner's and a reference's names. Trainings have stored their matches."""
    models, given = {model.name: model for model in comparison.models}, given or {}
    scores = {
        name: Resampled.of(
            [given[name]] if name in given else list(map(Matches.load, model.match_files(folder)))
        )
        for name, model in models.items()
    }
    return [
        Verdict.between(
            own.name,
            other.name,
            (scores[own.name], scores[other.name]),
            speedup=own.fps / other.fps,
            params_ratio=own.params / other.params if own.params and other.params else None,
        )
        for own, other in ((models[winner], models[reference]) for winner, reference in pairs)
    ]


def load_comparison(folder: Path, target: str, device: str) -> Comparison | None:
    """A run's latest reference check, if it was timed where the front was."""
    stored = Comparison.find(folder)
    if not stored or (stored.target, stored.device) != (target, device):
        return None
    if not stored.narrow_intervals:
        return stored
    if all(file.exists() for model in stored.models for file in model.match_files(folder)):
        verdicts = verdicts_on(folder, stored, [(v.winner, v.reference) for v in stored.verdicts])
        return stored.model_copy(update={"verdicts": verdicts, "passed": None})
    method = f"{stored.method} Its trainings are gone, so run compare again for verdicts."
    return stored.model_copy(update={"verdicts": [], "passed": None, "method": method})
