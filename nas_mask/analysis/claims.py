"""The papers' claims, each as a choice of the `papers` space that should beat another."""

from typing import NamedTuple


class Claim(NamedTuple):
    paper: str
    axis: str
    choice: str
    against: str


CLAIMS = [
    Claim("SMD-YOLO", "entry", "smd", "plain"),
    Claim("SMD-YOLO", "ending", "cross_fusion", "conv"),
    Claim("SMD-YOLO", "spp", "3, 5, 7", "none"),
    Claim("SMD-YOLO", "attention", "edam", "none"),
    Claim("SMD-YOLO", "backbone_activation", "silu", "leaky_relu"),
    Claim("SMD-YOLO", "activation", "hardswish", "leaky_relu"),
    Claim("SMD-YOLO", "head_conv", "separable_bare", "standard"),
    Claim("SMD-YOLO, ETL-YOLO", "anchors", "kmeans++", "kmeans"),
    Claim("CBAM-YOLO", "heads", "3", "2"),
    Claim("CBAM-YOLO", "attention", "cbam", "none"),
    Claim("CBAM-YOLO", "score_loss", "focal", "bce"),
    Claim("CBAM-YOLO", "mixing", "mosaic6", "mosaic4"),
    Claim("ETL-YOLO", "spp", "3, 5, 7, 9", "none"),
    Claim("ETL-YOLO", "heads", "4", "2"),
    Claim("ETL-YOLO", "backbone_activation", "mish", "leaky_relu"),
    Claim("ETL-YOLO", "mixing", "cutmix", "mosaic4"),
    Claim("CA-YOLO", "attention", "coordinate", "none"),
    Claim("CA-YOLO", "context", "stack5", "stack3"),
    Claim("DB-YOLO", "backbone", "shuffle", "residual_csp"),
    Claim("DB-YOLO", "neck", "bifpn", "pan"),
    Claim("DB-YOLO", "box_loss", "eiou", "ciou"),
    Claim("DB-YOLO", "upsample", "carafe", "nearest"),
]
