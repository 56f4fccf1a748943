"""A live pair: the default 30-minute search against an hour of `tpe` with trials as long.

Usage: race.py OUT DATASET    Searches already in OUT/DATASET, as yardsticks.py's, are kept.
"""

import sys
from pathlib import Path

from common import DATA, say, say_hardware, searched
from curves import describe, for_each_trial, hypervolume_at, slowest_start, worth_shipping

from nas_mask.search.run import Run

say_hardware()
folder, data = Path(sys.argv[1]) / sys.argv[2], DATA / sys.argv[2]
default = searched(data, folder / "run", "30m")
steps = Run(default).experiment.trial_steps
rival = searched(data, folder / "tpe", "60m", "--strategy", "tpe", "--trial-steps", steps)
rows = {"halving": for_each_trial(describe, default), "tpe": for_each_trial(describe, rival)}
terms = slowest_start(default), worth_shipping([*rows["halving"], *rows["tpe"]])
volumes = {
    name: [hypervolume_at(rows[name], 60 * minute, *terms) for minute in range(minutes + 1)]
    for name, minutes in (("halving", 30), ("tpe", 60))
}
for name, own in volumes.items():
    shown = {f"{m} min": own[m] for m in (5, 12, 20, 30, 45, 60) if m < len(own)}
    say(strategy=name, scored=sum("val" in row for row in rows[name]), **shown)
ahead = [minute for minute, own in enumerate(volumes["halving"]) if own >= volumes["tpe"][-1]]
say(steps=steps, minutes_at_or_above_the_hour_of_tpe=ahead)
