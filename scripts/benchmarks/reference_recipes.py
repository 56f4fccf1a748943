"""SMD-YOLO and DB-YOLO under our recipe and under their papers', for 5 minutes each at input 320."""

import tempfile

from common import DATA, ours, say, say_hardware

say_hardware()
for preset in ("smd-yolo", "db-yolo"):
    for recipe in ("default", "paper"):
        with tempfile.TemporaryDirectory() as out:
            options = ["--out", out, "--time", "5m", "--size", 320, "--recipe", recipe]
            result, wall = ours("train", preset, DATA / "masks-voc", *options)
        say(
            preset=preset,
            recipe=recipe,
            wall=wall,
            **{k: result[k] for k in ("map50", "map", "steps")},
        )
