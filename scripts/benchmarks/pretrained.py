"""What ImageNet weights add: one timm backbone with and without them, for the same steps.

Usage: pretrained.py [TIMM_MODEL] [STEPS]    It downloads the weights.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import DATA, ours, say, say_hardware

from nas_mask.search.space_files import load_space

NAME = sys.argv[1] if sys.argv[1:] else "mobilenetv4_conv_small.e2400_r224_in1k"
STEPS = sys.argv[2] if sys.argv[2:] else 1000


def measure(pretrained):
    fields = load_space("pretrained").example()[0].changes()
    with tempfile.TemporaryDirectory() as folder:
        design, out = Path(folder, "design.yaml"), Path(folder, "out")
        design.write_text(json.dumps(fields | {"timm": NAME, "pretrained": pretrained}))
        options, one_core = ["--out", out, "--steps", STEPS], {"OMP_NUM_THREADS": "1"}
        trained, _ = ours("train", design, DATA / "masks-voc", *options, environment=one_core)
        shipped, _ = ours("export", out, "--out", out / "shipped", environment=one_core)
    figures = {key: trained[key] for key in ("map50", "map", "params", "steps", "seconds")}
    say(backbone=NAME, pretrained=pretrained, **figures, ms=shipped["onnx"]["end_to_end_ms"])


say_hardware()
with ThreadPoolExecutor(2) as pool:
    list(pool.map(measure, (True, False)))
