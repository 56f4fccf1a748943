"""`predict` and `monitor`."""

import json
import shutil

import cv2
import numpy as np
import pytest
from helpers import cli, put

from nas_mask import api
from nas_mask.base.errors import UserError
from nas_mask.data.demo import _draw_face
from nas_mask.deploy.monitor import Monitor, Policy


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Ten frames each of masked faces, bare faces and masked ones again."""
    path = tmp_path_factory.mktemp("video") / "door.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (256, 192))
    for kind in np.repeat(["mask", "no_mask", "mask"], 10):
        frame = np.full((192, 256, 3), (90, 120, 70), np.uint8)
        for x in (60, 180):
            _draw_face(frame, x, 90, 22, 28, kind, np.random.default_rng(x))
        writer.write(frame)
    writer.release()
    return path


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


def test_originals_are_never_drawn_over(trained, faces):
    with pytest.raises(UserError, match="holds the originals"):
        api.predict(trained.checkpoint, faces / "images/val/val_000.jpg", faces / "images/val")
    with pytest.raises(UserError, match="some of the originals"):
        api.predict(trained.checkpoint, faces, faces / "images")


def test_a_video_gets_a_drawn_video(trained, video, tmp_path):
    api.predict(trained.checkpoint, video, tmp_path)
    assert cv2.VideoCapture(str(tmp_path / "door.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 30
    assert {
        record["frame"] for record in json.loads((tmp_path / "detections.json").read_text())
    } == set(range(30))
    with pytest.raises(UserError, match="cannot be opened as a video"):
        api.predict(trained.checkpoint, put(tmp_path / "bad.mp4", "no video"), tmp_path / "out")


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
    out, _ = cli(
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
