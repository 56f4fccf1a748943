"""What `compare` and `ablate` give."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from nas_mask.analysis.intervals import Resampled
from nas_mask.analysis.published import Published
from nas_mask.analysis.verdicts import Verdict
from nas_mask.base.files import read_json
from nas_mask.base.tables import Column, Table, Tabular, flattened
from nas_mask.base.values import Value
from nas_mask.data.shape import Size
from nas_mask.jobs.job import MATCHES_FILE
from nas_mask.metrics.resampling import Matches
from nas_mask.metrics.scores import ClassAccuracy
from nas_mask.search.run import COMPARISON_FILE

_MODEL_COLUMNS = [
    Column("size", "Input"),
    Column("map50", "mAP50", ".3f"),
    Column("map", "mAP50-95", ".3f"),
    Column("map_spread", "SD", ".3f"),
    Column("precision", "P", ".3f"),
    Column("recall", "R", ".3f"),
    Column("f1", "F1", ".3f"),
    Column("params", "Parameters", ",d"),
    Column("fps", "FPS", ",.1f"),
    Column("still_improving", "Improving"),
]
_VERDICT_COLUMNS = [
    Column("winner", "Winner"),
    Column("reference", "Against"),
    Column("verdict", "Verdict"),
    Column("map_difference", "Lead", "+.3f"),
    Column("low", "Low", "+.3f"),
    Column("high", "High", "+.3f"),
    Column("speedup", "FPS ratio", ".2f"),
    Column("params_ratio", "Size ratio", ".2f"),
]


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

    def match_files(self, folder: Path) -> list[Path]:
        return [(folder / checkpoint).with_name(MATCHES_FILE) for checkpoint in self.checkpoints]


class Comparison(Tabular, Value):
    format: Literal[2] = 2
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
        return Table([*(named or [Column("name", "Model")]), *_MODEL_COLUMNS], rows, self.method)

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
    folder: Path, comparison: Comparison, pairs: Sequence[tuple[str, str]]
) -> list[Verdict]:
    """For pairs of a winner's and a reference's names, from the matches that trainings stored."""
    models = {model.name: model for model in comparison.models}
    scores = {
        name: Resampled.of([Matches.load(file) for file in models[name].match_files(folder)])
        for name in {name for pair in pairs for name in pair}
    }
    return [
        Verdict.between(
            winner,
            reference,
            (scores[winner], scores[reference]),
            speedup=models[winner].fps / models[reference].fps,
            params_ratio=models[winner].params / models[reference].params,
        )
        for winner, reference in pairs
    ]


def load_comparison(folder: Path, target: str, device: str) -> Comparison | None:
    """A run's latest reference check, if it was timed where the front was."""
    path = folder / COMPARISON_FILE
    if not path.exists():
        return None
    stored = Comparison.parse(read_json(path), path)
    if (stored.target, stored.device) != (target, device):
        return None
    if "format" in stored.model_fields_set:
        return stored
    # Without a format, its intervals were a bootstrap over seeds, and too narrow.
    if all(file.exists() for model in stored.models for file in model.match_files(folder)):
        verdicts = verdicts_on(folder, stored, [(v.winner, v.reference) for v in stored.verdicts])
        return stored.model_copy(update={"verdicts": verdicts, "passed": None})
    method = f"{stored.method} Its trainings are gone, so run compare again for verdicts."
    return stored.model_copy(update={"verdicts": [], "passed": None, "method": method})
