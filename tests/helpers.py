"""Small pieces that many tests use."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import psutil
import pytest
import torch

from nas_mask.base.progress import log
from nas_mask.cli.main import app
from nas_mask.data.shape import InputShape

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("NAS_MASK_DATASETS", ROOT.parent / "shared" / "data"))
COMMAND = [sys.executable, "-m", "nas_mask"]
TINY = {
    "size": 64,
    "stem": ["k3/2 8"],
    "widths": [16, 16],
    "block": "residual_light",
    "heads": 2,
    "neck_widths": 16,
}
TINY_SPACE = {
    "base": TINY | {"batch": 4},
    "axes": {
        "neck_widths": [8, 16, 24, 32],
        "depths": [0, 1, 2],
        "activation": ["relu", "silu", "leaky_relu"],
        "head_conv": ["none", "standard"],
    },
}

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"no datasets in {SHARED}")
needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="no GPU")


def write_yaml(path, value):
    path.write_text(json.dumps(value))
    return path


def start(*arguments, **environment):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {name: str(value) for name, value in environment.items()},
    )


def finish(process, status=0, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def cli(*arguments, status=0, **environment):
    return finish(start(*arguments, **environment), status)


def cli_json(*arguments, **environment):
    return json.loads(cli(*arguments, "--json", **environment)[0])


def cli_here(*arguments, status=0):
    """`cli` in this process, which spares the imports and reuses the fork server.

    Not for what depends on the process: signals, the environment, plugins or error messages.
    """
    out, err, kept = io.StringIO(), io.StringIO(), (log.handlers, log.propagate, log.level)
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("nas_mask.cli.") and hasattr(module, "STARTED"):
                stack.enter_context(mock.patch.object(module, "STARTED", time.time()))
        try:
            with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ending:
                app(list(map(str, arguments)), prog_name="nas-mask")
        finally:
            log.handlers, log.propagate = kept[:2]
            log.setLevel(kept[2])
    assert ending.value.code == status, err.getvalue()
    return out.getvalue(), err.getvalue()


def json_here(*arguments):
    return json.loads(cli_here(*arguments, "--json")[0])


def wait_for(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.03)
    return result


def trial_processes(pid):
    """The children of a command's fork server."""
    try:
        return [rank for server in psutil.Process(pid).children() for rank in server.children()]
    except psutil.NoSuchProcess:
        return []


def all_gone(processes):
    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(lives, processes))


def shape(size):
    return InputShape.parse(size)


def photo(seed, width=200, height=160):
    """An RGB image unlike that of any other seed."""
    patches = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC)


def names(dataset, split):
    return {dataset.files[image] for image in dataset.splits[split]}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        kind = ".png" if path.suffix == ".png" else ".jpg"
        content = cv2.imencode(kind, content[..., ::-1])[1].tobytes()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def enliven(network, size):
    """Gives an untrained network weights and statistics under which every layer matters."""
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if parameter.ndim == 1:
                parameter.add_(0.2 * torch.randn_like(parameter))
            elif ".prediction." in name:
                parameter.normal_(std=parameter.shape[1] ** -0.5)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum, module.eps = 1.0, 0.05
        network.train()(torch.randn(8, *shape(size).chw))
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.running_var += module.eps
                module.eps = 1e-5
    return network.eval()


def random_designs(space_name, count, seed):
    import random

    from nas_mask.base.errors import UserError
    from nas_mask.search.space_files import load_space

    space, generator, designs = load_space(space_name), random.Random(seed), []
    while len(designs) < count:
        try:
            designs.append(space.design(space.draw(generator)))
        except UserError:
            continue
    return designs


def stored_study(run):
    import optuna
    from optuna.storages.journal import JournalFileBackend

    storage = optuna.storages.JournalStorage(
        JournalFileBackend(str(run.absolute() / "journal.log"))
    )
    return optuna.load_study(
        study_name=json.loads((run / "run.json").read_text())["study"], storage=storage
    )


def how_many(quick, full):
    """scripts/soak sets NAS_MASK_SOAK, for the full counts."""
    return full if os.environ.get("NAS_MASK_SOAK") else quick
