"""An image keeps the split that we gave it, and a stored run keeps all of its own."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import how_many, photo, put

from nas_mask import api
from nas_mask.data import splits
from nas_mask.data.dataset import Dataset
from nas_mask.data.source import DataSource

PHOTOS = 300
SEEDS = range(how_many(6, 200))


def add(root, name, image, label=0):
    put(root / name, image)
    put((root / name).with_suffix(".txt"), f"{label} .5 .5 .2 .2")


def frame(clip, number):
    return photo(5000 + clip, 128, 48)[:, number : number + 64]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Photos, three copies of each under unrelated names, Roboflow's twins, and clips."""
    root = tmp_path_factory.mktemp("pool")
    for number in range(PHOTOS):
        image = photo(number, 96, 64)
        add(root, f"photo/{number}.jpg", image, number % 3)
        add(root, f"copy/{number}a.png", image)
        add(root, f"copy/{number}b.jpg", image[:, ::-1])
        add(root, f"copy/{number}c.jpg", cv2.resize(image, (144, 96)))
        for twin in range(2):
            add(root, f"twin/t{number}_jpg.rf.{twin}.jpg", photo(1000 + 2 * number + twin, 32, 32))
    for clip in range(40):
        for number in range(6):
            add(root, f"clip/walk{clip}_frame_{number:04}.jpg", frame(clip, 8 * number))
            add(root, f"series/cam{clip}_{number:04}.jpg", frame(100 + clip, number))
    return DataSource(path=str(root)).read()


def of_kind(pool, *kinds):
    return np.flatnonzero([file.startswith(kinds) for file in pool.files])


def roles(dataset, seed=0, among=("train", "val", "test")):
    made = DataSource(path=".", split_seed=seed).prepare(dataset)
    return {made.files[image]: name for name in among for image in made.splits[name]}


def with_own_val(dataset):
    """The last image is the user's val, so that `selection` is cut from train."""
    images = np.arange(len(dataset.files))
    return replace(dataset, splits={"train": images[:-1], "val": images[-1:]})


@pytest.mark.quick
@pytest.mark.parametrize("seed", SEEDS)
def test_a_photo_keeps_its_split_whatever_its_neighbours_labels_and_name(pool, seed):
    random = np.random.default_rng(seed)
    photos = of_kind(pool, "photo")
    whole = roles(pool.subset(photos), seed)
    part = pool.subset(random.permutation(photos)[: random.integers(80, PHOTOS)])
    changed = replace(
        part, labels=random.permutation(part.labels) // 2, files=tuple(f + "x" for f in part.files)
    )
    assert {(f[:-1], role) for f, role in roles(changed, seed).items()} <= set(whole.items())
    assert whole != roles(pool.subset(photos), seed + 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_that_was_trained_on_is_scored_once_copies_and_frames_come(pool, seed):
    order = np.random.default_rng(seed).permutation(of_kind(pool, "photo", "copy", "twin", "clip"))
    trained, fitted = set(), set()
    for count in (20, 22, 40, 150, 600, len(order)):
        now = roles(pool.subset(order[:count]), seed)
        assert {now[file] for file in trained} <= {"train"}
        trained |= {file for file, role in now.items() if role == "train"}
        grown = with_own_val(pool.subset(np.append(order[:count], of_kind(pool, "series")[0])))
        now = roles(grown, seed, ("fit", "selection"))
        assert {now[file] for file in fitted} <= {"fit"}
        fitted |= {file for file, role in now.items() if role == "fit"}


@pytest.mark.parametrize(
    ("kinds", "group"),
    [
        (("photo", "copy"), lambda name: name.split(".")[0].rstrip("abc")),
        (("twin",), lambda name: name.split("_")[0]),
        (("clip",), lambda name: name.split("_")[0]),
        (("series",), lambda name: name.split("_")[0]),
    ],
    ids=["copies", "twins", "clips", "unnamed clips"],
)
def test_groups_stay_together_and_the_shares_hold(pool, kinds, group):
    made = []
    for seed in range(10):
        given = roles(pool.subset(of_kind(pool, *kinds)), seed)
        pairs = {(group(file.split("/")[1]), role) for file, role in given.items()}
        assert len(pairs) == len(dict(pairs))
        made += given.values()
    assert [made.count(n) / len(made) for n in ("val", "test")] == pytest.approx(
        [0.15] * 2, abs=0.05
    )


@pytest.mark.parametrize("count", [3, 4, 7])
def test_every_split_of_a_small_set_has_an_image(pool, count):
    for seed in range(20):
        given = roles(pool.subset(of_kind(pool, "photo")[seed : seed + count]), seed)
        assert set(given.values()) == {"train", "val", "test"} and len(given) == count


def test_the_cap_on_selection_moves_nothing_into_fit(pool, monkeypatch):
    dataset = with_own_val(pool.subset(of_kind(pool, "photo")))
    uncapped = roles(dataset, among=("fit", "selection"))
    monkeypatch.setattr(splits, "MAX_SELECTION_IMAGES", 10)
    capped = roles(dataset, among=("fit", "selection"))
    assert list(capped.values()).count("selection") == 10
    assert capped.items() <= uncapped.items()
    assert list(capped.values()).count("fit") == list(uncapped.values()).count("fit")


def test_a_still_scene_is_split_in_the_usual_shares(pool):
    random, scene = np.random.default_rng(0), pool.subset(of_kind(pool, "photo"))
    thumbnails = np.tile(np.linspace(0, 200, 256).astype(np.uint8), (PHOTOS, 1))
    thumbnails[np.arange(PHOTOS)[:, None], random.integers(256, size=(PHOTOS, 2))] += 30
    made = list(roles(replace(scene, thumbnails=thumbnails)).values())
    assert made.count("train") / PHOTOS == pytest.approx(0.7, abs=0.08)


def test_one_clip_is_cut_in_stretches_and_reported(tmp_path):
    for number in range(240):
        add(tmp_path, f"frame_{number:06}.jpg", photo(number, 32, 32))
    given = roles(DataSource(path=str(tmp_path)).read())
    assert len({(int(file[6:12]) // 30, role) for file, role in given.items()}) == 8
    assert "clip in several splits" in [problem.kind for problem in api.data(tmp_path).problems]


def test_a_class_that_training_never_sees_is_reported(tmp_path):
    for number in range(20):
        add(tmp_path, f"{number}.jpg", photo(number, 32, 32))
    given = roles(DataSource(path=str(tmp_path)).read())
    held = next(file for file, role in given.items() if role == "test")
    put((tmp_path / held).with_suffix(".txt"), "1 .5 .5 .2 .2")
    assert any("'1' has no box in the fit" in p.problem for p in api.data(tmp_path).problems)


def stored(dataset, path, old):
    """As a run stores it. Versions up to 0.3 had fewer columns."""
    dataset.save(path)
    if old:
        with np.load(path) as columns:
            newer = ("sources", "source_classes", "given_splits", "coco_ids")
            kept = {name: columns[name] for name in columns if name not in newer}
        np.savez(path, **kept)
    return Dataset.load(path)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("folders", [["all"], ["train"], ["train", "val", "test"]])
def test_a_stored_dataset_differs_only_by_what_the_user_changed(folders, old, tmp_path):
    root = tmp_path / "set"
    for number in range(24):
        add(root, f"{number}.jpg", photo(number, 32, 32))

    def write_lists(turn):
        for place, name in enumerate(folders if folders != ["all"] else []):
            numbers = [n for n in range(24) if (n + turn * (n == 0)) % len(folders) == place]
            put(root / f"{name}.txt", "\n".join(f"{n}.jpg" for n in numbers))

    def changes():
        return "".join(before.differences(DataSource(path=str(root)).prepare()))

    write_lists(0)
    before = stored(DataSource(path=str(root), split_seed=7).prepare(), tmp_path / "d.npz", old)
    root = shutil.move(root, tmp_path / "moved")
    assert not changes()
    assert before.moved_to(DataSource(path=str(root)).read()).path(0).exists()
    put(root / "5.txt", "0 .5 .5 .2 .2\n" * 2)
    assert not changes()
    if len(folders) > 1:
        write_lists(1)
        assert "splits are different, such as that of 0.jpg" in changes()
        write_lists(0)
    put(root / "5.txt", "0 .5 .5 .2 .3")
    assert "5.jpg or its labels were edited" in changes()
    add(root, "5.jpg", photo(99, 32, 32))
    assert "5.jpg or its labels were edited" in changes()
    (root / "5.jpg").unlink()
    assert "1 images came or went" in changes()
