"""Writes curves.jsonl: the learning curves of every model in an hour's `tpe` search.

Usage: record_curves.py RUN    The search is run first, unless that folder exists.
"""

import json
import sys
import time
from pathlib import Path

import torch
from common import CURVES, DATA, STRATEGIES_SPACE
from curves import describe, for_each_trial, open_run, score
from lightning.pytorch import Callback

from nas_mask import api
from nas_mask.models.checkpoint import Model
from nas_mask.training.callbacks.scoring import NEVER


class KeepSnapshots(Callback):
    """Keeps the state at the steps where a rung could end, and spares the trials any validation."""

    def on_train_batch_end(self, trainer, module, *_):
        trainer.val_check_batch = NEVER
        if trainer.global_step in (64, 128, 256, 512):
            module.on_save_checkpoint(state := {})
            torch.save(state, Path(trainer.default_root_dir, f"step-{trainer.global_step}.pt"))


def with_curve(folder, record):
    run, row, result = open_run(folder), describe(folder, record), record.result
    if result.accuracy:
        model, row["curve"] = Model.load(run.folder / record.checkpoint), {}
        for path in (run.folder / record.name).glob("step-*.pt"):
            state, began = torch.load(path), time.perf_counter()
            model.network.load_state_dict(state["learner"]["averaged"])
            accuracy = score(model, run.dataset, "selection")
            row["curve"][state["position"]["step"]] = {
                "map": accuracy.map,
                "training": state["position"]["seconds"],
                "scoring": time.perf_counter() - began,
            }
        row["curve"][result.steps] = {
            "map": result.accuracy.map,
            "training": result.seconds,
            "scoring": result.scoring_seconds,
        }
    return row


folder = Path(sys.argv[1])
if not folder.exists():
    terms = {"trial_steps": 1000, "objectives": "map,latency", "max_latency": 7, "device": "cpu"}
    terms |= {"space": STRATEGIES_SPACE, "strategy": "tpe", "callbacks": KeepSnapshots()}
    api.search(DATA / "masks-voc", folder, time="60m", **terms)
run = open_run(folder)
rows = json.loads(
    json.dumps(for_each_trial(with_curve, folder)), parse_float=lambda text: round(float(text), 4)
)
settings = run.experiment.model_dump(mode="json", exclude={"data", "strategy", "seed"})
head = {"settings": settings, "calibration_ms": run.timings("onnx-cpu").calibration_ms}
CURVES.write_text("".join(json.dumps(line) + "\n" for line in [head, *rows]))
