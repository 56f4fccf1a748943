"""What the commands of deploy_commands.py print."""

from typing import Any

from nas_mask.cli.tables.common import Parts, cell, fps_text, table
from nas_mask.cli.tables.search import front


def accuracy(result: Any) -> Parts:
    rows = [[name, own.map50, own.map] for name, own in result.per_class.items()]
    yield table(["class", "AP50", "AP50-95"], [*rows, ["mean", result.map50, result.map]])
    trained = f", after {cell(result.steps)} steps" if result.steps else ""
    yield (
        f"On {result.images} {result.split} images{trained}. "
        f"At threshold {result.threshold}: "
        f"precision {result.precision:.3f}, recall {result.recall:.3f}, F1 {result.f1:.3f}."
    )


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
    devices = " or ".join(dict.fromkeys(own.device for own in results.values()))
    yield f"{scored}One thread of {devices}."


def speed(result: Any) -> Parts:
    if isinstance(result, list):
        yield from front(result)
        return
    whole = f"; end to end {result.end_to_end_ms:.2f} ms" if result.end_to_end_ms else ""
    yield f"Network {result.latency_ms:.2f} ms ({fps_text(result.fps)} FPS){whole}."
    threads = "one thread" if result.threads == 1 else f"{result.threads} threads"
    yield f"{result.target} on {result.device}: {threads}, batch 1, input {result.size}."
