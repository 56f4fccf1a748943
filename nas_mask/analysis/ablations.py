"""The papers' ablation tables: a baseline, named changes, and which changes each row has."""

from typing import Any, NamedTuple

from nas_mask.analysis.contest import Contender
from nas_mask.data.shape import Size
from nas_mask.models.presets import PRESETS
from nas_mask.search.space import make_design
from nas_mask.training.spec import TrainSpec


class Ablation(NamedTuple):
    baseline: dict[str, Any]
    changes: dict[str, dict[str, Any]]
    rows: list[tuple[int, ...]]  # places in `changes`

    def contenders(self, size: Size | None, steps: int) -> list[Contender]:
        made = []
        for row in self.rows:
            names = tuple(list(self.changes)[place] for place in row)
            fields = self.baseline | ({"size": size} if size else {})
            for name in names:
                fields |= self.changes[name]
            spec = TrainSpec.of(*make_design(fields), steps=steps)
            made.append(Contender(" + ".join(names) or "baseline", spec, changes=names))
        return made


def _taken_from(preset: str, *fields: str) -> dict[str, Any]:
    return {field: PRESETS[preset][field] for field in fields}


_TINY = PRESETS["yolov4-tiny"] | {"box_loss": "ciou"}
ABLATIONS = {
    "smd-yolo": Ablation(
        _TINY | {"anchors": "stock"},
        {
            "anchors": _taken_from("smd-yolo", "anchors"),
            "backbone": _taken_from("smd-yolo", "block", "cross_fusion", "tail"),
            "SPPDAM": _taken_from("smd-yolo", "spp", "after_spp", "attention", "attention_sites"),
            "activations": _taken_from("smd-yolo", "backbone_activation", "activation"),
            "DS heads": _taken_from("smd-yolo", "head_conv"),
        },
        [(), (0,), (1,), (2,), (3,), (4,), (0, 1, 2), (0, 1, 2, 4), (0, 1, 2, 3), (0, 1, 2, 3, 4)],
    ),
    "cbam-yolo": Ablation(
        _TINY,
        {
            "third head": _taken_from("cbam-yolo", "heads"),
            "CBAM": _taken_from("cbam-yolo", "attention", "attention_sites"),
            "focal, mosaic": {
                "score_loss": "focal",
                "mosaic": 0.5,
                "mosaic_tiles": 6,
                "mosaic_until": 0.7,
            },
        },
        [(), (0,), (1,), (0, 2), (1, 2), (0, 1, 2)],
    ),
    "db-yolo": Ablation(
        PRESETS["db-yolo"]
        | {
            "neck": "pan",
            "fusion": "concat",
            "fusion_up": "sum",
            "upsample": "nearest",
            "box_loss": "ciou",
        },
        {
            "BiFPN": _taken_from("db-yolo", "neck", "fusion") | {"fusion_up": None},
            "EIoU": {"box_loss": "eiou"},
            "CARAFE": _taken_from("db-yolo", "upsample"),
        },
        [(), (1,), (0,), (0, 1), (0, 1, 2)],
    ),
}
