"""The report's size and speed in Chromium, with made-up trials added to a copy of a real run.

Usage: report_page.py RUN [TRIALS]. The run's space needs the axes neck_widths and activation.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, say

from nas_mask import api

sys.path.append(str(ROOT / "tests"))
from browser import LAPTOP, PHONE, opened
from synthetic import fill_run

# Milliseconds from the start of loading, or from an action, until the next frame is painted.
PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
LOADED = f"async () => {{ {PAINTED}; return performance.now() }}"
ACTIONS = {
    "choose_ms": "choose({trial: data.picked})",
    "sort_ms": "byId('show-all').checked = true; document.querySelector('#models button').click()",
    "filter_ms": "byId('filters').elements.map.value = 0; applyFilters(); drawFronts()",
}


def timed(path, device):
    with opened(path, device) as page:
        times = {"usable_ms": page.evaluate(LOADED)}
        for name, action in ACTIONS.items():
            began = "const began = performance.now()"
            times[name] = page.evaluate(
                f"async () => {{ {began}; {action}; {PAINTED}; return performance.now() - began }}"
            )
    return times


def measure(path):
    for name, device in {"laptop": LAPTOP, "phone": PHONE}.items():
        runs = [timed(path, device) for _ in range(3)]
        say(
            screen=name,
            **{key: round(statistics.median(own[key] for own in runs)) for key in runs[0]},
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run = shutil.copytree(sys.argv[1], Path(scratch) / "run")
        fill_run(run, trials := int(sys.argv[2]) if sys.argv[2:] else 5000)
        began = time.perf_counter()
        page = api.report(run)
        say(trials=trials, writing_s=time.perf_counter() - began, mb=page.stat().st_size / 1e6)
        measure(page)
