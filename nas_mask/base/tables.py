"""A result as a table: for CSV, Markdown, LaTeX, pandas and notebooks. Text stays text in each."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nas_mask.base.errors import import_extra
from nas_mask.base.files import write_csv, write_text

SUFFIXES = (".csv", ".md", ".tex")
_NOTEBOOK_ROWS = 60
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]*"}
_LATEX |= {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}",
}  # fmt: skip


class Column(NamedTuple):
    key: str
    title: str
    format: str = ""  # a number's, such as ".3f"; none for text


@dataclass(frozen=True)
class Table:
    """CSV and pandas get every key of the rows in full. Readers get `columns`, rounded."""

    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    caption: str = ""

    def to_pandas(self) -> Any:
        return import_extra("pandas", "pandas").DataFrame(self.rows, columns=self._keys())

    def to_markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

        lines = [[escaped(cell) for cell in line] for line in self.cells()]
        lines.insert(1, ["--:" if column.format else "---" for column in self.columns])
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"{table}\n{escaped(_one_line(self.caption))}\n"

    def to_latex(self) -> str:
        """A `table` environment, for the booktabs package."""

        def escaped(text: str) -> str:
            return re.sub(r"^-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX)))

        head, *body = (" & ".join(map(escaped, line)) + r" \\" for line in self.cells())
        alignment = "".join("r" if column.format else "l" for column in self.columns)
        lines = [
            r"\begin{table}", r"\centering", rf"\caption{{{escaped(_one_line(self.caption))}}}",
            rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body,
            r"\bottomrule", r"\end{tabular}", r"\end{table}",
        ]  # fmt: skip
        return "\n".join(lines) + "\n"

    def write(self, path: Path, suffix: str | None = None) -> None:
        """In the format of `suffix`, by default the path's own."""
        if (suffix := suffix or path.suffix) == ".csv":
            keys = self._keys()
            write_csv(path, keys, ([row.get(key) for key in keys] for row in self.rows))
        else:
            write_text(path, {".md": self.to_markdown, ".tex": self.to_latex}[suffix]())

    def _repr_html_(self) -> str:
        head, *body = self.cells()
        lines = [("th", head), *(("td", line) for line in body[:_NOTEBOOK_ROWS])]
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line) + "</tr>"
            for tag, line in lines
        )
        more = f"The first {_NOTEBOOK_ROWS} of {len(body):,} rows. " * (len(body) > _NOTEBOOK_ROWS)
        # The classes keep a notebook from reading $...$ as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table>{rows}</table>'
            f"<p>{html.escape(more + self.caption)}</p></div>"
        )

    def _keys(self) -> list[str]:
        keys = dict.fromkeys(key for row in self.rows for key in row)
        return list(keys) or [column.key for column in self.columns]

    def cells(self) -> list[list[str]]:
        """The titles and then the rows, as readers see them."""
        body = [[_shown(row.get(c.key), c.format) for c in self.columns] for row in self.rows]
        return [[_one_line(column.title) for column in self.columns], *body]


class Tabular:
    """A result that has a table. It shows itself in a notebook."""

    def table(self) -> Table:
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """The table as a pandas DataFrame."""
        return self.table().to_pandas()

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def flattened(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one row, with keys such as `choices.size`."""
    row: dict[str, Any] = {}
    for key, value in fields.items():
        nested = isinstance(value, Mapping)
        row |= flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return row


def fields_table(fields: Mapping[str, Any]) -> Table:
    """Any result as names and values; long values are cut short."""
    rows = [
        {"field": key, "value": f"{value:.4g}" if isinstance(value, float) else str(value)[:120]}
        for key, value in flattened(fields).items()
    ]
    return Table([Column("field", "Field"), Column("value", "Value")], rows)


def _shown(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    return "" if value is None else _one_line(format(value, number_format))


def _one_line(text: str) -> str:
    return " ".join(text.split())
