"""What the commands of compare_commands.py print."""

from typing import Any

from nas_mask.cli.tables.common import Parts, table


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
         m.f1, m.params, m.macs and round(m.macs / 1e6), m.bytes and m.bytes // 1024, m.latency_ms,
         m.end_to_end_ms, m.size]
        for m in result.models
    ]  # fmt: skip
    if result.changes:
        header[:1] = result.changes
        for row, m in zip(rows, result.models, strict=True):
            row[:1] = ["x" * (change in m.changes) for change in result.changes]
    yield table(header, rows, text_columns=max(1, len(result.changes)))
    classes = list(result.models[0].per_class)
    yield ""
    by_model = [[m.name, *(m.per_class[c].map50 for c in classes)] for m in result.models]
    lines = [["AP50", *classes], *by_model]
    if len(classes) > max(len(by_model), 6):  # too many for columns
        lines = list(map(list, zip(*lines, strict=True)))
    yield table(lines[0], lines[1:])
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
        size = f", {v.params_ratio:.2f}x the parameters" if v.params_ratio else ""
        yield (
            f"{v.winner} against {v.reference}: {v.verdict}. mAP50-95 {v.map_difference:+.3f} "
            f"({v.low:+.3f} to {v.high:+.3f}), {v.speedup:.1f}x the FPS{size}."
        )
    yield result.verdicts_table().caption
