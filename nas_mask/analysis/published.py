"""Figures from the papers. They come from other data and hardware, and are never a pass mark."""

from nas_mask.base.values import Value


class Published(Value):
    name: str
    dataset: str
    hardware: str
    map50: float
    fps: float | None


_ROWS = [
    ("smd-yolo", "FMD, input 416", "RTX 2080 Ti", 0.6701, 92.81),
    ("yolov4-tiny", "FMD, input 416", "RTX 2080 Ti", 0.6245, 127.91),
    ("yolov4", "FMD, input 416", "RTX 2080 Ti", 0.7241, 28.75),
    ("cbam-yolo", "the authors' 17,112 images", "GeForce 1650", 0.9305, 70.22),
    ("etl-yolo", "FMD, input 416", "not timed", 0.6764, None),
    ("ca-yolo", "NPMD", "not stated", 0.9532, 64.37),
    ("db-yolo", "Face_Mask", "Tesla M40 (6.4 ms)", 0.935, 156.0),
]
PUBLISHED = {
    row[0]: Published(**dict(zip(Published.model_fields, row, strict=True))) for row in _ROWS
}
