"""`front`, `effects` and `report`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nas_mask.analysis.effects import Effects, effects_of
from nas_mask.analysis.listing import Entries, scored_trials
from nas_mask.analysis.stored import stored_space
from nas_mask.api.arguments import Options, PathLike, data_source
from nas_mask.base.errors import UserError
from nas_mask.base.outputs import OutputFile
from nas_mask.data.dataset import Dataset
from nas_mask.search.front import entries, front_of, no_finished_model
from nas_mask.search.run import Run

_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
_REPORT_SECONDS = 30


def front(
    run: PathLike,
    *,
    all: bool = False,
    target: str | None = None,
    csv: PathLike | None = None,
    plot: PathLike | None = None,
    beside: PathLike | Sequence[PathLike] = (),
) -> Entries:
    """A run's Pareto front, from fastest to slowest: a list with `table()` and `to_pandas()`.

    Args:
        run: The search's folder.
        all: List every fully trained trial by number, with `on_front`, `start` and `per_class`.
        target: Whose timings to use, if not the search's own.
        csv: A file to write the list to.
        plot: A .png, .svg or .pdf file to draw the front in.
        beside: Other runs to draw in the same plot.

    Example:
        >>> api.front("runs/a", all=True).to_pandas().groupby("choices.size")["map"].max()
    """
    opened, target = Run(run), Options.of(target=target).target
    others = [Run(own) for own in ([beside] if isinstance(beside, str | Path) else beside)]
    if others and not plot:
        raise UserError("--beside draws other runs in the plot; name its file with --plot")
    if plot and Path(plot).suffix.lower() not in _FIGURE_SUFFIXES:
        raise UserError(f"{plot}: name a .png, .svg or .pdf file")
    table, figure = (OutputFile(path, "front") if path else None for path in (csv, plot))
    found = entries(opened, target)
    listed = Entries(scored_trials(opened, found) if all else front_of(opened, found))
    if figure:
        from nas_mask.analysis.figure import draw_fronts

        with figure.writing() as path:
            draw_fronts([opened, *others], target, path)
    if table:
        with table.writing() as path:
            listed.table().write(path, ".csv")
    return listed


def effects(run: PathLike, *, target: str | None = None) -> Effects:
    """What each design choice of a search adds to mAP50-95 at equal latency.

    Args:
        run: The search's folder.
        target: Whose timings to use, if not the search's own.

    Example:
        >>> print(api.effects("runs/a").table().to_markdown())
    """
    opened = Run(run)
    if not (found := entries(opened, Options.of(target=target).target)):
        raise no_finished_model(opened)
    return effects_of(found, stored_space(opened)["axes"])


def report(
    run: PathLike,
    *,
    target: str | None = None,
    trial: int | Sequence[int] = (),
    photos: bool = True,
    out: PathLike | None = None,
    tables: PathLike | None = None,
    data: PathLike | None = None,
) -> Path:
    """Writes a run's report, and returns its path.

    Args:
        run: The search's folder.
        target: Whose timings to use, if not the search's own.
        trial: Trials whose errors the page must hold.
        photos: Whether it may hold close-ups of the dataset's photographs.
        out: The page's file; by default `report.html` in the run.
        tables: A folder for the run's tables, as CSV, Markdown and LaTeX, and its figures.
        data: Where the run's dataset lies, if it has moved.

    Example:
        >>> api.report("runs/a", photos=False, out="for-review.html", tables="paper")
    """
    opened, target = Run(run), Options.of(target=target).target
    from nas_mask.analysis.paper import check_paper, write_paper
    from nas_mask.analysis.report import write_report

    paper = check_paper(tables) if tables else None
    page = write_report(
        opened,
        _dataset(opened, data),
        target,
        trials=[trial] if isinstance(trial, int) else trial,
        photos=photos,
        out=Path(out) if out else None,
        seconds=_REPORT_SECONDS,
    )
    if paper:
        write_paper(opened, target, paper)
    return page


def _dataset(run: Run, moved: PathLike | None) -> Dataset:
    """Where its images lie now, if anywhere: a report can do without them."""
    if moved:
        return run.dataset_here(data_source(moved))
    if not run.dataset.path(0).exists():
        with suppress(UserError):  # `search` may have been told of the new place
            return run.dataset_here()
    return run.dataset
