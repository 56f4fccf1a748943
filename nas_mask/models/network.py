"""The one builder: an Architecture as a torch module."""

from torch import Tensor, nn

from nas_mask.models.architecture import Architecture
from nas_mask.models.backbone import StagedBackbone, TimmBackbone, attention_at
from nas_mask.models.layers import Chain, SpatialPyramid
from nas_mask.models.neck import Neck


class Network(nn.Module):
    """Maps [batch, 3, height, width] inputs to one raw prediction map per level, fine to coarse."""

    def __init__(
        self, architecture: Architecture, classes: int, fetch_weights: bool = False
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.backbone = (
            TimmBackbone(architecture, fetch_weights)
            if architecture.timm
            else StagedBackbone(architecture)
        )
        *finer, top = self.backbone.channels
        self.tail = Chain(architecture.tail, top, architecture.backbone_activation)
        self.tap_attention = nn.ModuleList(
            attention_at(architecture, f"p{stride.bit_length() - 1}")(width)
            for stride, width in zip(
                architecture.strides, [*finer, self.tail.channels], strict=True
            )
        )
        before = Chain(architecture.before_spp, self.tail.channels, architecture.activation)
        pooled = before.channels * (1 + len(architecture.spp))
        after = Chain(architecture.after_spp, pooled, architecture.activation)
        self.context = nn.Sequential(
            before,
            SpatialPyramid(architecture.spp),
            attention_at(architecture, "spp")(pooled),
            after,
        )
        self.neck = Neck(architecture, [after.channels, *reversed(finer)], classes)

    def forward(self, images: Tensor) -> list[Tensor]:
        *finer, top = self.backbone(images)
        taps = [*finer, self.tail(top)]
        *finer, top = (attend(tap) for attend, tap in zip(self.tap_attention, taps, strict=True))
        return self.neck([self.context(top), *reversed(finer)])[::-1]
