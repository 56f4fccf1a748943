"""Live sources, against a real MJPEG camera served on loopback."""

import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from runtimes import door_scene, lively_model

from nas_mask import api
from nas_mask.api import using
from nas_mask.base.errors import UserError
from nas_mask.deploy import sources
from nas_mask.deploy.monitor import FreezeWatch
from nas_mask.deploy.sources import open_source


class Camera(ThreadingHTTPServer):
    """Sends `picture()` 30 times a second while its `state` is "on"; or is "stalled" or "off"."""

    daemon_threads = True
    state, recording = "on", b""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://viewer:secret@127.0.0.1:{self.server_port}/door"
        self.picture = lambda: door_scene("mask")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.server
        if camera.state == "off":
            return self.send_error(503)
        self.send_response(200)
        if camera.recording:
            self.send_header("Content-Length", str(len(camera.recording)))
            self.end_headers()
            return self.wfile.write(camera.recording)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        with suppress(OSError):
            while camera.state != "off":
                if camera.state == "on":
                    jpeg = cv2.imencode(".jpg", camera.picture())[1].tobytes()
                    head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}"
                    self.wfile.write(head.encode() + b"\r\n\r\n" + jpeg + b"\r\n")
                time.sleep(1 / 30)

    def log_message(self, *_):
        pass


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Camera() as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.state = "off"
        server.shutdown()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It sees no face, so the gate is open whenever there is a picture."""
    lively_model().save(path := tmp_path_factory.mktemp("model") / "model.ckpt")
    return path


def test_a_slow_reader_gets_the_newest_frame(camera):
    start = time.monotonic()
    camera.picture = lambda: np.full((96, 128, 3), 20 * (time.monotonic() - start), np.uint8)
    ages = []
    with closing(iter(open_source(camera.url))) as frames:
        while len(ages) < 8:
            if (image := next(frames).image) is not None:
                ages.append(time.monotonic() - start - image.mean() / 20)
            time.sleep(0.25)
    assert min(ages[-3:]) < 0.5  # read in order, they would be over a second old


def test_the_gate_is_closed_while_the_signal_is_lost_stalled_or_blank(camera, model, monkeypatch):
    monkeypatch.setattr(sources, "STALL_SECONDS", 1.0)
    monkeypatch.setattr(using, "_PATIENCE", 3.0)
    scene = camera.picture
    script = [
        {"state": "off"}, {"state": "on"}, {"state": "stalled"}, {"state": "on"},
        {"picture": lambda: np.zeros((192, 256, 3), np.uint8)}, {"picture": scene},
        {"state": "off"}, {},
    ]  # fmt: skip
    steps = iter(script)
    result = api.monitor(
        model, camera.url, compliant="a", max_frames=10_000, frozen_after=0,
        on_event=lambda _: vars(camera).update(next(steps)),
    )  # fmt: skip
    signals = [event.signal for event in result.events]
    assert signals == ["ok", "lost", "ok", "lost", "ok", "blank", "ok", "lost"]
    assert [event.gate for event in result.events] == ["open", "closed"] * 4


def test_a_frozen_camera_closes_the_gate_until_it_shows_something_new(camera, model):
    def thaw(event):
        if event.signal == "frozen":
            camera.picture = lambda: door_scene("no_mask")

    options = {"compliant": "a", "frozen_after": 0.2, "max_frames": 60, "on_event": thaw}
    events = api.monitor(model, camera.url, **options).events
    assert [event.signal for event in events] == ["ok", "frozen"] * 2
    assert [event.gate for event in events] == ["open", "closed"] * 2


@pytest.mark.quick
def test_a_loop_under_a_running_clock_is_frozen_and_a_still_scene_is_not():
    random, scene, watch = np.random.default_rng(0), door_scene("mask"), FreezeWatch(10)
    still = [scene + random.integers(0, 2, scene.shape, np.uint8) for _ in range(30)]
    frames = still + [own.copy() for own in still[-3:] * 5]
    for second, frame in enumerate(frames):
        cv2.putText(frame, f"12:00:{second}", (2, 14), cv2.FONT_HERSHEY_PLAIN, 0.7, (0, 0, 0))
        assert watch.is_frozen(frame, second) == (second >= 39)


def test_predict_records_a_stream_and_shows_no_password(camera, model, tmp_path, capfd):
    assert api.predict(model, camera.url, tmp_path, max_frames=5).frames == 5
    assert cv2.VideoCapture(str(tmp_path / "camera.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 5
    camera.state = "off"
    with pytest.raises(UserError, match="the stream: cannot be opened"):
        api.predict(model, camera.url, tmp_path)
    assert "secret" not in "".join(capfd.readouterr())


def test_a_recording_behind_a_url_loses_no_frame(camera, tmp_path):
    writer = cv2.VideoWriter(
        str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (256, 192)
    )
    for _ in range(20):
        writer.write(door_scene("mask"))
    writer.release()
    camera.recording = (tmp_path / "a.avi").read_bytes()
    assert [frame.number for frame in open_source(camera.url)] == list(range(20))
