"""What the commands of report_commands.py print."""

from typing import Any

from nas_mask.base.tables import Table
from nas_mask.cli.tables.common import Parts, table


def printed(source: Table) -> Parts:
    header, *rows = source.cells()
    text_columns = next((n for n, column in enumerate(source.columns) if column.format), 1)
    yield table(header, rows, max(text_columns, 1))
    yield source.caption


def plain(result: Any) -> Parts:
    yield from printed(result.table()) if result else ["No model has finished yet."]


def effects(result: Any) -> Parts:
    yield from printed(result.table())
    if result.claims:
        yield ""
        yield from printed(result.claims_table())
