import base64
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from test_scoring import pycocotools_evaluator, random_case

from nas_mask.analysis.error_report import write_error_report
from nas_mask.analysis.errors import BACKGROUND, Errors, Mistake
from nas_mask.analysis.photos import Window, take_photos
from nas_mask.base.errors import UserError
from nas_mask.data.dataset import CROWD, DIFFICULT, Truth
from nas_mask.data.images import load_image
from nas_mask.metrics.accuracy import score
from nas_mask.models.detections import Detections


def labelled_as(dataset, truths):
    """The dataset's first images with these boxes, as the split `all`."""
    boxes, labels, standing = map(np.concatenate, zip(*truths, strict=True))
    starts = np.cumsum([0, *(len(own.labels) for own in truths)])
    columns = {"boxes": boxes, "labels": labels, "standing": standing, "starts": starts}
    more = {"classes": tuple("abcd"), "source_classes": np.ones((1, 4), bool)}
    return replace(dataset.subset(np.arange(len(truths))), **columns, **more)


def at(place, side=20, shift=0):
    return [30 * place + shift, 10, 30 * place + shift + side, 10 + side]


def one_image(dataset, labelled, detected, threshold=0.5):
    boxes, labels = zip(*labelled, strict=True)
    truth = Truth(np.float32(boxes), np.array(labels), np.zeros(len(labels), np.int8))
    boxes, labels, scores = zip(*detected, strict=True)
    found = Detections(np.float32(boxes), np.float32(scores), np.array(labels))
    return Errors(labelled_as(dataset, [truth]), "all", [found], threshold)


@pytest.mark.quick
def test_each_mistake_is_counted_once_and_gets_its_cause(dataset):
    errors = one_image(
        dataset,
        [(at(0), 0), (at(1), 0), (at(2), 0), (at(3, 25), 0), (at(4), 1), (at(5), 1)],
        [
            (at(0), 0, 0.9), (at(0, shift=1), 0, 0.8), (at(0), 2, 0.7), (at(1), 1, 0.75),
            (at(2), 0, 0.4), (at(4, shift=10), 1, 0.6), (at(5), 1, 0.6), (at(7), 0, 0.95),
            (at(8), 0, 0.1),
        ],
    )  # fmt: skip
    assert errors.confusion_matrix() == {
        (0, 0): 1, (1, 1): 1, (0, 1): 1, (0, BACKGROUND): 2, (1, BACKGROUND): 1,
        (BACKGROUND, 0): 2, (BACKGROUND, 1): 1, (BACKGROUND, 2): 1,
    }  # fmt: skip
    assert [(own.kind, own.cause, own.labelled) for own in errors.worst([0, 1, 2], 5)] == [
        ("miss", "not seen", at(3, 25)),
        ("miss", "scored under the threshold", at(2)),
        ("false alarm", "no label here", None),
        ("false alarm", "found twice", at(0)),
        ("confusion", "wrong class", at(1)),
        ("miss", "poorly placed", at(4)),
        ("false alarm", "poorly placed", at(4)),
        ("false alarm", "a second class", at(0)),
    ]


def test_planted_labelling_mistakes_are_listed_and_a_poor_model_accuses_none(dataset):
    sound = [(at(n), 0) for n in range(5)]
    hits = [(box, 0, 0.8) for box, _ in sound]
    faulty = [(at(6), 1), (at(7, shift=9), 0), (at(9), 2), (at(9), 1)]
    sure = [(at(5), 0, 0.95), (at(6), 0, 0.9), (at(7), 0, 0.85), (at(11), 0, 0.6)]
    doubts = one_image(dataset, sound + faulty, hits + sure).doubtful_labels(9)
    assert [(own.cause, own.labelled or own.detected) for own in doubts] == [
        ("labelled twice", at(9)),
        ("label missing?", at(5)),
        ("wrong class?", at(6)),
        ("box out of place?", at(7, shift=9)),
    ]
    wild = [(at(n), 0, 0.9) for n in range(10, 20)]
    assert one_image(dataset, sound, hits + wild).doubtful_labels(9) == []


@pytest.mark.parametrize("seed", range(3))
def test_counts_agree_with_the_evaluator_and_sizes_with_pycocotools(seed, dataset):
    truths, found = (
        [own._replace(boxes=3 * own.boxes - [0, 0, 15, 15]) for own in images]
        for images in random_case(seed, [0, 0, 0, 0, CROWD, DIFFICULT])
    )
    errors = Errors(labelled_as(dataset, truths), "all", found, 0.4)
    assert errors.accuracy == score(truths, found, errors.dataset.classes, 0.4)
    matrix = np.zeros((5, 5))
    for cell, count in errors.confusion_matrix().items():
        matrix[cell] = count
    hits = np.diag(matrix)[:3]
    assert matrix.sum(axis=1)[:4].tolist() == errors.matches.objects.sum(axis=0).tolist()
    assert (hits / matrix.sum(axis=0)[:3]).mean() == pytest.approx(errors.accuracy.precision)
    assert (hits / matrix.sum(axis=1)[:3]).mean() == pytest.approx(errors.accuracy.recall)
    precision = pycocotools_evaluator(truths, found, 4).eval["precision"][..., 1:, 0]
    expected = [own[own >= 0].mean() if own.max() >= 0 else None for own in precision.T]
    assert [own.map for own in errors.by_size()] == pytest.approx(expected, abs=1e-9)


def test_a_close_up_holds_its_boxes_and_the_pixels_around_them(dataset):
    random, pixels = np.random.default_rng(0), load_image(dataset.path(0))
    for _ in range(50):
        corners = np.sort(random.uniform(0, dataset.sizes[0], (2, 2)) ** random.uniform(0.7, 1), 0)
        box = corners.ravel().tolist()
        window = Window.around(Mistake("miss", "", 0, 0, box, BACKGROUND, None, None), dataset)
        inside = corners - [window.left, window.top]
        assert inside.min() >= -1 and inside.max() <= window.side + 1
        jpeg = base64.b64decode(take_photos(dataset, [window])[0][window.key])
        photo = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
        photo = cv2.resize(photo, (window.side,) * 2)
        means = [
            image[int(top) : int(bottom) + 1, int(left) : int(right) + 1].mean(axis=(0, 1))
            for image, ((left, top), (right, bottom)) in [
                (pixels, corners),
                (photo, inside.clip(0)),
            ]
        ]
        assert means[0] == pytest.approx(means[1], abs=25)


def test_the_page_needs_no_torch_and_replaces_no_file_of_the_users(dataset, tmp_path):
    nothing = [Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, int))]
    (page := tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UserError, match=r"mine\.html"):
        write_error_report(dataset, "val", nothing * 21, 0.3, page, "model")
    assert page.read_text() == "mine"
    for photos in (True, False):
        write_error_report(dataset, "val", nothing * 21, 0.3, tmp_path / "a.html", "m", photos)
        assert ('"/9j/' in (tmp_path / "a.html").read_text()) == photos  # how a JPEG starts
    program = "import sys, nas_mask.analysis.error_report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
