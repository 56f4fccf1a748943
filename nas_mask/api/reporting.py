"""`front` and `report`."""

from pathlib import Path

from nas_mask.api.arguments import Options, PathLike
from nas_mask.base.files import write_csv
from nas_mask.search.front import Entry, as_table
from nas_mask.search.front import front as read_front
from nas_mask.search.run import Run


def front(
    run: PathLike,
    *,
    target: str | None = None,
    csv: PathLike | None = None,
    plot: PathLike | None = None,
) -> list[Entry]:
    """The Pareto front, from fastest to slowest. It may also be written as CSV, PNG, SVG or PDF."""
    opened, target = Run(run), Options.of(target=target).target
    best = read_front(opened, target)
    if csv:
        write_csv(Path(csv), *as_table(best))
    if plot:
        from nas_mask.analysis.figure import write_figure

        write_figure(opened, target, Path(plot))
    return best


def report(run: PathLike, *, target: str | None = None) -> Path:
    """Writes `run/report.html`, and returns its path."""
    opened = Run(run)
    from nas_mask.analysis.report import write_report

    return write_report(opened, target=Options.of(target=target).target)
