"""`predict` and `monitor` beside Ultralytics' `predict`, on one 1280x720 video and all cores.

Usage: video.py DATA OURS PEER...    OURS is an export; each PEER is a .pt or .onnx file.
The video pans over DATA's val images. Each side decodes it, detects, draws and writes a video.
Imports are left out on both sides, and the peer's first frame too. Score the models with `eval`.
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
from common import peer, say, say_hardware

from nas_mask import api
from nas_mask.data.source import DataSource
from nas_mask.deploy.benchmark import sample_images

STILL_FRAMES = 40


def write_video(path, images):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    for image in images:
        wide = cv2.resize(image[..., ::-1], (1280 + 2 * STILL_FRAMES, 720))
        for step in range(STILL_FRAMES):
            writer.write(wide[:, 2 * step : 2 * step + 1280])
    writer.release()


def frames_a_second(job):
    start = time.perf_counter()
    return job().frames / (time.perf_counter() - start)


data, model, *peers = sys.argv[1:]
say_hardware()
with tempfile.TemporaryDirectory() as scratch:
    video, name = Path(scratch, "pan.mp4"), api.Detector.load(model).signature.classes[0]
    write_video(video, sample_images(DataSource(path=data).read(), "val"))
    predict, monitor = api.predict, api.monitor
    fps = frames_a_second(lambda: predict(model, video, Path(scratch, "seen")))
    watching = frames_a_second(lambda: monitor(model, video, compliant=name))
    say(model=model, predict_fps=fps, monitor_fps=watching)
    for own in peers:
        theirs = peer("predict", Path(own).absolute(), scratch, 0, video)
        say(
            peer=own,
            **theirs,
            ratio=fps / theirs["saving_fps"],
            monitor_ratio=watching / theirs["fps"],
        )
