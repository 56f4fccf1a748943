"""Every trial as the report's scripts read it, packed so that thousands stay a small page."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nas_mask.analysis.listing import scored_trials
from nas_mask.analysis.stored import Training, validation_curve
from nas_mask.base.errors import UserError
from nas_mask.search.front import Entry
from nas_mask.search.picking import best_weights, describe_weights
from nas_mask.search.run import Run

_MOST_CLASS_SCORES = 60_000


def trial_data(
    run: Run, found: Sequence[Entry], finalized: Sequence[Entry], trained: Mapping[str, Training]
) -> tuple[dict[str, Any], dict[int, Entry]]:
    """Also the weights that `export` would take, for each trial that has some."""
    weights = {entry.trial: entry for entry in found if os.path.exists(entry.checkpoint)}
    shipped = {}
    for entry in found:
        if any(entry.trial == own.trial for own in finalized):
            with suppress(UserError):
                weights[entry.trial] = own = best_weights(run, entry)
                shipped[entry.trial] = own.model_dump(
                    include={"map50", "map", "split", "steps"}
                ) | {
                    "finalist": own is not entry,
                    "described": describe_weights(run, own),
                    "curve": validation_curve(own.checkpoint),
                }
    classes, listed = run.dataset.classes, scored_trials(run, found)
    ranked = sorted(listed, key=lambda own: (not own.on_front, -own.map))
    with_classes = {own.trial for own in ranked[: _MOST_CLASS_SCORES // len(classes)]}
    models = []
    for own in listed:
        scores = (own.per_class.get(name) for name in classes)
        models.append(
            own.model_dump(include={"trial", "params", "macs", "size", "start", "weights_of"})
            | {key: float(f"{getattr(own, key):.7g}") for key in ("map50", "map", "latency_ms")}
            | {
                "front": own.on_front,
                "kept": own.trial in weights,
                "aps": own.trial in with_classes and [ap and round(ap["map"], 3) for ap in scores],
                "curve": validation_curve(own.checkpoint),
            }
        )
    data = {
        "models": models,
        "shipped": shipped,
        "steps": found[0].steps,
        "split": found[0].split,
        "choices": _packed([entry.choices for entry in found]),
        "architecture": _packed([trained[entry.checkpoint].architecture for entry in found]),
        "recipe": _packed([trained[entry.checkpoint].recipe for entry in found]),
    }
    return data, weights


def _packed(rows: Sequence[Mapping[str, Any]]) -> list[tuple[str, list[str | None], list[int]]]:
    """For each key: its distinct values as text, and which each row has, unless all are alike."""
    packed = []
    for key in dict.fromkeys(key for row in rows for key in row):
        values: dict[str | None, int] = {}
        places = [values.setdefault(_as_yaml(row.get(key)), len(values)) for row in rows]
        packed.append((key, list(values), places if len(values) > 1 else []))
    return packed


def _as_yaml(value: Any) -> str | None:
    if isinstance(value, list | tuple):
        return f"[{', '.join(_as_yaml(own) or 'none' for own in value)}]"
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
