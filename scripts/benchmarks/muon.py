"""Our Muon against timm's, under the default recipe on one thread, scored on selection splits.

Usage: muon.py [speed] [accuracy]
"""

import sys
import time
from unittest import mock

import torch
from common import say, say_hardware
from many import Training, train_here
from timm.optim import Muon as TimmMuon

from nas_mask import api
from nas_mask.models.presets import load_architecture
from nas_mask.training import optimizers
from nas_mask.training.spec import TrainSpec


def timms(groups, momentum, precision):
    """With the same Nesterov momentum, iterations and scale of the update."""
    return TimmMuon(groups, momentum=momentum, nesterov=True, ns_steps=3)


def using(kind):
    return mock.patch.object(optimizers, "Muon", kind)


def step_ms(kind, preset):
    network = api.build_network(preset).to(memory_format=torch.channels_last)
    with using(kind):
        both = optimizers.Optimizers(network, api.Recipe(), may_freeze=False)
    both.set_progress(0.1)
    times = []
    for _ in range(12):
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        began = time.perf_counter()
        both.optimizers[1].step()
        times.append(1000 * (time.perf_counter() - began))
    return min(times)


torch.set_num_threads(1)
say_hardware()
KINDS = {"ours": optimizers.Muon, "timm": timms}
SPEC = TrainSpec.of(load_architecture("nano", 256), api.Recipe(), steps=300, train_on="fit")
parts = sys.argv[1:] or ["speed", "accuracy"]
for preset in ("nano", "db-yolo") if "speed" in parts else ():
    say(preset=preset, **{f"{name}_ms": step_ms(kind, preset) for name, kind in KINDS.items()})
for data in ("masks-voc", "bccd") if "accuracy" in parts else ():
    for name, kind in KINDS.items():
        with using(kind):
            say(**train_here(Training(data, SPEC, "selection", {"muon": name})))
