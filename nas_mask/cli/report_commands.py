"""Commands that show a search's results."""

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
    target: o.Target = None,
    csv: Annotated[Path | None, Option(help="Also write it to this CSV file.")] = None,
    plot: Annotated[
        Path | None, Option(help="Also draw it to this .png, .svg or .pdf file.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Show the Pareto front."""
    with screen(json) as shown:
        shown.show(api.front(run, target=target, csv=csv, plot=plot), tables("search").front)


@app.command()
def report(
    run: o.Run, target: o.Target = None, plugin: o.Plugins = None, json: o.Json = False
) -> None:
    """Write RUN/report.html, also while the search runs."""
    with screen(json, plugins=plugin) as shown:
        shown.show({"path": str(api.report(run, target=target))}, lambda result: [result["path"]])
