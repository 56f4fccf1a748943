"""What the commands of search_commands.py print."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.table import Table

from nas_mask.cli.tables.common import Parts, fps_text, table


def front_table(front: Sequence[Any]) -> Table:
    header = ["trial", "mAP50", "mAP50-95", "ms", "FPS", "params", "MMACs", "size"]
    rows = [
        [
            str(e.trial),
            e.map50,
            e.map,
            e.latency_ms,
            fps_text(e.fps),
            e.params,
            round(e.macs / 1e6),
            e.size,
        ]
        for e in front
    ]
    return table(header, rows)


def front(entries: Sequence[Any]) -> Parts:
    if not entries:
        yield "No model has finished yet."
        return
    yield front_table(entries)
    steps = " or ".join(dict.fromkeys(f"{entry.steps:,}" for entry in entries))
    first = entries[0]
    yield f"mAP on the {first.split} split after {steps} steps."
    yield f"Latency: {first.target} on {first.device}."


def run_front(run: Path, entries: Sequence[Any]) -> Parts:
    """Leads with the models that are really better, and only names the others."""
    from nas_mask.analysis.gain import leaders, trial_noise
    from nas_mask.search.run import Run

    opened = Run(run)
    noise = trial_noise(opened)
    # On other objectives, such as parameters alone, accuracy for latency is not what is asked.
    usual = {"map", "latency"} <= set(opened.experiment.objectives)
    leading = leaders(entries, noise) if usual else entries
    yield from front(leading)
    if rest := [str(entry.trial) for entry in entries if entry not in leading]:
        yield (
            f"Also on the front, but no more than noise ({noise:.3f}) above a faster model: "
            f"trial {', '.join(rest)}. `front --all` lists every trial."
        )


def status(result: Any) -> Parts:
    counts = ", ".join(f"{count} {state}" for state, count in result.trials.to_json().items())
    yield f"Trials: {counts}." + (f" Wanted: {result.wanted}." if result.wanted else "")
    if result.trial_steps:
        yield f"A full trial is {result.trial_steps:,} steps."
    yield from map(str, result.workers)
    causes = defaultdict(list)
    for failure in result.failures:
        causes[failure.cause].append(str(failure.trial))
    for cause, trials in causes.items():
        yield f"Failed ({', '.join(trials)}): {cause}"


def diagnosis(result: Any) -> Parts:
    for check in result.checks:
        yield f"{check.level:8}{check.name:9}{check.detail}"
    yield "All is sound." if result.sound else "Mend the problems before you start workers."


def submission(result: Any) -> Parts:
    if result.jobs:
        yield f"Submitted: {', '.join(result.jobs)}"
    else:
        yield result.script
    yield f"Each job runs: {result.command}"
