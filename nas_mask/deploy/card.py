"""What travels with an export: its description, a model card and a standalone example."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas_mask.base.files import write_text
from nas_mask.data.letterbox import GREY, PIXEL_SCALE
from nas_mask.metrics.scores import Accuracy
from nas_mask.models.decoding import BINS, HEADS
from nas_mask.models.detections import NMS_IOU
from nas_mask.models.signature import Signature

if TYPE_CHECKING:
    from nas_mask.models.checkpoint import Model

CARD_FILES = ("MODEL_CARD.md", "example.py")
_IN_EXAMPLE = ("onnx", "ncnn", "openvino", "litert")
_VOTING = (
    "Replace each kept box by the mean of the boxes of its class from before NMS, itself among "
    "them, whose IoU with it is over `nms_iou`, weighted by their scores squared. "
)
_TILES = (
    " The network takes that tensor in tiles of `tile_width` by `tile_height`. Each of `tiles` "
    "gives a tile's left and top, and the corners of the part that it predicts for, all in the "
    "tensor's pixels. Join the cells of those parts into one output per stride."
)
_TEMPLATES = Path(__file__).with_name("templates")


def describe(signature: Signature) -> dict[str, Any]:
    head = HEADS[signature.head]
    box = f"{BINS} logits each for left, top, right and bottom" if head.binned else "tx, ty, tw, th"
    values = [box, *["objectness"] * head.objectness, "a logit per class"]
    provenance = signature.provenance and signature.provenance.thinned().to_json()
    tiling = signature.tiling
    tiles = {
        "tile_width": tiling.shape.width,
        "tile_height": tiling.shape.height,
        "tiles": [[own.left, own.top, list(own.part)] for own in tiling.tiles],
    }
    return signature.to_json() | {
        "provenance": provenance,
        **signature.size._asdict(),
        **({} if tiling.is_whole else tiles),
        "mean": GREY,
        "scale": PIXEL_SCALE,
        "nms_iou": NMS_IOU,
        "preprocessing": (
            "Find the largest size in the RGB image's proportions that fits `width` by `height`. "
            "While the image is at least twice that size, halve it; then resize it to that size. "
            "Each step is bilinear. "
            "Take (pixel - mean) * scale. "
            "Put it in the top left of a zero tensor of 1 x 3 x height x width."
            f"{'' if tiling.is_whole else _TILES}"
        ),
        "decoding": (
            f"One output per stride, fine to coarse. "
            f"Each cell has {head.priors_per_cell} of `priors`, "
            f"and per prior the channels {', '.join(values)}. {head.formula} The centre is "
            "(cell + 0.5 + shift) * stride and the size is prior * factor. A score is the sigmoid "
            f"of a class's logit{', times that of objectness' * head.objectness}. "
            "Keep scores of at least `threshold`, apply NMS within each class at `nms_iou`, and "
            f"keep the best `max_detections`. {_VOTING * signature.voting}"
            "For one box an object, repeat NMS across the classes."
        ),
    }


def write_card(
    folder: Path, model: "Model", exports: Mapping[str, Any], accuracy: Accuracy | None
) -> None:
    from jinja2 import Template

    from nas_mask.metrics.cost import count_macs, count_params

    template = Template(
        (_TEMPLATES / "MODEL_CARD.md.j2").read_text(), trim_blocks=True, keep_trailing_newline=True
    )
    card = template.render(
        description=describe(model.signature),
        origin=model.origin,
        architecture=model.network.architecture.changes(),
        params=count_params(model.network),
        macs=count_macs(model.network),
        exports={Path(export.path).name: export for export in exports.values()},
        formats=list(exports),
        example_formats=[own for own in exports if own.startswith(_IN_EXAMPLE)],
        accuracy=accuracy,
        as_text=_as_text,
    )
    write_text(folder / "MODEL_CARD.md", card)
    shutil.copyfile(_TEMPLATES / "example.py", folder / "example.py")


def _as_text(name: str) -> str:
    """Keeps a class name from being read as Markdown or HTML."""
    return "".join(c if c.isalnum() or c in " _-" else f"&#{ord(c)};" for c in name)
