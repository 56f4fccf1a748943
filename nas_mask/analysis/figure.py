"""Static figures for a paper: the fronts of one or more runs, and the effects of choices."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from nas_mask.analysis.effects import Effects
from nas_mask.analysis.results import load_comparison
from nas_mask.base.progress import log
from nas_mask.search.front import entries, front_of, no_finished_model
from nas_mask.search.run import Run

# Publishers refuse Type 3 fonts, matplotlib's default; 42 embeds TrueType. Names are never math.
_STYLE: Any = {"pdf.fonttype": 42, "font.size": 8, "text.parse_math": False, "text.usetex": False}
_WIDTH = 7.2  # inches: two columns
_BLUE, _GREY, _ORANGE, _GREEN = "#0072b2", "#a9b0b8", "#d55e00", "#009e73"
_RUN_COLOURS = (_BLUE, "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
_MEASURES: dict[str, Callable[[Any], float]] = {
    "FPS of the network alone": lambda model: 1000 / model.latency_ms,
    "Thousands of parameters": lambda model: (model.params or math.nan) / 1000,
}


@matplotlib.rc_context(_STYLE)
def draw_fronts(runs: Sequence[Run], target: str | None, path: Path) -> None:
    """The first run's reference check is drawn too, if it has one."""
    figure = Figure(figsize=(_WIDTH, 3.2), layout="constrained")
    figure.subplots(1, 2, sharey=True)
    alone, terms = len(runs) == 1, {}
    for place, (run, name) in enumerate(zip(runs, _names(runs), strict=True)):
        found = entries(run, target)
        if not (best := front_of(run, found)):
            raise no_finished_model(run)
        first, colour = best[0], _RUN_COLOURS[place % len(_RUN_COLOURS)]
        terms[name] = (
            f"{first.steps:,} steps, {first.split} split; {first.target} on {first.device}"
        )
        if run.searched.fingerprint != runs[0].searched.fingerprint:
            log.warning("%s was scored on other data than %s.", run.folder, runs[0].folder)
            terms[name] += "; other data"
        cloud = (
            {"color": _GREY, "label": "other trials"} if alone else {"color": colour, "alpha": 0.2}
        )
        _scatter(figure, found, s=10 if len(found) < 200 else 3, **cloud)
        names = [str(entry.trial) for entry in best] if alone else []
        marker = "os^v<>"[place % 6]
        _scatter(
            figure,
            best,
            names,
            s=20,
            color=colour,
            marker=marker,
            label="Pareto front" if alone else name,
        )
        if place == 0 and (comparison := load_comparison(run.folder, first.target, first.device)):
            for given, label, style in [
                (False, "retrained", {"color": _ORANGE, "marker": "D", "s": 20}),
                (True, "yours", {"color": _GREEN, "marker": "s", "s": 24}),
            ]:
                if models := [model for model in comparison.models if model.given == given]:
                    names = [Path(model.name).name for model in models]
                    _scatter(
                        figure, models, names, label=f"{label}, on {comparison.split}", **style
                    )
    for axes, title in zip(figure.axes, _MEASURES, strict=True):
        _log_axis(axes, title)
    figure.axes[0].set_ylabel("mAP50-95")
    # Named outright, or a run whose name starts with an underscore would be left out.
    shown = [
        own for own in figure.axes[0].collections if not str(own.get_label()).startswith("_child")
    ]
    figure.legend(
        shown,
        [str(own.get_label()) for own in shown],
        loc="outside upper center",
        ncols=4,
        frameon=False,
    )
    alike = set(terms.values())
    lines = (
        [f"Trials: {alike.pop()}"]
        if len(alike) == 1
        else [f"{n}: {own}" for n, own in terms.items()]
    )
    figure.supxlabel("\n".join(lines), fontsize=7)
    _thin_labels(figure)
    figure.savefig(path, dpi=200)


@matplotlib.rc_context(_STYLE)
def draw_effects(effects: Effects, path: Path) -> None:
    rows = [own for own in effects.effects if own.gain is not None]
    figure = Figure(figsize=(_WIDTH * 0.7, 0.9 + 0.15 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, own in enumerate(rows):
        colour = {"helps": _BLUE, "hurts": _ORANGE}.get(own.finding, "#77818c")
        axes.plot([own.low, own.high], [place, place], color=colour, linewidth=1.2)  # type: ignore[arg-type]
        axes.plot(own.gain or 0, place, "o", color=colour, markersize=3.5)
        if place and rows[place - 1].axis != own.axis:
            axes.axhline(place - 0.5, color="#dde1e6", linewidth=0.5)
    axes.axvline(0, color="black", linewidth=0.5)
    axes.set_yticks(range(len(rows)), [f"{own.axis}: {own.choice}" for own in rows])
    axes.set_ylim(len(rows) + 0.5 * (not rows) - 0.5, -0.5)
    axes.set_xlabel("Gain in mAP50-95 at equal latency,\nwith simultaneous 95 % intervals")
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=200)


def _names(runs: Sequence[Run]) -> list[str]:
    """As much of each run's path as tells it from the others."""
    folders = [os.path.abspath(run.folder) for run in runs]
    shared = os.path.commonpath([os.path.dirname(folder) for folder in folders])
    return [os.path.relpath(folder, shared) for folder in folders]


def _scatter(
    figure: Figure, models: Sequence[Any], names: Sequence[str] = (), **style: Any
) -> None:
    for axes, measure in zip(figure.axes, _MEASURES.values(), strict=True):
        axes.scatter([measure(m) for m in models], [m.map for m in models], linewidths=0, **style)
        for name, model in zip(names, models, strict=False):
            place = (measure(model), model.map)
            if not math.isnan(place[0]):
                axes.annotate(name, place, (3, 3), textcoords="offset points", fontsize=7)


def _log_axis(axes: Axes, title: str) -> None:
    axes.set(xscale="log", xlabel=title)
    axes.margins(0.1)
    least, most = axes.get_xlim()
    ticks = (1, 3) if most > 20 * least else (1, 2, 3, 5)  # more would collide
    locator = LogLocator(subs=ticks) if most > 3 * least else MaxNLocator(5)
    axes.xaxis.set(major_locator=locator, minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _thin_labels(figure: Figure) -> None:
    """Of labels that would overlap, keeps the last: a reference, or else the slower model."""
    figure.draw_without_rendering()
    taken: list[Bbox] = []
    for label in [text for axes in figure.axes for text in reversed(axes.texts)]:
        if (box := label.get_window_extent()).count_overlaps(taken):
            label.remove()
        else:
            taken.append(box)
