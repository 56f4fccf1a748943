"""Hypervolume against time: the replayed strategies, and a live `halving` search against `tpe`.

The live `tpe` search is the one that curves.jsonl was recorded from.
Usage: race.py REPLAY.json RUN OUT.png    The 20-minute search is run first, unless RUN exists.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from common import CURVES, say, search_masks
from curves import describe, for_each_trial, hypervolume_at, worth_shipping
from matplotlib.figure import Figure

COLOURS = {"halving": "#0072b2", "tpe": "#d55e00", "random": "#777777"}

replays, folder = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
head, *tpe = map(json.loads, CURVES.read_text().splitlines())
slowest = head["settings"]["max_latency"] / head["calibration_ms"]
if not folder.exists():
    search_masks(folder, "halving", "20m")
live = {"halving": (for_each_trial(partial(describe, minutes=20), folder), 20), "tpe": (tpe, 60)}

figure = Figure(figsize=(9, 3.6), layout="constrained")
left, right = figure.subplots(1, 2, sharey=True)
for name, colour in COLOURS.items():
    histories = np.array(replays[name])
    means, errors = histories.mean(0), histories.std(0, ddof=1) / len(histories) ** 0.5
    left.plot(means, color=colour, label=name)
    left.fill_between(range(len(means)), means - errors, means + errors, color=colour, alpha=0.2)
    if name != "halving":
        ours = np.mean(replays["halving"], axis=0)
        needed = {
            f"its {minute} min": next((int(m) for m in np.flatnonzero(ours >= means[minute])), None)
            for minute in (15, 30, 45, 60)
        }
        say(replayed=name, minutes_that_halving_needs_for=needed)
for name, (rows, minutes) in live.items():
    times = np.arange(0, 60 * minutes + 1, 5)
    history = [hypervolume_at(rows, seconds, slowest, worth_shipping(tpe)) for seconds in times]
    right.step(times / 60, history, where="post", color=COLOURS[name])
    right.axhline(history[-1], color=COLOURS[name], linestyle=":", linewidth=1)
    say(
        live=name,
        trials=sum(row.get("finished", np.inf) <= 60 * minutes for row in rows),
        val={f"{m} min": round(history[12 * m], 4) for m in range(5, minutes + 1, 5)},
    )
left.set(title="Replayed: mean of 20 seeds", ylabel="hypervolume on val")
left.legend(frameon=False)
right.set(title="Live: one pair")
for axes in (left, right):
    axes.set(xlabel="minutes on 2 cores")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[3], dpi=130)
