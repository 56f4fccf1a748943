import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import put, shape

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.machine import CACHE_VARIABLE
from nas_mask.data import cache as cache_module
from nas_mask.data.augmentation import Augmentation
from nas_mask.data.cache import ImageCache, prepare_cache
from nas_mask.data.demo import draw_dataset
from nas_mask.data.images import load_image
from nas_mask.data.index import read_dataset
from nas_mask.data.letterbox import fit
from nas_mask.data.sampling import Sampler
from nas_mask.training.batches import Batches

COUNT = 12
EVERY = np.arange(COUNT)


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    draw_dataset(tmp_path / "data", {"train": COUNT}, seed=11)
    return read_dataset(tmp_path / "data")


@pytest.fixture
def decoded(monkeypatch):
    paths = []
    monkeypatch.setattr(
        cache_module, "load_image", lambda *given: paths.append(given[0]) or load_image(*given)
    )
    return paths


def assert_true_to_the_files(cache, dataset):
    for image in EVERY:
        expected = fit(load_image(dataset.path(image)), cache.shape)
        np.testing.assert_array_equal(cache.image(image)[..., :3], expected)


def test_a_step_decodes_only_what_it_shows(scenes, decoded):
    settings = Augmentation(batch=1)

    def first_batch():
        cache = ImageCache(scenes, shape(128))
        sampler = Sampler(scenes, EVERY, cache, settings, 0)
        return Batches(sampler, cache, torch.device("cpu")).at(0, 0).images(settings)

    prepare_cache(scenes, [shape(128)])
    early = first_batch()
    assert 1 <= len(decoded) <= 4
    prepare_cache(scenes, [shape(128)], whole=True)
    assert len(decoded) == COUNT
    assert torch.equal(first_batch(), early)


def test_large_images_are_decoded_once_for_all_sizes(scenes, decoded):
    prepare_cache(scenes, [shape(512), shape(640)])
    assert not decoded
    prepare_cache(scenes, [shape(64), shape(96)])
    for side in (64, 96):
        assert_true_to_the_files(ImageCache(scenes, shape(side)), scenes)
    assert len(decoded) == COUNT


def test_pages_lost_in_a_crash_are_written_again(scenes, tmp_path):
    prepare_cache(scenes, [shape(96)], whole=True)
    (path,) = (tmp_path / "cache").glob("images-*")
    random = np.random.default_rng(0)
    with open(path, "r+b") as file:
        for page in random.integers(path.stat().st_size // 4096, size=20):
            file.seek(4096 * page)
            file.write(bytes(4096))
    assert_true_to_the_files(ImageCache(scenes, shape(96)), scenes)


def test_readers_may_fill_one_cache_at_once(scenes):
    def read(_):
        assert_true_to_the_files(ImageCache(scenes, shape(256)), scenes)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, range(4)))


def test_a_changed_image_is_refused(scenes):
    put(scenes.path(0), scenes.path(1).read_bytes())
    with pytest.raises(UserError, match="the data changed"):
        ImageCache(scenes, shape(128)).image(0)


def test_room_is_made_from_other_sizes_but_not_from_the_wanted(scenes, tmp_path, monkeypatch):
    prepare_cache(scenes, [shape(64), shape(96)])
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(DiskError, match="--cache-dir"):
        prepare_cache(scenes, [shape(64), shape(128)])
    assert [path.stem[-3:] for path in (tmp_path / "cache").glob("images-*")] == ["-64"]


def test_old_files_of_the_user_stay_in_a_cache_folder_of_theirs(scenes, tmp_path):
    folder, month_ago = tmp_path / "cache", time.time() - 30 * 86400
    theirs = ["images-2024.tar", ".old.images-2024", "unzipped-photos/a.jpg"]
    for name in [*theirs, f"images-{'0' * 16}-64.pixels", f"unzipped-{'0' * 16}/a.jpg"]:
        put(folder / name, "kept")
    before = set(folder.glob("*images-*")) | set(folder.glob("unzipped-*"))
    for path in before:
        os.utime(path, (month_ago, month_ago))
    zipped = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "data")
    prepare_cache(read_dataset(Path(zipped)), [shape(64)])
    assert {path.name for path in before if path.exists()} == {n.split("/")[0] for n in theirs}
