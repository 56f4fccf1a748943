"""Trains variants of the default space's `medium` on `fit`, and scores them on `selection`.

Usage: levers.py DATASET STEPS FIELDS...    Each FIELDS is JSON: architecture and recipe fields.
It runs on one thread.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from common import DATA, say

from nas_mask.data.source import DataSource
from nas_mask.deploy.targets import time_networks
from nas_mask.metrics.cost import count_macs, count_params
from nas_mask.search.space import make_design
from nas_mask.search.space_files import load_space
from nas_mask.training.fitting import fit
from nas_mask.training.module import DetectorModule
from nas_mask.training.placement import Placement
from nas_mask.training.spec import TrainSpec


def train(data, fields, steps):
    """Its seconds are the processor's, so other work on the machine changes them little."""
    seed = fields.pop("seed", 0)
    spec = TrainSpec.of(*make_design(fields), seed=seed, steps=steps, train_on="fit")
    module = DetectorModule(spec, DataSource(path=str(data)).prepare(), "selection", "selection")
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        accuracy = fit(module, Placement(), Path(folder)).accuracy
    seconds, network = time.process_time() - began, module.learner.averaged
    return {
        "map": accuracy.map,
        "map50": accuracy.map50,
        "cpu_seconds": round(seconds),
        "ms": time_networks("onnx-cpu", [network])[0].latency_ms,
        "params": count_params(network),
        "mmacs": count_macs(network) // 10**6,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    name, steps, *variants = sys.argv[1:]
    architecture, recipe = load_space("default").example()
    medium = architecture.changes() | recipe.to_json()
    del medium["head_widths"]  # so that they follow the neck's
    for text in variants:
        say(
            data=name,
            steps=int(steps),
            fields=text,
            **train(DATA / name, medium | json.loads(text), int(steps)),
        )
