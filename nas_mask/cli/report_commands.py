"""Commands that show a search's results."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from nas_mask import api
from nas_mask.cli import options as o
from nas_mask.cli.options import app
from nas_mask.cli.running import screen, tables


@app.command()
def front(
    run: o.Run,
    all: Annotated[
        bool, Option("--all", help="Every fully trained trial, with its choices and classes.")
    ] = False,
    target: o.Target = None,
    csv: Annotated[Path | None, Option(help="Also write it to this CSV file.")] = None,
    plot: Annotated[
        Path | None, Option(help="Also draw it to this .png, .svg or .pdf file.")
    ] = None,
    beside: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Another run for the plot; may be repeated.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Show the Pareto front."""
    with screen(json) as shown:
        listed = api.front(run, all=all, target=target, csv=csv, plot=plot, beside=beside or ())
        shown.show(
            listed, tables("report").plain if all else partial(tables("search").run_front, run)
        )


@app.command()
def effects(run: o.Run, target: o.Target = None, json: o.Json = False) -> None:
    """Show what each design choice adds at equal latency."""
    with screen(json) as shown:
        shown.show(api.effects(run, target=target), tables("report").effects)


@app.command()
def report(
    run: o.Run,
    trial: Annotated[
        list[int] | None, Option(help="A trial whose errors it must hold; may be repeated.")
    ] = None,
    photos: Annotated[bool, Option(help="Whether it may hold the dataset's photographs.")] = True,
    out: Annotated[Path | None, Option(help="The page's file. Default: RUN/report.html.")] = None,
    paper: Annotated[
        Path | None,
        Option("--tables", help="Also write CSV, Markdown, LaTeX and figures to this folder."),
    ] = None,
    target: o.Target = None,
    data: o.MovedData = None,
    plugin: o.Plugins = None,
    json: o.Json = False,
) -> None:
    """Write RUN/report.html, also while the search runs."""
    with screen(json, plugins=plugin) as shown:
        path = api.report(
            run, target=target, trial=trial or (), photos=photos, out=out, tables=paper, data=data
        )
        written = {"path": str(path)} | ({"tables": str(paper)} if paper else {})
        shown.show(written, dict.values)
