"""What a job may use: cgroups, Slurm's allocation, GPUs, and a cache that users share."""

import fcntl
import os
import stat
from types import SimpleNamespace

import psutil
import pynvml
import pytest
import torch
from helpers import put

from nas_mask import api
from nas_mask.base import machine
from nas_mask.base.errors import UserError
from nas_mask.data import demo
from nas_mask.jobs.memory import training_bytes
from nas_mask.jobs.resources import plan_slots, visible_gpus
from nas_mask.models.presets import load_architecture
from nas_mask.training import gpus as gpus_module
from nas_mask.training.gpus import Gpu, find_gpus
from nas_mask.training.hardware import resolve_device
from nas_mask.training.quiet import QuietSlot

GIB = 2**30
V1 = "30 1 0:1 {root} {top}/{0} rw - cgroup cgroup rw,{0}\n"
V2 = "30 1 0:1 {root} {top} rw shared:4 - cgroup2 cgroup2 rw\n"


@pytest.fixture
def big_node(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "PROC", tmp_path / "proc")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    memory = SimpleNamespace(total=512 * GIB, available=500 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)


@pytest.mark.quick
@pytest.mark.usefixtures("big_node")
@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "expected"),
    [
        (V2, "/", "0::/", {"memory.max": 4 * GIB, "cpu.max": "150000 100000"}, (2, 4)),
        (V2, "/", "0::/a", {"a/memory.max": "max", "a/cpu.max": "max 100000"}, (64, 512)),
        (
            V2, "/", "0::/job/step/task",
            {"job/memory.max": 8 * GIB, "job/step/memory.max": "max", "other/memory.max": GIB},
            (64, 8),
        ),
        (
            V1.replace("{0}", "memory") + V1.replace("{0}", "cpu,cpuacct"),
            "/docker/1", "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n0::/",
            {
                "memory/memory.limit_in_bytes": 6 * GIB,
                "cpu,cpuacct/cpu.cfs_quota_us": 300000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
            (3, 6),
        ),
        (
            V1.replace("{0}", "memory") + V1.replace("{0}", "cpu"), "/", "4:memory:/\n2:cpu:/",
            {
                "memory/memory.limit_in_bytes": 9223372036854771712,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
            },
            (64, 512),
        ),
    ],
    ids=["docker v2", "no limit v2", "slurm v2", "docker v1", "no limit v1"],
)  # fmt: skip
def test_cgroups_bound_cores_memory_and_trials(mounts, root, groups, files, expected, tmp_path):
    put(tmp_path / "proc/cgroup", groups + "\n")
    put(tmp_path / "proc/mountinfo", mounts.format(root=root, top=f"{tmp_path}/c\\040g"))
    for name, content in files.items():
        put(tmp_path / "c g" / name, f"{content}\n")
    cores, gib = expected
    assert (machine.usable_cores(), machine.total_memory()) == (cores, gib * GIB)
    slots = plan_slots([], None, 1)
    assert len(slots) == min(16, cores, gib - 1) and slots[0].room < gib * GIB


@pytest.mark.usefixtures("big_node")
def test_an_allocation_counts_without_cgroups(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "2048")
    assert (machine.usable_cores(), machine.total_memory()) == (4, 8 * GIB)
    assert len(plan_slots([Gpu("0")], None, 1)) == 2


@pytest.mark.usefixtures("big_node")
def test_slots_cover_every_gpu_within_its_mode():
    gpus = [Gpu(name, memory=int(name) * GIB) for name in "3567"]
    slots = plan_slots(gpus, None, ranks=1)
    assert {(s.gpus, s.room, s.neighbours) for s in slots} == {((g.id,), g.memory, 6) for g in gpus}
    assert [slot.gpus for slot in plan_slots(gpus, None, ranks=2)] == [("3", "5"), ("6", "7")]
    assert [slot.neighbours for slot in plan_slots(gpus[:1], 3, ranks=1)] == [3] * 3
    mixed = [gpus[0]._replace(exclusive=True), gpus[1]]
    assert [slot.gpus[0] for slot in plan_slots(mixed, 4, ranks=1)] == list("3555")
    assert len(plan_slots(mixed[:1], 4, ranks=1)) == len(plan_slots(mixed[:1], None, ranks=1)) == 1
    with pytest.raises(UserError, match="MIG slices"):
        plan_slots([Gpu("MIG-a"), Gpu("MIG-b")], None, ranks=2)


def card(uuid, name="A100", capability=(8, 0), mode=0, slices=None, gib=40):
    return SimpleNamespace(**locals())


@pytest.fixture
def driver(monkeypatch):
    """Stands in for NVML, beside a torch for CUDA 13."""

    def unsupported():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def install(cards, visible=None, version=13000):
        answers = {
            "Init": lambda: None,
            "Shutdown": lambda: None,
            "SystemGetCudaDriverVersion_v2": lambda: version,
            "DeviceGetCount": lambda: len(cards),
            "DeviceGetHandleByIndex": cards.__getitem__,
            "DeviceGetUUID": lambda own: own.uuid,
            "DeviceGetName": lambda own: own.name,
            "DeviceGetMemoryInfo": lambda own: SimpleNamespace(free=own.gib * GIB),
            "DeviceGetComputeMode": lambda own: own.mode,
            "DeviceGetCudaComputeCapability": lambda own: own.capability,
            "DeviceGetMigMode": lambda own: unsupported() if own.slices is None else [1, 1],
            "DeviceGetMaxMigDeviceCount": lambda own: 7,
            "DeviceGetMigDeviceHandleByIndex": lambda own, at: (
                own.slices[at] if at < len(own.slices) else unsupported()
            ),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(gpus_module.nvml, f"nvml{name}", answer)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        flags = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
        monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: flags, raising=False)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return install


@pytest.mark.quick
@pytest.mark.parametrize(
    ("gpu", "version", "words"),
    [
        (card("GPU-a", "V100", (7, 0)), 13000, "no kernels for compute capability 7.0"),
        (card("GPU-a"), 12040, "the driver runs CUDA 12, and this torch needs 13.0"),
        (card("GPU-a", mode=pynvml.NVML_COMPUTEMODE_PROHIBITED), 13000, "admits no process"),
        (card("GPU-a", slices=[]), 13000, "has no slice"),
    ],
)
def test_a_gpu_that_cannot_run_torch_is_not_used(gpu, version, words, driver):
    driver([gpu], version=version)
    assert resolve_device("auto") == "cpu" and visible_gpus("auto") == []
    with pytest.raises(UserError, match=words):
        visible_gpus("cuda")
    found = api.doctor()
    assert not found.sound and any(words in check.detail for check in found.checks)
    assert api.doctor(device="cpu").sound


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, ["GPU-aa", "MIG-x", "MIG-y", "GPU-cc"]),
        ("2, 0", ["2", "0"]),
        ("1", ["MIG-x", "MIG-y"]),
        ("MIG-y,MIG-x", ["MIG-y", "MIG-x"]),
        ("GPU-c", ["GPU-c"]),
        ("0,-1,2", ["0"]),
        ("NoDevFiles", []),
    ],
)
def test_visible_gpus_and_slices_are_found(visible, expected, driver):
    sliced = card("GPU-bb", slices=[card("MIG-x", gib=5), card("MIG-y", gib=10)])
    driver([card("GPU-aa", "L4", (8, 9)), sliced, card("GPU-cc", "new", (13, 0), mode=3)], visible)
    found = find_gpus()
    assert [gpu.id for gpu in found] == expected and not any(gpu.fault for gpu in found)
    for gpu in found:
        assert gpu.memory == {"MIG-x": 5, "MIG-y": 10}.get(gpu.id, 40) * GIB
        assert gpu.exclusive == (gpu.name == "new")


def test_the_estimate_of_memory_covers_what_a_real_step_keeps(dataset):
    architecture, kept = load_architecture("nano", 160), {}
    network = api.Network(architecture, 3)

    def keep(tensor):
        kept[tensor.data_ptr()] = tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(torch.zeros(16, 3, 160, 160))
    whole = training_bytes(architecture, api.Recipe(batch=16, crops=False), dataset)
    assert 1.3 < whole / sum(kept.values()) < 3
    cropped = training_bytes(architecture, api.Recipe(batch=16, crop_size=64), dataset)
    assert cropped < whole / 3


def test_a_named_cache_and_the_demo_follow_the_umask_and_lost_files_return(tmp_path, monkeypatch):
    monkeypatch.setenv(machine.CACHE_VARIABLE, str(tmp_path / "shared"))
    monkeypatch.setattr(demo, "_COUNTS", {"train": 3, "val": 1})
    before = os.umask(0o002)
    try:
        folder = demo.demo_folder()
    finally:
        os.umask(before)
    everything = [folder.parent, *folder.parent.rglob("*")]
    assert all(path.stat().st_mode & stat.S_IWGRP for path in everything)
    drawn = {path: path.read_bytes() for path in everything if path.is_file()}
    (folder / "labels/train/train_001.txt").unlink()
    assert demo.demo_folder() == folder and all(p.read_bytes() == drawn[p] for p in drawn)


def test_the_quiet_slots_file_takes_the_locks_that_nfs_makes_of_flock(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    slot = QuietSlot(torch.device("cpu"))
    slot.give_way()
    assert slot._file.readable()
