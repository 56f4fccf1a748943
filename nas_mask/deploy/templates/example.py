"""Runs a nas-mask export without torch or nas-mask, and prints the detections as JSON.

    python example.py model.onnx photo.jpg

It needs numpy, opencv-python-headless and the file's runtime: onnxruntime for .onnx, ncnn for
.param, openvino for .xml, or ai-edge-litert for .tflite.
"""

import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np


def load(path: Path) -> tuple[dict[str, Any], Any]:
    """The model's description, and a function from padded pixels to its output maps."""
    if path.suffix == ".onnx":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        model = json.loads(session.get_modelmeta().custom_metadata_map["nas_mask"])
        if session.get_inputs()[0].type == "tensor(uint8)":
            return model | {"end_to_end": True}, lambda image: session.run(None, {"image": image})
        return model, lambda pixels: session.run(None, {"image": planes(model, pixels)[None]})
    model = json.loads(path.with_suffix(".json").read_text())
    loader = {".param": load_ncnn, ".xml": load_openvino, ".tflite": load_litert}[path.suffix]
    return model, loader(path, model)


def normalised(model: dict[str, Any], pixels: np.ndarray) -> Any:
    return (pixels.astype(np.float32) - model["mean"]) * model["scale"]


def planes(model: dict[str, Any], pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(normalised(model, pixels).transpose(2, 0, 1))


def load_ncnn(path: Path, model: dict[str, Any]) -> Any:
    import ncnn

    net = ncnn.Net()
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        sys.exit(f"ncnn cannot load {path}")

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        canvas = planes(model, pixels)  # a Mat does not keep its array alive
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(canvas).clone())
            return [np.array(extractor.extract(name)[1]) for name in sorted(net.output_names())]

    return run


@cache  # several cores that are freed out of order make Ctrl-C crash
def openvino_core() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports its use
    import openvino

    return openvino.Core()


def load_openvino(path: Path, model: dict[str, Any]) -> Any:
    network = openvino_core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: network(pixels[None]).to_tuple()


def load_litert(path: Path, model: dict[str, Any]) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    network = Interpreter(str(path)).get_signature_runner()
    takes_pixels = network.get_input_details()["image"]["dtype"] == np.uint8

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        maps = network(image=(pixels if takes_pixels else normalised(model, pixels))[None])
        return [maps[f"stride{stride}"].transpose(0, 3, 1, 2) for stride in model["strides"]]

    return run


def sigmoid(x: np.ndarray) -> Any:
    return 0.5 + 0.5 * np.tanh(x / 2)


def unpack(head: str, box: np.ndarray) -> tuple[Any, Any]:
    """The centre's shift in cells, and the size as a multiple of the prior's."""
    if head == "distribution":
        logits = box.reshape(4, 12)
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        edges = chances @ ((4 / 3) ** np.arange(12) - 1.75) / chances.sum(axis=1)
        return (edges[2:] - edges[:2]) / 2, np.maximum(0.05, edges[2:] + edges[:2]) / 2.5
    if head == "yolov5":
        return 2 * sigmoid(box[:2]) - 1, (2 * sigmoid(box[2:])) ** 2
    return sigmoid(box[:2]) - 0.5 if head == "yolov4" else box[:2], np.exp(box[2:])


def detect(model: dict[str, Any], run: Any, image: np.ndarray) -> list[dict[str, Any]]:
    if "end_to_end" in model:
        corners, scores, labels = (output.tolist() for output in run(image))
        boxes = [[x, y, right - x, bottom - y] for x, y, right, bottom in corners]
    else:
        boxes, scores, labels = decode(model, run, image)
    return [
        {"category": model["classes"][label], "bbox": box, "score": score}
        for box, score, label in zip(boxes, scores, labels, strict=True)
    ]


def decode(model: dict[str, Any], run: Any, image: np.ndarray) -> list[list[Any]]:
    """Boxes as x, y, width, height, with their scores and labels."""
    across, down, extent = model["width"], model["height"], np.array(image.shape[1::-1])
    fitted = extent * across * down / (extent * (down, across)).max()
    width, height = np.maximum(1, np.rint(fitted)).astype(int).tolist()
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    pixels = np.full((down, across, 3), model["mean"], np.uint8)
    pixels[:height, :width] = cv2.resize(image, (width, height))

    boxes, scores, labels = [], [], []
    priors = np.reshape(model["priors"], (len(model["strides"]), -1, 2))
    outputs = run_tiles(model, run, pixels) if model.get("tile") else run(pixels)
    for output, stride, shapes in zip(outputs, model["strides"], priors, strict=True):
        raw = output.reshape(len(shapes), -1, down // stride, across // stride)
        box_values = 48 if model["head"] == "distribution" else 4
        chances = sigmoid(raw[:, box_values:])
        if model["head"] != "anchor_free":
            chances = chances[:, 1:] * chances[:, :1]
        for prior, label, y, x in np.argwhere(chances >= model["threshold"]):
            shift, factor = unpack(model["head"], raw[prior, :box_values, y, x])
            centre, half = (np.array([x, y]) + 0.5 + shift) * stride, shapes[prior] * factor / 2
            corners = np.array([centre - half, centre + half]) * extent / (width, height)
            start, end = np.clip(corners, 0, extent)
            if (end <= start).any():
                continue
            boxes.append([*start.tolist(), *(end - start).tolist()])
            scores.append(float(chances[prior, label, y, x]))
            labels.append(int(label))
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, labels, 0, model["nms_iou"])
    kept = kept[: model["max_detections"]]
    if model.get("voting"):
        voters = np.array(boxes), np.array(scores), np.array(labels)
        for k in kept:
            boxes[k] = vote(k, *voters, model["nms_iou"])
    # Once more across the classes, so that one object gets one box.
    again = [boxes[k] for k in kept], [scores[k] for k in kept]
    kept = [kept[k] for k in cv2.dnn.NMSBoxes(*again, 0, model["nms_iou"])]
    return [[boxes[k] for k in kept], [scores[k] for k in kept], [labels[k] for k in kept]]


def run_tiles(model: dict[str, Any], run: Any, pixels: np.ndarray) -> list[np.ndarray]:
    """The whole input's maps, with each part taken from the tile that it belongs to."""
    joined: dict[int, np.ndarray] = {}
    for left, top, (x, y, right, bottom) in model["tiles"]:
        tile = pixels[top : top + model["tile_height"], left : left + model["tile_width"]]
        for s, output in zip(model["strides"], run(tile.copy()), strict=True):
            whole = (*output.shape[:-2], model["height"] // s, model["width"] // s)
            if s not in joined:
                joined[s] = np.empty(whole, np.float32)
            part = joined[s][..., y // s : bottom // s, x // s : right // s]
            cells = output[..., (y - top) // s :, (x - left) // s :]
            part[:] = cells[..., : part.shape[-2], : part.shape[-1]]
    return list(joined.values())


def vote(own: int, boxes: Any, scores: Any, labels: Any, iou: float) -> Any:
    """The weighted mean of the boxes of one's class that overlap it by more than `iou`."""
    starts, ends, areas = boxes[:, :2], boxes[:, :2] + boxes[:, 2:], boxes[:, 2] * boxes[:, 3]
    both = (np.minimum(ends, ends[own]) - np.maximum(starts, starts[own])).clip(0).prod(axis=1)
    agree = (labels == labels[own]) & (both > iou * (areas + areas[own] - both))
    return np.average(boxes[agree], axis=0, weights=scores[agree] ** 2).tolist()


def read_image(path: str) -> np.ndarray:
    content = np.fromfile(path, np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    if image is None:
        sys.exit(f"{path} is not an image that OpenCV reads")
    return image if image.dtype == np.uint8 else eight_bits(image)


def eight_bits(image: np.ndarray) -> Any:
    """A thermal or scientific image, stretched as it was in training."""
    values = np.nan_to_num(image.astype(np.float32), nan=-9999, posinf=-9999)
    smooth, deep = cv2.medianBlur(values, 3), image.dtype == np.uint16
    valid = smooth[(smooth > 0) & (smooth < 65535) if deep else smooth > -9999]
    if not valid.size or valid.min() == valid.max():
        valid = values[values > -9999]
    low, high = (float(valid.min()), float(valid.max())) if valid.size else (0, 0)
    if deep and not 0 < high - low < 32768:
        return (image >> 8).astype(np.uint8)
    return np.rint((values.clip(low, high) - low) * (255 / (high - low or 1))).astype(np.uint8)


if __name__ == "__main__":
    print(json.dumps(detect(*load(Path(sys.argv[1])), read_image(sys.argv[2])), indent=1))
