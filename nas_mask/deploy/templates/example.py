"""Runs a nas-mask export without torch or nas-mask, and prints the detections as JSON.

python example.py model.onnx photo.jpg          needs numpy, opencv-python-headless, onnxruntime
python example.py model.ncnn.param photo.jpg    needs numpy, opencv-python-headless, ncnn
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np


def load(path: Path) -> tuple[dict[str, Any], Any]:
    """The model's description, and a function from an input to its output maps."""
    if path.suffix == ".onnx":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        model = json.loads(session.get_modelmeta().custom_metadata_map["nas_mask"])
        return model, lambda canvas: session.run(None, {"image": canvas[None]})
    import ncnn

    net = ncnn.Net()
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        sys.exit(f"ncnn cannot load {path}")

    def run(canvas: np.ndarray) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(canvas).clone())
            return [np.array(extractor.extract(name)[1]) for name in sorted(net.output_names())]

    return json.loads(path.with_suffix(".json").read_text()), run


def sigmoid(x: np.ndarray) -> Any:
    return 0.5 + 0.5 * np.tanh(x / 2)


def detect(model: dict[str, Any], run: Any, image: np.ndarray) -> list[dict[str, Any]]:
    across, down, extent = model["width"], model["height"], np.array(image.shape[1::-1])
    fitted = extent * across * down / (extent * (down, across)).max()
    width, height = np.maximum(1, np.rint(fitted)).astype(int).tolist()
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    canvas = np.zeros((3, down, across), np.float32)
    pixels = cv2.resize(image, (width, height)).transpose(2, 0, 1).astype(np.float32)
    canvas[:, :height, :width] = (pixels - model["mean"]) * model["scale"]

    boxes, scores, labels = [], [], []
    priors = np.reshape(model["priors"], (len(model["strides"]), -1, 2))
    for output, stride, shapes in zip(run(canvas), model["strides"], priors, strict=True):
        raw = output.reshape(len(shapes), -1, down // stride, across // stride)
        chances = sigmoid(raw[:, 4:])
        if model["head"] != "anchor_free":
            chances = chances[:, 1:] * chances[:, :1]
        for prior, label, y, x in np.argwhere(chances >= model["threshold"]):
            shift, factor = raw[prior, :2, y, x], raw[prior, 2:4, y, x]
            if model["head"] == "yolov5":
                shift, factor = 2 * sigmoid(shift) - 1, (2 * sigmoid(factor)) ** 2
            else:
                shift = sigmoid(shift) - 0.5 if model["head"] == "yolov4" else shift
                factor = np.exp(factor)
            centre, half = (np.array([x, y]) + 0.5 + shift) * stride, shapes[prior] * factor / 2
            corners = np.array([centre - half, centre + half]) * extent / (width, height)
            start, end = np.clip(corners, 0, extent)
            if (end <= start).any():
                continue
            boxes.append([*start.tolist(), *(end - start).tolist()])
            scores.append(float(chances[prior, label, y, x]))
            labels.append(int(label))
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, labels, 0, model["nms_iou"])
    return [
        {"category": model["classes"][labels[k]], "bbox": boxes[k], "score": scores[k]}
        for k in kept
    ]


if __name__ == "__main__":
    photo = cv2.imdecode(np.fromfile(sys.argv[2], np.uint8), cv2.IMREAD_COLOR_RGB)
    if photo is None:
        sys.exit(f"{sys.argv[2]} is not an image")
    print(json.dumps(detect(*load(Path(sys.argv[1])), photo), indent=1))
