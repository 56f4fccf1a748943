"""Draws what yardsticks.py found, one panel for each dataset, on val.

Usage: yardsticks_plot.py OUT PLOT.png    The README's is of yardsticks/, beside this file.
"""

import json
import sys
from pathlib import Path

from common import YARDSTICKS
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

paths = {name: Path(sys.argv[1], f"{name}.json") for name in YARDSTICKS}
found = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
figure = Figure(figsize=(8.5, 0.3 + 2.9 * (lines := (len(found) + 1) // 2)), layout="constrained")
for place, (name, own) in enumerate(found.items(), 1):
    axes = figure.add_subplot(lines, 2, place)
    peer = [own["peer"] | {"speedup": 1}] if "peer" in own else []
    for rows, label, style in [
        (own["front"], "the search's front, briefly trained", {"color": "#a9b0b8", "s": 16}),
        (own["finalists"], "our finalists", {"color": "#0072b2", "s": 45}),
        (peer, "YOLOv5n from COCO weights", {"color": "#d55e00", "s": 45, "marker": "D"}),
    ]:
        axes.scatter([r["speedup"] for r in rows], [r["map"] for r in rows], label=label, **style)
    for row in peer:
        axes.axhline(row["map"], color="#d55e00", linewidth=0.6, linestyle=":")
    axes.set(title=name, xscale="log", xlabel="times YOLOv5n's FPS", ylabel="mAP50-95 on val")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5)), minor_formatter=NullFormatter())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
marks = figure.axes[0].get_legend_handles_labels()
figure.legend(*marks, frameon=False, fontsize=8, loc="outside lower center", ncols=3)
figure.savefig(sys.argv[2], dpi=130)
