"""Runs Ultralytics, in its own environment and offline. Prints one JSON line last.

peer_job.py train DATA.yaml OUT EPOCHS DEVICE   the tuned YOLO11n; seconds of each epoch
peer_job.py export NAME.yaml OUT CLASSES        an untrained network as ONNX
"""

import json
import os
import sys
import time
from pathlib import Path

task, source, out, number, *rest = sys.argv[1:]
config = Path(out).absolute() / "config"
(config / "Ultralytics").mkdir(parents=True, exist_ok=True)
for folder in (config, config / "Ultralytics"):
    (folder / "Arial.ttf").touch()  # or it tries to download one
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(config))
os.chdir(out)

import torch  # noqa: E402
from ultralytics import YOLO, settings  # noqa: E402

settings.update({"sync": False})


def train(device, model_name="yolo11n.yaml"):
    model, epochs = YOLO(model_name), []

    def clock():
        if device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter()

    def use_all_cores(_):
        torch.set_num_threads(len(os.sched_getaffinity(0)))

    def end_epoch(trainer):
        epochs[-1] = clock() - epochs[-1]
        if len(epochs) == int(number):
            print("\n" + json.dumps({"epoch_seconds": epochs}), flush=True)
            raise SystemExit

    model.add_callback("on_train_start", use_all_cores)
    model.add_callback("on_train_epoch_start", lambda _: epochs.append(clock()))
    model.add_callback("on_train_epoch_end", end_epoch)
    # Scheduled for the full 70 epochs, so that the timed ones are ordinary ones.
    model.train(
        data=source, epochs=70, device=device, pretrained=False, imgsz=320, batch=16, cache="ram",
        plots=False, val=False, save=False, nbs=16, warmup_epochs=1, cls_pw=0.5, project=out,
    )  # fmt: skip


def export():
    model = YOLO(source)
    network = model.model
    model.model = type(network)(network.yaml, nc=int(number), verbose=False)
    model.model.args, model.model.task = network.args, network.task
    print("\n" + json.dumps({"path": str(Path(model.export(format="onnx", imgsz=320)).absolute())}))


train(*rest) if task == "train" else export()
