"""A run's tables and figures as files for a paper."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from nas_mask.analysis.effects import effects_of
from nas_mask.analysis.listing import Entries, scored_trials
from nas_mask.analysis.results import load_comparison
from nas_mask.analysis.stored import stored_space
from nas_mask.base.outputs import Output
from nas_mask.base.tables import SUFFIXES, Table
from nas_mask.search.front import entries, front_of, no_finished_model
from nas_mask.search.run import Run

_TABLES = ("front", "trials", "effects", "claims", "comparison", "verdicts")


def table_files(names: Iterable[str]) -> list[str]:
    return [name + suffix for name in names for suffix in SUFFIXES]


def write_tables(folder: Path, tables: Mapping[str, Table]) -> None:
    """Each in every format, unless it is empty."""
    for name, table in tables.items():
        for suffix in SUFFIXES if table.rows else ():
            table.write(folder / f"{name}{suffix}")


def check_paper(folder: Path | str) -> Output:
    return Output(folder, "tables", [*table_files(_TABLES), "front.pdf", "effects.pdf"])


def write_paper(run: Run, target: str | None, output: Output) -> None:
    from nas_mask.analysis.figure import draw_effects, draw_fronts

    found = entries(run, target)
    if not (best := front_of(run, found)):
        raise no_finished_model(run)
    effects = effects_of(found, stored_space(run)["axes"])
    tables = {
        "front": Entries(best).table(),
        "trials": Entries(scored_trials(run, found)).table(),
        "effects": effects.table(),
        "claims": effects.claims_table(),
    }
    if comparison := load_comparison(run.folder, best[0].target, best[0].device):
        tables |= {"comparison": comparison.table(), "verdicts": comparison.verdicts_table()}
    with output.staging() as scratch:
        write_tables(scratch, tables)
        draw_fronts([run], target, scratch / "front.pdf")
        if any(own.gain is not None for own in effects.effects):
            draw_effects(effects, scratch / "effects.pdf")
