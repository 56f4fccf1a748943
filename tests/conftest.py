import gc
import logging
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from helpers import TINY_SPACE, put, write_yaml

from nas_mask import api
from nas_mask.base.machine import CACHE_VARIABLE
from nas_mask.data.demo import draw_dataset
from nas_mask.data.source import DataSource
from nas_mask.deploy import benchmark
from nas_mask.jobs import launcher

# Before the hub's client is imported. Tests see no weights but those that they bring.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(Path(__file__).with_name("no-weights")))
os.environ["OMP_NUM_THREADS"] = "1"  # xdist's workers inherit it before they load NumPy

SMALL = {"size": 128, "widths": [24, 32], "heads": 2, "neck_widths": 24}


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))
    os.environ["WANDB_MODE"] = "offline"
    gc.freeze()  # or each full collection walks all that the imports made
    torch.set_num_threads(1)
    launcher._WITHHELD += ("PYTEST_CURRENT_TEST",)  # or no two tests could share a fork server
    launcher._SPARE_SECONDS = 1200
    benchmark._SECONDS_EACH = 0.05  # no test rests on a precise time


@pytest.fixture(autouse=True)
def _cpu_unless_asked(request, monkeypatch):
    """Exact comparisons hold on the CPU alone, so only test_gpu.py sees a GPU."""
    if request.path.name != "test_gpu.py":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder that `make` has filled, in whichever of xdist's workers asked first."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def get(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return get


@pytest.fixture(scope="session")
def faces(made_once):
    counts = {"train": 48, "val": 21, "test": 12}
    return made_once("data", lambda folder: draw_dataset(folder / "faces", counts)) / "faces"


@pytest.fixture(scope="session")
def dataset(faces):
    return DataSource(path=str(faces)).prepare()


@pytest.fixture(scope="session")
def tiny_space(made_once):
    folder = made_once("tiny", lambda folder: write_yaml(folder / "tiny.yaml", TINY_SPACE))
    return folder / "tiny.yaml"


@pytest.fixture(scope="session")
def trained(faces, made_once):
    """A model that really detects."""

    def train(folder):
        architecture = write_yaml(folder / "small.yaml", SMALL)
        result = api.train(architecture, faces, folder / "out", steps=250, device="cpu")
        (folder / "result.pickle").write_bytes(pickle.dumps(result))

    return pickle.loads((made_once("trained", train) / "result.pickle").read_bytes())


@pytest.fixture(scope="session")
def finished_run(faces, tiny_space, made_once):
    def search(folder):
        options = {"trials": 6, "trial_steps": 60, "strategy": "tpe", "workers": 2}
        api.search(faces, folder / "run", space=tiny_space, device="cpu", **options)

    return made_once("finished", search) / "run"


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy to change."""
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("nas_mask"), "propagate", True)
    caplog.set_level(logging.INFO, "nas_mask")
    return caplog


@pytest.fixture
def vit(tmp_path, monkeypatch):
    """The name of a tiny transformer with random weights, in a hub cache that jobs see too."""
    import timm
    from huggingface_hub import constants
    from safetensors.torch import save

    torch.manual_seed(1)
    name = "test_vit3.r160_in1k"
    model, home = timm.create_model(name).eval(), tmp_path / f"hub/models--timm--{name}"
    put(home / "refs/main", "abc")
    put(home / "snapshots/abc/model.safetensors", save(model.state_dict()))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home.parent))
    monkeypatch.setenv("HF_HUB_CACHE", str(home.parent))
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr("nas_mask.training.teacher.DEFAULT_TEACHER", name)
    return name
