import os
import shutil

import pytest
import torch
from helpers import TINY_SPACE, write_yaml

from nas_mask import api
from nas_mask.base.machine import CACHE_VARIABLE
from nas_mask.data.demo import draw_dataset
from nas_mask.data.source import DataSource
from nas_mask.jobs import launcher

SMALL = {"size": 128, "widths": [24, 32], "heads": 2, "neck_widths": 24}


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", WANDB_MODE="offline")
    torch.set_num_threads(1)
    launcher._WITHHELD += ("PYTEST_CURRENT_TEST",)  # or no two tests could share a fork server


@pytest.fixture(autouse=True)
def _cpu_unless_asked(request, monkeypatch):
    """Exact comparisons hold on the CPU alone, so only test_gpu.py sees a GPU."""
    if request.path.name != "test_gpu.py":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def faces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "faces"
    draw_dataset(folder, {"train": 48, "val": 21, "test": 12})
    return folder


@pytest.fixture(scope="session")
def dataset(faces):
    return DataSource(path=str(faces)).prepare()


@pytest.fixture(scope="session")
def tiny_space(tmp_path_factory):
    return write_yaml(tmp_path_factory.mktemp("space") / "tiny.yaml", TINY_SPACE)


@pytest.fixture(scope="session")
def trained(faces, tmp_path_factory):
    """A model that really detects."""
    folder = tmp_path_factory.mktemp("trained")
    architecture = write_yaml(folder / "small.yaml", SMALL)
    return api.train(architecture, faces, folder / "out", steps=250, device="cpu")


@pytest.fixture(scope="session")
def finished_run(faces, tiny_space, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    options = {"trials": 6, "trial_steps": 60, "strategy": "tpe", "workers": 2, "device": "cpu"}
    api.search(faces, out, space=tiny_space, **options)
    return out


@pytest.fixture
def run(finished_run, tmp_path):
    """A copy to change."""
    return shutil.copytree(finished_run, tmp_path / "run")
