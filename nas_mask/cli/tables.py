"""Results as lines and tables for people."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

Parts = Iterator[Table | str]
_EXAMPLES = 3


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Table:
    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, name in enumerate(header):
        made.add_column(
            Text(name), justify="left" if place < text_columns else "right", overflow="fold"
        )
    for row in rows:
        made.add_row(*(Text(_cell(value)) for value in row))
    return made


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return (
            f"{value:.3f}" if abs(value) < 1 else f"{value:.2f}" if value < 100 else f"{value:,.0f}"
        )
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def front_table(front: Sequence[Any]) -> Table:
    header = ["trial", "mAP50", "mAP50-95", "ms", "FPS", "params", "MMACs", "size"]
    rows = [
        [
            str(e.trial),
            e.map50,
            e.map,
            e.latency_ms,
            round(e.fps),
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


def data(summary: Any) -> Parts:
    yield f"{summary.root}: {summary.format}, {len(summary.classes)} classes"
    for title, splits in (("on disk", summary.splits), ("as used", summary.used)):
        if splits:
            rows = [["images", *(own.images for own in splits.values())]]
            rows += [
                [name, *(own.boxes[name] for own in splits.values())] for name in summary.classes
            ]
            yield ""
            yield table([title, *splits], rows)
    sizes = ", ".join(f"{share}%: {side:g}" for share, side in summary.box_sizes.items())
    yield f"\nBox sizes in pixels at input {summary.size}: {sizes}"
    anchors = " ".join(f"{width:.0f}x{height:.0f}" for width, height in summary.anchors)
    yield f"Anchors (mean IoU {summary.anchor_iou:.2f}): {anchors}"
    kinds = defaultdict(list)
    for problem in summary.problems:
        kinds[problem.kind].append(problem)
    for kind, problems in kinds.items():
        yield f"\n{kind} ({len(problems)})"
        for problem in problems[:_EXAMPLES]:
            place = "" if problem.file == "." else f"{problem.file}: "
            yield f"  {place}{problem.problem.removeprefix(kind + ': ')}"
        if len(problems) > _EXAMPLES:
            yield f"  and {len(problems) - _EXAMPLES} more; --json lists all"
    if summary.sheet:
        yield f"\nContact sheet: {summary.sheet}"


def info(result: Any) -> Parts:
    rows = [[part.name, part.layers, part.params, part.macs / 1e6] for part in result.parts]
    yield table(["part", "layers", "params", "MMACs"], rows, text_columns=2)
    yield (
        f"{result.params:,} parameters and {result.macs / 1e9:.3f} GMACs, "
        f"for {result.classes} classes at input {result.size}"
    )


def accuracy(result: Any) -> Parts:
    rows = [[name, own.map50, own.map] for name, own in result.per_class.items()]
    yield table(["class", "AP50", "AP50-95"], [*rows, ["mean", result.map50, result.map]])
    yield (
        f"On {result.images} {result.split} images, after {_cell(result.steps)} steps. "
        f"At threshold {result.threshold}: "
        f"precision {result.precision:.3f}, recall {result.recall:.3f}, F1 {result.f1:.3f}."
    )


def trained(result: Any) -> Parts:
    yield from accuracy(result)
    yield f"{result.checkpoint}: trained for {result.seconds:.0f} s on {result.hardware}."


def status(result: Any) -> Parts:
    counts = ", ".join(f"{count} {state}" for state, count in result.trials.to_json().items())
    yield f"Trials: {counts}." + (f" Wanted: {result.wanted}." if result.wanted else "")
    if result.trial_steps:
        yield f"A full trial is {result.trial_steps:,} steps."
    for worker in result.workers:
        yield f"Worker {worker.pid} on {worker.host}: {', '.join(worker.jobs)}"
    causes = defaultdict(list)
    for failure in result.failures:
        causes[failure.cause].append(str(failure.trial))
    for cause, trials in causes.items():
        yield f"Failed ({', '.join(trials)}): {cause}"


def submission(result: Any) -> Parts:
    if result.jobs:
        yield f"Submitted: {', '.join(result.jobs)}"
    else:
        yield result.script
    yield f"Each job runs: {result.command}"


def exports(results: dict[str, Any]) -> Parts:
    header = ["format", "file", "mAP50", "mAP50-95", "checkpoint's", "ms", "end to end", "KiB"]
    rows = [
        [
            name,
            e.path,
            e.map50,
            e.map,
            e.checkpoint_map,
            e.latency_ms,
            e.end_to_end_ms,
            e.bytes // 1024,
        ]
        for name, e in results.items()
    ]
    yield table(header, rows, text_columns=2)
    first = next(iter(results.values()))
    scored = (
        f"mAP on the {first.split} split, with weights of {first.steps} steps. "
        if first.split
        else ""
    )
    yield f"{scored}One thread of {first.device}."


def speed(result: Any) -> Parts:
    if isinstance(result, list):
        yield from front(result)
        return
    whole = f"; end to end {result.end_to_end_ms:.2f} ms" if result.end_to_end_ms else ""
    yield f"Network {result.latency_ms:.2f} ms ({result.fps:.0f} FPS){whole}."
    yield f"{result.target} on {result.device}: one thread, batch 1, input {result.size}."


def models(result: Any) -> Parts:
    header = [
        "model",
        "mAP50",
        "mAP50-95",
        "±",
        "P",
        "R",
        "F1",
        "params",
        "MMACs",
        "KiB",
        "ms",
        "end to end",
        "size",
    ]
    rows = [
        [m.name + "*" * m.still_improving, m.map50, m.map, m.map_spread, m.precision, m.recall,
         m.f1, m.params, round(m.macs / 1e6), m.bytes // 1024, m.latency_ms, m.end_to_end_ms,
         m.size]
        for m in result.models
    ]  # fmt: skip
    if result.changes:
        header[:1] = result.changes
        for row, m in zip(rows, result.models, strict=True):
            row[:1] = ["x" * (change in m.changes) for change in result.changes]
    yield table(header, rows, text_columns=max(1, len(result.changes)))
    classes = list(result.models[0].per_class)
    yield ""
    yield table(
        ["AP50", *classes],
        [
            [m.name + "*" * m.still_improving, *(m.per_class[c].map50 for c in classes)]
            for m in result.models
        ],
    )
    yield result.method
    if any(model.still_improving for model in result.models):
        yield "* was still improving; more --steps may change its result."
    if result.published:
        yield "\nAs published, on other data and hardware; not comparable with the above:"
        rows = [[p.name, p.dataset, p.hardware, p.map50, p.fps] for p in result.published]
        yield table(["model", "dataset", "hardware", "mAP50", "FPS"], rows, text_columns=3)


def comparison(result: Any) -> Parts:
    yield from models(result)
    yield ""
    for v in result.verdicts:
        yield (
            f"{v.winner} against {v.reference}: {v.verdict}. mAP50-95 {v.map_difference:+.3f} "
            f"({v.low:+.3f} to {v.high:+.3f}), {v.speedup:.1f}x the FPS, "
            f"{v.params_ratio:.2f}x the parameters."
        )
