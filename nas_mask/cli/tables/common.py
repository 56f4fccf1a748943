"""The one look of a table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

Parts = Iterator[Table | str]


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Table:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, name in enumerate(header):
        made.add_column(
            Text(name), justify="left" if place < text_columns else "right", overflow="fold"
        )
    for row in rows:
        made.add_row(*(Text(cell(value)) for value in row))
    return made


def fps_text(fps: float) -> str:
    return f"{fps:,.0f}" if fps >= 10 else f"{fps:.2f}"


def cell(value: Any) -> str:
    if isinstance(value, float):
        return format(value, ".3f" if abs(value) <= 1 else ".2f" if value < 100 else ",.0f")
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
