"""A network's parts in words, for `info`."""

from collections.abc import Iterator

from torch import nn

from nas_mask.models.architecture import HEAD_CONVS
from nas_mask.models.backbone import StagedBackbone
from nas_mask.models.network import Network


def named_parts(network: Network) -> Iterator[tuple[str, str, nn.Module]]:
    """Name, layers and module of each part; together they hold every parameter once."""
    design, backbone, neck = network.architecture, network.backbone, network.neck
    if isinstance(backbone, StagedBackbone):
        yield "stem", _join(*design.stem), backbone.stem
        yield "stem attention", design.attention, backbone.stem_attention
        for number, stage in enumerate(backbone.stages):
            shape = f"{design.block[number]} {design.widths[number]} x {design.depths[number]}"
            yield f"stage {number + 1}", shape, stage
        if backbone.cross is not None:
            yield "cross fusion", f"k3/2 {design.cross_fusion}", backbone.cross
    else:
        yield "backbone", str(design.timm), backbone
    yield "tail", _join(*design.tail), network.tail
    yield "tap attention", design.attention, network.tap_attention
    spp = "SPP " + "-".join(map(str, design.spp)) if design.spp else ""
    attention = design.attention if "spp" in design.attention_sites else ""
    yield "context", _join(*design.before_spp, spp, attention, *design.after_spp), network.context
    levels = [f"P{stride.bit_length() - 1}" for stride in reversed(design.strides)]
    for level, step in enumerate(neck.top_down, 1):
        layers = _join(
            design.upsample, design.fusion, *design.merge, f"c = {design.neck_widths[level]}"
        )
        yield f"down to {levels[level]}", layers, step
    for name, step in zip(reversed(levels[:-1]), neck.bottom_up, strict=False):
        yield (
            f"up to {name}",
            _join(*design.down, design.fusion_up or design.fusion, *design.merge),
            step,
        )
    for level, head in enumerate(neck.heads):
        convs = [
            conv.replace(" c", f" {design.head_widths[level]}")
            for conv in HEAD_CONVS[design.head_conv]
        ]
        yield f"head {levels[level]}", _join(*convs, design.head), head


def _join(*layers: str) -> str:
    return ", ".join(filter(None, layers))
