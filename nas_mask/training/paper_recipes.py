"""Each preset's training as its paper gives it, and where ours cannot follow."""

from pathlib import Path
from typing import Any, NamedTuple

from nas_mask.base.errors import UserError
from nas_mask.base.values import plain
from nas_mask.base.yaml_files import read_yaml
from nas_mask.training.recipe import Recipe


class PaperRecipe(NamedTuple):
    recipe: Recipe
    epochs: int
    departures: tuple[str, ...]


_SHARED_DEPARTURES = (
    "Anchors are fitted to your data.",
    "Loss terms are divided by the number of matches, and gradients are clipped.",
    "Mosaic tiles are of equal size; colour and zoom ranges are ours where the paper gives none.",
)
_DARKNET: dict[str, Any] = {
    "crops": False,
    "rare_classes": 0,
    "mosaic": 0,
    "zoom": 1.5,
    "stretch": 1.2,
    "colour": 1,
    "batch": 32,
    "optimizer": "sgd",
    "lr": 0.00261,
    "weight_decay": 0.0005,
    "momentum": 0.9,
    "schedule": "steps",
    "average": False,
    "box_loss": "ciou",
    "l1_loss": 0,
}
_YOLOV4 = {**_DARKNET, "mosaic": 0.5, "cutmix": 0.5, "lr": 0.0013, "momentum": 0.949}
_UNSTATED = "The paper gives no {}; ours follow the parent model."

_PAPERS: dict[str, tuple[dict[str, Any], int, list[str]]] = {
    "yolov4-tiny": (_DARKNET, 300, [_UNSTATED.format("number of epochs or batch size")]),
    "yolov4": (_YOLOV4, 300, ["The backbone does not start from ImageNet weights."]),
    "smd-yolo": (
        {
            **_DARKNET,
            "mosaic": 0.5,
            "optimizer": "adam",
            "lr": 1e-3,
            "weight_decay": 0,
            "schedule": "cosine",
            "freeze_until": 0.1,
            "unfrozen_lr": 0.1,
            "label_smoothing": 0.005,
        },
        500,
        [
            "The paper starts from VOC 2007+2012 weights: train on VOC first and pass that "
            "checkpoint as --init. Without it nothing is frozen, and the rate is not cut tenfold.",
            _UNSTATED.format("loss or mosaic probability"),
        ],
    ),
    "cbam-yolo": (
        {**_DARKNET, "mosaic": 0.5, "mosaic_tiles": 6, "mosaic_until": 0.7, "score_loss": "focal"},
        300,
        [_UNSTATED.format("optimiser, epochs, batch size or focal parameters")],
    ),
    "etl-yolo": (
        {**_DARKNET, "mosaic": 0.5, "cutmix": 0.5},
        300,
        [
            "The printed rate 0.0261 and decay 0.5 look like misprints; we use 0.00261 and 0.0005.",
            "The paper's 8,000 iterations are replaced by a number of epochs.",
        ],
    ),
    "ca-yolo": (
        {**_YOLOV4, "rotate": 15, "blur": 0.2},
        300,
        [
            _UNSTATED.format("training settings"),
            "Rotation, blur and colour changes are made on the fly, and the blur is a 3x3 mean.",
        ],
    ),
    "db-yolo": (
        {
            **_DARKNET,
            "mosaic": 1,
            "mixup": 0.1,
            "rotate": 10,
            "stretch": 1,
            "batch": 16,
            "lr": 0.01,
            "momentum": 0.937,
            "schedule": "linear",
            "average": True,
            "box_loss": "eiou",
        },
        120,
        [_UNSTATED.format("optimiser, batch size or augmentation strengths")],
    ),
}


def paper_recipe(preset: str | None) -> PaperRecipe:
    if preset not in _PAPERS:
        raise UserError(f"--recipe paper needs one of these presets: {', '.join(_PAPERS)}")
    fields, epochs, departures = _PAPERS[preset]
    return PaperRecipe(Recipe.parse(fields), epochs, (*departures, *_SHARED_DEPARTURES))


def load_recipe(given: str | Path | Recipe, preset: str | None = None) -> Recipe:
    """`default`, `paper`, or a YAML file of the fields that differ from the default."""
    if isinstance(given, Recipe):
        return given
    if plain(given) == "default":
        return Recipe()
    if plain(given) == "paper":
        return paper_recipe(preset).recipe
    if not Path(given).is_file():
        raise UserError(f"{given}: a recipe is 'default', 'paper' or a YAML file")
    return Recipe.parse(read_yaml(Path(given)), given)
