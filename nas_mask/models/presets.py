"""The papers' networks, and our own, as architectures."""

from pathlib import Path
from typing import Any

from nas_mask.base.errors import UserError, unknown
from nas_mask.base.values import plain
from nas_mask.base.yaml_files import read_yaml
from nas_mask.data.shape import Size
from nas_mask.models.architecture import Architecture


def _stack(width: int, count: int) -> list[str]:
    return [f"k3 {2 * width}" if number % 2 else f"k1 {width}" for number in range(count)]


_YOLOV4_TINY: dict[str, Any] = {
    "size": 416,
    "stem": ["k3/2 32", "k3/2 64"],
    "block": "tiny_csp",
    "widths": [64, 128, 256],
    "tail": "k3 512",
    "backbone_activation": "leaky_relu",
    "after_spp": "k1 256",
    "heads": 2,
    "neck_widths": [256, 128, 64],
    "reduce": "all",
    "fusion": "concat",
    "merge": [],
    "activation": "leaky_relu",
    "head": "yolov4",
    "head_conv": "standard",
    "head_widths": [512, 256, 128],
    "anchors": "kmeans",
}
_YOLOV4: dict[str, Any] = {
    **_YOLOV4_TINY,
    "stem": "k3 32",
    "block": ["residual_csp_wide", *["residual_csp"] * 4],
    "widths": [64, 128, 256, 512, 1024],
    "depths": [1, 2, 8, 8, 4],
    "tail": [],
    "backbone_activation": "mish",
    "before_spp": _stack(512, 3),
    "spp": [5, 9, 13],
    "after_spp": _stack(512, 3),
    "heads": 3,
    "neck": "pan",
    "neck_widths": [512, 256, 128],
    "lateral": "k1 c",
    "merge": ["k1 c", "k3 2c", "k1 c", "k3 2c", "k1 c"],
    "head_widths": [1024, 512, 256],
}

REFERENCES = ("smd-yolo", "db-yolo")
PRESETS: dict[str, dict[str, Any]] = {
    "nano": {
        "size": 448,
        "stem": ["k3/2 16", "k3/2 16"],
        "widths": [32, 48, 64],
        "after_spp": "k1 48",
        "neck_widths": 32,
        "merge": "k1 c",
        "upsample": "bilinear",
        "head": "objectness",
    },
    "yolov4-tiny": _YOLOV4_TINY,
    "yolov4": _YOLOV4,
    "smd-yolo": {
        **_YOLOV4_TINY,
        "block": ["tiny_csp_light", "tiny_csp_enhanced", "tiny_csp_enhanced"],
        "cross_fusion": 128,
        "tail": "k1 512",
        "backbone_activation": "silu",
        "spp": [3, 5, 7],
        "after_spp": ["k1 512", "k1 256"],
        "attention": "edam",
        "attention_sites": ["spp", "p4"],
        "activation": "hardswish",
        "head_conv": "separable_bare",
        "anchors": "kmeans++",
    },
    "cbam-yolo": {
        **_YOLOV4_TINY,
        "heads": 3,
        "attention": "cbam",
        "attention_sites": ["taps", "upsample"],
    },
    "etl-yolo": {
        **_YOLOV4_TINY,
        "backbone_activation": "mish",
        "spp": [3, 5, 7, 9],
        "heads": 4,
        "neck_widths": [256, 256, 128, 64],
        "finest_from_prediction": True,
        "activation": "mish",
        "head_widths": [512, 512, 512, 256],
        "anchors": "kmeans++",
    },
    "ca-yolo": {
        **_YOLOV4,
        "before_spp": _stack(512, 5),
        "after_spp": _stack(512, 5),
        "attention": "coordinate",
        "attention_sites": "stem",
        "lateral": ["k1 c", "k3 2c", "k1 c"],
    },
    "db-yolo": {
        "size": 640,
        "stem": ["k3/2 32", "pool3/2"],
        "block": "shuffle",
        "widths": [120, 232, 464],
        "depths": [3, 7, 1],
        "backbone_activation": "hardswish",
        "after_spp": "k1 96",
        "neck": "bifpn",
        "neck_widths": 96,
        "reduce": "below_top",
        "upsample": "carafe",
        "fusion": "weighted_concat",
        "merge": "ds c",
        "down": "ds/2 c",
        "join": "reduced",
        "activation": "hardswish",
        "head": "yolov5",
        "anchors": "kmeans",
    },
}


def preset_name(given: object) -> str | None:
    return next((name for name in PRESETS if plain(name) == plain(given)), None)


def load_architecture(given: str | Path | Architecture, size: Size | None = None) -> Architecture:
    """A preset, or a YAML file that may start from one with `extends`."""
    if isinstance(given, Architecture):
        fields = given.to_json()
    elif name := preset_name(given):
        fields = PRESETS[name]
    elif Path(given).is_file():
        fields = _from_file(Path(given))
    else:
        raise UserError(f"{given}: no such file, and an {unknown('preset', str(given), PRESETS)}")
    architecture = Architecture.parse(fields, given if isinstance(given, str | Path) else "")
    return architecture.replace(size=size) if size is not None else architecture


def _from_file(path: Path) -> dict[str, Any]:
    fields = read_yaml(path)
    parent = next((fields.pop(key) for key in list(fields) if plain(key) == "extends"), None)
    if parent is None:
        return fields
    if not (name := preset_name(parent)):
        raise UserError(f"{path}: extends: {unknown('preset', str(parent), PRESETS)}")
    replaced = {plain(key) for key in fields}
    return {key: v for key, v in PRESETS[name].items() if plain(key) not in replaced} | fields
