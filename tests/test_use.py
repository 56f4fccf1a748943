"""`Detector`, `predict` and `monitor` on files."""

import json
import resource
import shutil

import cv2
import numpy as np
import pytest
from helpers import cli_here, photo, put
from PIL import Image
from runtimes import door_scene, lively_model
from test_images import HEIC

from nas_mask import api
from nas_mask.base.errors import DiskError, UserError
from nas_mask.deploy.backends.pytorch import TorchRuntime
from nas_mask.deploy.detector import Detector
from nas_mask.deploy.monitor import Monitor, Policy, is_blank
from nas_mask.deploy.pipeline import DetectorPool
from nas_mask.deploy.prediction import drawing_names
from nas_mask.models.detections import Detections


def write_video(path, frames):
    path.parent.mkdir(exist_ok=True)
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, 10, (256, 192))
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def frame_count(path):
    return cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Ten frames each of masked faces, bare faces and masked ones again."""
    kinds = np.repeat(["mask", "no_mask", "mask"], 10)
    return write_video(tmp_path_factory.mktemp("video") / "door.avi", map(door_scene, kinds))


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    lively_model().save(path := tmp_path_factory.mktemp("untrained") / "model.ckpt")
    return path


@pytest.fixture(scope="module")
def undecided(tmp_path_factory):
    """A model that sees one object in any image, and gives it two classes."""
    model = lively_model(("on", "off"), head="anchor_free")
    coarse, fine = (head.prediction for head in model.network.neck.heads)
    for layer, biases in ((coarse, [0, 0, 3, 3, 2, 1]), (fine, [0, 0, 0, 0, -9, -9])):
        layer.weight.data.zero_()
        layer.bias.data.copy_(layer.bias.new_tensor(biases))
    model.save(path := tmp_path_factory.mktemp("undecided") / "model.ckpt")
    return path


@pytest.mark.quick
def test_one_object_is_counted_once(undecided, tmp_path):
    detector, image = Detector.load(undecided), put(tmp_path / "in/face.png", photo(1))
    assert detector.candidates(api.load_image(image)).labels.tolist() == [0, 1]
    assert detector(image).labels.tolist() == [0]
    assert api.predict(undecided, image, tmp_path / "out").detections == 1
    event = api.monitor(undecided, image, compliant="on").events[0]
    assert (event.faces, event.share, event.gate) == (1, 1, "open")


def test_an_ignored_class_does_not_hide_a_face():
    monitor = Monitor(Policy(compliant="on", ignore="area"), ["on", "off", "area"])
    found = Detections(np.float32([[0, 0, 9, 9]] * 3), np.float32([0.9, 0.8, 0.7]), np.r_[2, 1, 0])
    assert monitor.faces_in(found).tolist() == [1]


@pytest.mark.quick
def test_a_detector_takes_images_as_people_have_them(tmp_path):
    model, image = lively_model(), photo(1)
    detector = Detector(TorchRuntime(model.network), model.signature.replace(threshold=0.02))
    wanted, path = detector(image), put(tmp_path / "photo.png", image)
    sideways, exif = Image.fromarray(image).rotate(90, expand=True), Image.Exif()
    exif[0x0112] = 6
    sideways.save(tmp_path / "sideways.png", exif=exif)
    alike = [
        image / 255.0, np.float32(image), image.astype(int), np.dstack([image, image[..., :1]]),
        image[..., ::-1].copy()[..., ::-1], path, str(path), Image.fromarray(image).convert("RGBA"),
        Image.open(tmp_path / "sideways.png"),
    ]  # fmt: skip
    results = [*map(detector, alike), *detector(alike), *detector(np.stack([image, image]))]
    assert len(wanted.scores) and len(results) == 2 * len(alike) + 2
    for got in results:
        np.testing.assert_array_equal(got.boxes, wanted.boxes)
    grey = image[..., 0]
    np.testing.assert_array_equal(detector(grey).boxes, detector(np.dstack([grey] * 3)).boxes)
    wrong = [None, image.transpose(2, 0, 1), image[:0], image / 64 - 2, image * np.nan, [1, 2]]
    for given in [*wrong, image * np.uint16(257), Image.fromarray(grey * np.uint16(257))]:
        with pytest.raises(UserError, match="give a path, a PIL image, or an RGB array"):
            detector(given)


def test_a_folder_gets_drawn_copies_heat_maps_and_json(trained, faces, tmp_path):
    source = shutil.copytree(faces / "images/test", tmp_path / "in" / "sub")
    put(source / "broken.jpg", "no image")
    for _ in range(2):  # the second time, its own drawings lie inside the source
        result = api.predict(trained.checkpoint, source.parent, source.parent / "out", heatmap=True)
    records = json.loads((source.parent / "out/detections.json").read_text())
    assert result.frames == 12 and result.detections == len(records) > 12
    best = max(records, key=lambda record: record["score"])
    x, y, width, height = map(int, best["bbox"])
    original = api.load_image(source.parent / best["file_name"])
    drawn, heat = (
        api.load_image(f"{source.parent}/out/{best['file_name']}{end}") for end in ("", ".heat.jpg")
    )
    assert np.abs(drawn.astype(int) - original)[y - 1 : y + 2, x : x + width].max() > 40
    glow = heat[..., 0] - 0.4 * original[..., 0]
    assert glow[y : y + height, x : x + width].max() > 100 > np.median(glow)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("photos/new/1.jpg", "photos"),
        ("photos/1.jpg", "photos"),
        ("photos/new", "photos"),
        ("links", "photos"),
        ("photos", "photos/new"),
        ("clips/1.avi", "clips"),
        ("seen", "seen"),
        ("photos/1.jpg", "edited"),
    ],
)
def test_a_users_file_is_never_drawn_over(source, out, untrained, tmp_path, monkeypatch):
    for seed, name in enumerate(["photos/1.jpg", "photos/new/1.jpg", "clips/1.mp4"]):
        put(tmp_path / name, photo(seed))
    write_video(tmp_path / "clips/1.avi", [door_scene("mask")])
    (tmp_path / "links").mkdir()
    (tmp_path / "links/1.jpg").symlink_to(tmp_path / "photos/1.jpg")
    for folder in ("seen", "edited"):
        api.predict(untrained, tmp_path / "photos/1.jpg", tmp_path / folder)
    put(tmp_path / "edited/1.jpg", photo(9))
    before = contents(tmp_path)
    monkeypatch.delattr(DetectorPool, "__init__")  # no work may start
    with pytest.raises(UserError, match="another --out"):
        api.predict(untrained, tmp_path / source, tmp_path / out)
    assert contents(tmp_path) == before


def test_the_folder_holds_the_old_prediction_or_the_new_one(untrained, video, tmp_path):
    out = tmp_path / "out"
    api.predict(untrained, put(tmp_path / "a.jpg", photo(1)), out, heatmap=True)
    before, limits = contents(out), resource.getrlimit(resource.RLIMIT_FSIZE)
    for source in (video, put(tmp_path / "b.png", photo(2))):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))  # as good as a full disk
        try:
            with pytest.raises(DiskError, match="cannot be written"):
                api.predict(untrained, source, out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(out) == before
    api.predict(untrained, tmp_path / "b.png", out)
    assert {path.name for path in out.glob("[!.]*")} == {"b.png", "detections.json"}


def test_a_video_gets_a_drawn_video(trained, video, tmp_path):
    api.predict(trained.checkpoint, video, tmp_path)
    assert frame_count(tmp_path / "door.mp4") == 30
    records = json.loads((tmp_path / "detections.json").read_text())
    assert list(dict.fromkeys(record["frame"] for record in records)) == list(range(30))
    with pytest.raises(UserError, match="cannot be opened as a video"):
        api.predict(trained.checkpoint, put(tmp_path / "bad.mp4", "no video"), tmp_path / "out")


def test_a_folders_videos_and_phone_photos_are_all_taken(untrained, tmp_path):
    source, out, scene = tmp_path / "in", tmp_path / "out", door_scene("mask")
    write_video(source / "a.MOV", [scene] * 5), write_video(source / "a.mp4", [scene] * 3)
    put(source / "b.png", photo(1)), put(source / "broken.mkv", "no video")
    Image.fromarray(photo(2)).save(source / "c.avif")
    put(source / "d.HEIC", HEIC), put(source / "t\udcfcr.avi", "a name that crashes OpenCV")
    assert api.predict(untrained, source, out).frames == 11
    assert api.load_image(out / "d.HEIC.jpg").shape == (96, 64, 3)
    assert [frame_count(out / name) for name in ("a.2.mp4", "a.mp4")] == [5, 3]
    assert api.load_image(out / "c.avif.jpg").shape == (160, 200, 3)
    assert api.predict(untrained, source, out, max_frames=6).frames == 6


def test_no_two_drawings_share_a_name():
    random = np.random.default_rng(0)
    endings = [".jpg", ".JPG.heat.jpg", ".webp", ".webp.jpg", ".avi", ".mov", ".mp4", ".heat.mp4"]
    for _ in range(50):
        names = [f"a{own}" for own in random.choice(endings, 5, replace=False)]
        made = [own.lower() for pair in drawing_names(names, True).values() for own in pair]
        assert len(set(made)) == 10


def test_the_monitor_closes_the_gate_and_opens_it_again(trained, video):
    heard = []
    result = api.monitor(
        trained.checkpoint, video, compliant="mask", min_share=0.5, window=1, on_event=heard.append
    )
    assert [(e.frame, e.seconds, e.gate) for e in heard] == [
        (0, 0, "open"),
        (10, 1, "closed"),
        (20, 2, "open"),
    ]
    out, _ = cli_here(
        "monitor",
        trained.checkpoint,
        video,
        "--compliant",
        "mask",
        "--min-share",
        0.5,
        "--window",
        1,
    )
    assert list(map(json.loads, out.splitlines())) == [event.to_json() for event in result.events]


def alarms(frames, **policy):
    monitor = Monitor(Policy(compliant="on", ignore="area", **policy), ["on", "off", "area"])
    events = [monitor.update(np.array(labels, int), number) for number, labels in enumerate(frames)]
    return [(event.frame, event.alarm) for event in events if event]


def test_the_monitors_rule():
    frames = [[], [0, 1, 2, 2], [0, 1, 1], [1], []]
    assert alarms(frames, min_share=0.5, window=1) == [(0, False), (2, True), (4, False)]
    assert alarms([[0], [0], [1], [0], [0], [1], [1]], min_share=0.6, window=3) == [
        (0, False),
        (6, True),
    ]
    with pytest.raises(UserError, match="--compliant: on, off"):
        Monitor(Policy(compliant=()), ["on", "off"])


@pytest.mark.quick
def test_a_covered_camera_is_blank_and_a_dim_scene_is_not():
    random, ramp = np.random.default_rng(0), np.linspace(0, 1, 1280)[:, None]
    for colour in (0, 12, 128, 255, ramp * (150, 40, 20)):  # the last is a hand over the lens
        frame = random.normal(colour, 8, (720, 1280, 3)).clip(0, 255).astype(np.uint8)
        cv2.putText(frame, "2024-05-01 09:00:00", (20, 50), 0, 1.5, (255, 255, 255), 3)
        assert is_blank(frame)
    assert not is_blank(door_scene("mask")) and not is_blank(door_scene("mask") // 4)


def test_a_blank_or_cut_short_video_closes_the_gate(trained, video, tmp_path):
    frames = [door_scene("mask"), np.full((192, 256, 3), 9, np.uint8), door_scene("mask")]
    covered = write_video(tmp_path / "covered.avi", np.repeat(frames, 2, axis=0))
    events = api.monitor(trained.checkpoint, covered, compliant="mask").events
    assert [(own.frame, own.signal, own.gate) for own in events] == [
        (0, "ok", "open"), (2, "blank", "closed"), (4, "ok", "open"),
    ]  # fmt: skip
    whole = write_video(tmp_path / "whole.avi", [door_scene("mask")] * 20).read_bytes()
    cut = put(tmp_path / "cut.avi", whole[: len(whole) // 2])
    last = api.monitor(trained.checkpoint, cut, compliant="mask").events[-1]
    assert (last.signal, last.gate, last.alarm) == ("lost", "closed", True)
