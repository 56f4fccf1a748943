"""Runs Ultralytics, in its own environment and offline. Prints one JSON line last.

peer_job.py train DATA.yaml OUT EPOCHS DEVICE   the tuned YOLO11n; seconds of each epoch
peer_job.py export NAME.yaml OUT CLASSES [SIZE]   an untrained network as ONNX
peer_job.py finetune DATA.yaml OUT EPOCHS WEIGHTS SETTINGS   from COCO weights, then as ONNX
peer_job.py predict WEIGHTS OUT 0 VIDEO         frames a second, with and without saving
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
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.chdir(out)

import torch  # noqa: E402
from ultralytics import YOLO, settings  # noqa: E402

settings.update({"sync": False})


def use_all_cores(_):
    if not torch.cuda.is_available():
        torch.set_num_threads(len(os.sched_getaffinity(0)))


def train(device, model_name="yolo11n.yaml"):
    model, epochs = YOLO(model_name), []

    def clock():
        if device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter()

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


def export(size="320"):
    model = YOLO(source)
    network = model.model
    model.model = type(network)(network.yaml, nc=int(number), verbose=False)
    model.model.args, model.model.task = network.args, network.task
    path = model.export(format="onnx", imgsz=json.loads(size))
    print("\n" + json.dumps({"path": str(Path(path).absolute())}))


def in_bfloat16(layer, x, forward=torch.nn.Conv2d.forward):
    """Mixed precision, as it would have on a GPU. Only its prediction layers have a bias."""
    with torch.autocast("cpu", enabled=layer.training):
        x = forward(layer, x)
    return x if layer.bias is None else x.float()


def finetune(weights, settings):
    """`weights` is an official .pt file, or YOLOv5n's backbone and neck as safetensors."""
    settings, last = json.loads(settings), Path("fit/weights/last.pt")
    if last.exists():
        weights, settings["resume"] = str(last), True
    elif weights.endswith(".safetensors"):
        from safetensors.torch import load_file

        model = YOLO("yolov5n.yaml")
        loaded = model.model.load_state_dict(load_file(weights), strict=False)
        assert not loaded.unexpected_keys
        torch.save({"model": model.model, "train_args": {}}, weights := "init.pt")
    model = YOLO(weights)
    model.add_callback("on_train_start", use_all_cores)
    # Only its accuracy is wanted, and this layout trains sooner on a CPU.
    model.add_callback("on_train_start", lambda t: t.model.to(memory_format=torch.channels_last))
    if torch.cpu._is_avx512_bf16_supported() and not torch.cuda.is_available():
        torch.nn.Conv2d.forward = in_bfloat16
    model.train(
        data=source, epochs=int(number), batch=16, nbs=16, warmup_epochs=1, cache="ram",
        plots=False, val=False, project=out, name="fit", exist_ok=True, **settings,
    )  # fmt: skip
    path = YOLO(last).export(format="onnx", imgsz=settings["imgsz"])
    print("\n" + json.dumps({"path": str(Path(path).absolute())}))


def predict(video):
    model, speeds = YOLO(source, task="detect"), {}
    for name, save in (("saving_fps", True), ("fps", False)):
        frames = model.predict(video, stream=True, save=save, project=out, verbose=False)
        next(frames)
        use_all_cores(None)
        start = time.perf_counter()
        speeds[name] = sum(1 for _ in frames) / (time.perf_counter() - start)
    print("\n" + json.dumps(speeds))


{"predict": predict, "train": train, "export": export, "finetune": finetune}[task](*rest)
