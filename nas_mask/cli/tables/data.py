"""What the commands of data_commands.py print."""

from collections import defaultdict
from typing import Any

from nas_mask.cli.tables.common import Parts, table

_EXAMPLES = 3


def data(summary: Any) -> Parts:
    yield f"{summary.root}: {summary.format}, {len(summary.classes)} classes"
    for source in summary.sources:
        lacking = ", ".join(name for name in summary.classes if name not in source.classes)
        note = f"; does not label {lacking}" if lacking else ""
        yield f"  {source.name}: {source.images:,} images in {source.root}{note}"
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
