"""ONNX files exported by Ultralytics, known from their metadata and their output's shape."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from nas_mask.base.errors import UserError
from nas_mask.base.progress import log
from nas_mask.data.letterbox import GREY
from nas_mask.data.shape import InputShape
from nas_mask.deploy.backends.onnx import OnnxRuntime
from nas_mask.deploy.detector import Detector
from nas_mask.models.detections import Detections, best_candidates, survivors
from nas_mask.models.signature import Signature

_NMS_IOU = 0.7  # the default that its manual gives
_USUAL_SIDE = 640
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}

# columns: [4 + classes, n] of centre, size and scores (YOLOv5u, v8, 11, and 26 with NMS to do).
# objectness: [n, 5 + classes], with objectness after the box (the first YOLOv5).
# finished: [n, 6] of corners, score and class (YOLO26 end to end, or exported with nms=True).
Layout = Literal["columns", "objectness", "finished"]


@dataclass(frozen=True)
class UltralyticsDetector(Detector):
    """With that model's own preprocessing: centred on grey, and scaled to 0 to 1."""

    runtime: OnnxRuntime
    layout: Layout = "columns"
    has_maps = False

    @classmethod
    def of(cls, runtime: OnnxRuntime, path: Path) -> "UltralyticsDetector":
        metadata, shape = runtime.metadata, runtime.input.shape
        names = _literal(metadata, "names")
        if not names or not isinstance(names, dict | list):
            raise UserError(f"{path}: was exported by neither nas-mask nor Ultralytics")
        if (task := metadata.get("task", "detect")) != "detect":
            raise UserError(f"{path}: is a model for '{task}'; only detectors can be compared")
        if len(shape) != 4 or shape[1] != 3 or runtime.input.type not in _TYPES:
            raise UserError(f"{path}: takes {runtime.input.type} of {shape}, not float RGB images")
        if isinstance(shape[0], int) and shape[0] != 1:
            raise UserError(f"{path}: takes batches of {shape[0]}; export it with batch=1")
        if not all(isinstance(side, int) for side in shape[2:]):
            shape = [*shape[:2], *(_literal(metadata, "imgsz") or [_USUAL_SIDE] * 2)]
        classes = tuple(map(str, names.values() if isinstance(names, dict) else names))
        fields = {"classes": classes, "size": shape[:1:-1], "head": "ultralytics"}
        signature = Signature.parse(fields | {"strides": (), "priors": ()}, path)
        output = cls(runtime, signature).network_call()()[0].shape
        if (_literal(metadata, "args") or {}).get("nms"):
            log.warning("%s drops low scores inside its graph, which lowers its mAP.", path)
        return cls(runtime, signature, _layout(output, len(classes), "task" in metadata, path))

    def network_call(self) -> Any:
        canvas = np.full(self.signature.size.chw, 0.5, _TYPES[self.runtime.input.type])
        return lambda: self.runtime(canvas)

    def candidates(self, image: np.ndarray, threshold: float | None = None) -> Detections:
        threshold, cap = self.threshold(threshold), self.signature.max_detections
        canvas, zoom, corner = _centred(image, self.signature.size)
        output = self.runtime(canvas.astype(_TYPES[self.runtime.input.type], copy=False))[0][0]
        output = output.astype(np.float32, copy=False)
        if self.layout == "finished":
            output = output[output[:, 4] >= threshold]
            output = output[np.argsort(-output[:, 4], kind="stable")]
            boxes, scores, labels = output[:, :4], output[:, 4], output[:, 5].astype(int)
        else:
            if self.layout == "columns":
                output = output[:, output[4:].max(axis=0) >= threshold].T
                table = output[:, 4:]
            else:
                output = output[output[:, 4] >= threshold]
                table = output[:, 5:] * output[:, 4:5]
            rows, scores, labels = best_candidates(table, threshold, 10 * cap)
            centre, half = output[rows, :2], output[rows, 2:4] / 2
            boxes = np.concatenate([centre - half, centre + half], axis=1)
        found = Detections(boxes, scores, labels)
        if self.layout != "finished":
            found = survivors(found, cap, _NMS_IOU)
        corners = np.clip((found.boxes.reshape(-1, 2, 2) - corner) / zoom, 0, image.shape[1::-1])
        return found._replace(boxes=corners.reshape(-1, 4).astype(np.float32))


def _literal(metadata: dict[str, str], key: str) -> Any:
    try:
        return ast.literal_eval(metadata.get(key, "None"))
    except (ValueError, SyntaxError):
        return None


def _layout(shape: tuple[int, ...], classes: int, names_its_task: bool, path: Path) -> Layout:
    if len(shape) == 3:
        # With one class this is as wide as a finished row, but only later exports name a task.
        if shape[2] == 5 + classes and not names_its_task:
            return "objectness"
        if shape[2] == 6:
            return "finished"
        if shape[1] == 4 + classes:
            return "columns"
    raise UserError(f"{path}: its output of {list(shape)} fits no YOLO with {classes} classes")


def _centred(image: np.ndarray, size: InputShape) -> tuple[np.ndarray, float, tuple[int, int]]:
    """The input, the image's zoom, and where its top left corner lies."""
    zoom = min(size.width / image.shape[1], size.height / image.shape[0])
    width, height = (max(1, round(side * zoom)) for side in image.shape[1::-1])
    left, top = (size.width - width) // 2, (size.height - height) // 2
    planes = np.full(size.chw, GREY, np.uint8)
    planes[:, top : top + height, left : left + width] = cv2.split(
        cv2.resize(image, (width, height))
    )
    return np.multiply(planes, np.float32(1 / 255), dtype=np.float32), zoom, (left, top)
