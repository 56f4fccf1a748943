"""A run's models as a list that is also a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from nas_mask.analysis.columns import columns
from nas_mask.analysis.stored import stored_space, trainings
from nas_mask.base.tables import Table, Tabular, flattened
from nas_mask.search.front import Entry, front_of
from nas_mask.search.run import Run

_COLUMNS = columns("trial", "map50", "map", "latency_ms", "fps", "params", "macs", "size")


class ScoredTrial(Entry):
    """An entry of `front --all`."""

    on_front: bool
    start: str | None  # the name of the space's starting point, if it is one
    weights_of: int | None  # the trial that trained its weights, at another size
    per_class: dict[str, dict[str, float]]  # class -> map50 and map


class Entries(Tabular, list[Entry]):
    """A list of entries with `table()` and `to_pandas()`."""

    def table(self) -> Table:
        rows = [flattened(entry.model_dump()) for entry in self]
        if not self:
            return Table(_COLUMNS, rows)
        more = columns("on_front", "start") * isinstance(self[0], ScoredTrial)
        return Table(_COLUMNS + more, rows, terms_of(self[0]))


def terms_of(entry: Entry) -> str:
    return (
        f"Scored on the {entry.split} split after {entry.steps:,} steps. "
        f"Timed at batch 1, network alone: {entry.target} on {entry.device}."
    )


def scored_trials(run: Run, found: Sequence[Entry]) -> list[ScoredTrial]:
    on_front, trained = {entry.trial for entry in front_of(run, found)}, trainings(run)
    listed = []
    for entry in found:
        classes = trained[entry.checkpoint].accuracy.per_class
        more: dict[str, Any] = {
            "on_front": entry.trial in on_front,
            "start": _starting_point(stored_space(run), entry.choices),
            "per_class": {name: {"map50": c.map50, "map": c.map} for name, c in classes.items()},
        }
        listed.append(ScoredTrial.model_construct(**vars(entry) | more))
    return listed


def _starting_point(space: Mapping[str, Any], choices: Mapping[str, str]) -> str | None:
    """An axis that a point leaves out takes its first choice."""
    for name, point in space["start"].items():
        own = (point.get(axis, next(iter(space["axes"].get(axis, ())), None)) for axis in choices)
        if list(own) == list(choices.values()):
            return str(name)
    return None
