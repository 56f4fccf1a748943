"""The front as a static figure, for a paper."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from nas_mask.analysis.results import load_comparison
from nas_mask.base.errors import UserError
from nas_mask.base.files import replacing
from nas_mask.search.front import entries, front_of
from nas_mask.search.run import Run


def write_figure(run: Run, target: str | None, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{path}: name a .png, .svg or .pdf file")
    found = entries(run, target)
    if not (best := front_of(run, found)):
        raise UserError(f"{run.folder}: has no finished model to draw")
    comparison = load_comparison(run.folder, best[0].target, best[0].device)
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    measures = {
        "FPS of the network alone": lambda m: 1000 / m.latency_ms,
        "Thousands of parameters": lambda m: m.params / 1000,
    }
    for axes, (title, measure) in zip(
        figure.subplots(1, 2, sharey=True), measures.items(), strict=True
    ):
        layers = [("other trials", found, "#b5bac1", "o"), ("Pareto front", best, "#0072b2", "o")]
        if comparison:
            label = f"retrained, on {comparison.split}"
            layers.append((label, comparison.models, "#d55e00", "D"))  # type: ignore[arg-type]
        for label, models, colour, marker in layers:
            axes.scatter(
                list(map(measure, models)),
                [m.map for m in models],
                24,
                colour,
                marker=marker,
                label=label,
            )
            for model in models if models is not found else ():
                name = getattr(model, "name", None) or str(model.trial)
                axes.annotate(
                    name,
                    (measure(model), model.map),
                    (4, 4),
                    textcoords="offset points",
                    fontsize=8,
                )
        axes.set(xscale="log", xlabel=title)
        least, most = axes.get_xlim()
        ticks = (1, 3) if most > 20 * least else (1, 2, 3, 5)  # more would collide
        axes.xaxis.set(major_locator=LogLocator(subs=ticks), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.margins(0.1)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    first = best[0]
    figure.axes[0].set_ylabel("mAP50-95")
    figure.axes[0].legend(frameon=False, fontsize=8)
    caption = f"Trials: {first.steps:,} steps, {first.split} split. "
    caption += f"Timed: {first.target} on {first.device}."
    figure.suptitle(caption, fontsize=9, parse_math=False)
    _thin_labels(figure)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=160)


def _thin_labels(figure: Figure) -> None:
    """Of labels that would overlap, keeps the last: a reference, or else the slower model."""
    figure.draw_without_rendering()
    taken: list[Bbox] = []
    for label in [text for axes in figure.axes for text in reversed(axes.texts)]:
        if (box := label.get_window_extent()).count_overlaps(taken):
            label.remove()
        else:
            taken.append(box)
