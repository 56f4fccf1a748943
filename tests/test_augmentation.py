import cv2
import numpy as np
import pytest
import torch
from helpers import put, shape

from nas_mask.data import cache as cache_module
from nas_mask.data.augmentation import Augmentation
from nas_mask.data.cache import ImageCache
from nas_mask.data.index import read_dataset
from nas_mask.data.letterbox import GREY, PIXEL_SCALE
from nas_mask.data.render import gather_views, warp_views
from nas_mask.data.sampling import PLAN_STEPS, Sampler, crop_side
from nas_mask.training.batches import Batches

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    """Black images with one disc each: red for class 0, and green for the rare class 1."""
    folder, random = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    for number in range(40):
        image, label = np.zeros((150, 200, 3), np.uint8), int(number < 4)
        x, y = random.integers(20, 130, 2).tolist()
        cv2.circle(image, (x, y), 12, (255 - 255 * label, 255 * label, 0), -1)
        put(folder / f"{number}.png", image)
        put(
            folder / f"{number}.txt",
            f"{label} {(x + 0.5) / 200} {(y + 0.5) / 150} {25 / 200} {25 / 150}",
        )
    return read_dataset(folder)


def sampler(dataset, seed=0, rank=0, ranks=1, size=192, **settings):
    cache = ImageCache(dataset, shape(size))
    return Sampler(
        dataset, dataset.splits["all"], cache, Augmentation(**settings), seed, rank, ranks
    ), cache


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"mosaic_tiles": 6, "rotate": 45, "blur": 1},
        {"crops": False, "mosaic": 0.5},
        {"mosaic": 0, "cutmix": 1},
        {"mixup": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("size", [192, "224x128"])
def test_boxes_follow_their_objects(size, settings, discs):
    settings = {"colour": 0, **settings}
    batches, errors = Batches(*sampler(discs, size=size, **settings), CPU), []
    for step in range(6):
        batch = batches.at(step, 0)
        images = (batch.images(Augmentation(**settings)) / PIXEL_SCALE + GREY).numpy()
        for canvas, label, *corners in batch.targets.tolist():
            colour = images[int(canvas), int(label)] - images[int(canvas), 2]
            left, top, right, bottom = np.rint(corners).astype(int)
            assert (colour[top:bottom, left:right] > 60).mean() > 0.3
            around = np.pad(colour > colour[top:bottom, left:right].max() / 2, 2)
            x, y, width, height = cv2.boundingRect(
                np.uint8(around[top : bottom + 4, left : right + 4])
            )
            errors.append(np.array([x, y, x + width, y + height]) - 2 + [left, top] * 2 - corners)
    assert len(errors) > 50
    assert np.median(np.abs(errors)) < 0.8  # a drawn disc barely reaches its box
    assert np.abs(np.reshape(errors, (-1, 2)).mean(axis=0)).max() < 0.2  # and nothing is shifted


@pytest.mark.parametrize("settings", [{"mosaic": 0}, {}, {"mosaic_tiles": 6}])
def test_a_gpus_sampling_matches_opencvs(dataset, settings):
    cache, settings = ImageCache(dataset, shape(192)), Augmentation(rotate=30, **settings)
    plan = Sampler(dataset, dataset.splits["train"], cache, settings, 0).plan(0, 0)
    cache.fetch(plan.images[0])
    given = [*map(torch.from_numpy, (cache.pixels, plan.views[0], plan.offsets[0])), plan.canvas]
    gathered, warped = (own(*given).view(torch.uint8).float() for own in (gather_views, warp_views))
    assert (gathered - warped).abs().max() <= 12
    assert (gathered - warped).abs().mean() < 0.2
    assert (gathered - warped).mean().abs() < 0.05  # neither is darker


def test_rare_classes_are_drawn_more_often(discs):
    def share(power):
        targets = sampler(discs, rare_classes=power, background=0)[0].plan(0, 0).targets
        return targets[targets[..., 0] >= 0][:, 1].mean()

    assert [share(0), share(0.5), share(1)] == pytest.approx([0.1, 0.25, 0.5], abs=0.02)


def test_ranks_together_see_every_image_once_an_epoch(discs):
    whole = {"crops": False, "mosaic": 0, "batch": 4}
    shares = [sampler(discs, rank=rank, ranks=2, **whole)[0].plan(0, 0).offsets for rank in (0, 1)]
    assert len({int(offset) for share in shares for offset in share[:5, :, 0, 0].ravel()}) == 40


def test_mosaic_stops_when_told(discs):
    planner = sampler(discs, mosaic_until=0.7)[0]
    early, late = (planner.plan(0, at).offsets.reshape(PLAN_STEPS * 16, 4) for at in (0.6, 0.7))
    assert np.ptp(early, axis=1).any()
    assert not np.ptp(late, axis=1).any()


def test_crops_grow_with_the_objects():
    assert [crop_side(np.full((9, 2), side)) for side in (10, 90, 250)] == [128, 160, 448]


def test_streaming_gives_the_same_batches(discs, monkeypatch):
    resident = Batches(*sampler(discs), CPU).at(3, 0).images(Augmentation())
    monkeypatch.setattr(cache_module, "RESIDENT_LIMIT", 0)
    assert torch.equal(Batches(*sampler(discs), CPU).at(3, 0).images(Augmentation()), resident)


def test_whole_images_after_crops_come_in_batches_of_as_many_pixels(discs):
    planner = sampler(discs, size=256, crop_size=128, crops_until=0.5)[0]
    cropped, whole = planner.plan(0, 0), planner.plan(1, 0.5)
    assert (cropped.canvas, cropped.views.shape[1]) == (shape(128), 16)
    assert (whole.canvas, whole.views.shape[1]) == (shape(256), 4)
    assert whole.targets[..., 0].max() == 3
