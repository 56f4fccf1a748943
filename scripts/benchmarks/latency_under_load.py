"""Do 20 models within a 3x range of latency rank the same while every core trains?

Under load each is timed alone, as a trial times it; the quiet pass times all together.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import say, say_hardware

from nas_mask.analysis.reliability import agreement
from nas_mask.base.machine import usable_cores
from nas_mask.deploy.targets import time_networks
from nas_mask.models.network import Network
from nas_mask.search.space_files import load_space

COUNT, FASTEST_MS = 20, 1.2


say_hardware()
space, generator, networks = load_space("default"), random.Random(0), []
while len(networks) < COUNT:
    network = Network(space.design(space.draw(generator))[0], 3)
    if FASTEST_MS < time_networks("onnx-cpu", [network], 0.02)[0].latency_ms < 3 * FASTEST_MS:
        networks.append(network)
quiet = time_networks("onnx-cpu", networks, 0.3)
with tempfile.TemporaryDirectory() as folder:
    command = [
        sys.executable,
        "-m",
        "nas_mask",
        "train",
        "nano",
        "demo",
        "--steps",
        "1000000",
        "--device",
        "cpu",
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NAS_MASK_SAVE_SECONDS": "5"}
    load = [
        subprocess.Popen(
            [*command, "--out", f"{folder}/{core}"], env=environment, stderr=subprocess.DEVNULL
        )
        for core in range(usable_cores())
    ]
    try:
        while len(list(Path(folder).glob("*/state.ckpt"))) < len(load):
            assert all(training.poll() is None for training in load)
            time.sleep(0.5)
        busy = [time_networks("onnx-cpu", [network])[0] for network in networks]
    finally:
        for training in load:
            training.kill()
            training.wait()
calm = [timing.latency_ms for timing in quiet]
loaded = [timing.at_calibration(quiet[0].calibration_ms) for timing in busy]
errors = np.abs(np.divide(loaded, calm) - 1)
say(
    tau=2 * agreement(np.array(calm), np.array(loaded)) - 1,
    range=max(calm) / min(calm),
    median_error=float(np.median(errors)),
    worst_error=float(errors.max()),
)
