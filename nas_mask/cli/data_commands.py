"""Commands about a dataset."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from nas_mask import api
from nas_mask.cli import options as o
from nas_mask.cli.options import app
from nas_mask.cli.running import screen, tables


@app.command()
def data(
    data: o.Data,
    size: o.Size = "320",
    sheet: Annotated[
        Path | None, Option(help="Write a contact sheet to this .jpg or .png file.")
    ] = None,
    labels: o.Labels = None,
    cache_dir: o.CacheDir = None,
    json: o.Json = False,
) -> None:
    """Show what was read: counts, problems, box sizes and anchors."""
    with screen(json, cache_dir) as shown:
        result = api.data(data, size=size or 320, labels=labels, sheet=sheet)
        hint = [] if sheet else [shlex.join(["nas-mask", "data", data, "--sheet", "sheet.jpg"])]
        shown.show(
            result,
            tables("data").data,
            *hint,
            shlex.join(["nas-mask", "search", data, "--out", "runs/a"]),
        )
