"""A network's design as a frozen value."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nas_mask.base.values import Value, digest, listed, one_of
from nas_mask.data.anchors import ANCHOR_METHODS
from nas_mask.data.shape import MAX_STRIDE, InputShape
from nas_mask.data.tiles import LARGEST_TILE, SMALLEST_TILE, Tiling
from nas_mask.models.attention import ATTENTION
from nas_mask.models.blocks import BLOCKS
from nas_mask.models.decoding import HEADS
from nas_mask.models.hub import timm_name
from nas_mask.models.layers import ACTIVATIONS
from nas_mask.models.notation import MAX_WIDTH, Layer, scaled_layer, scaled_width, stride_of
from nas_mask.models.upsampling import UPSAMPLERS

HEAD_CONVS = {
    "none": (),
    "standard": ("k3 c",),
    "separable": ("ds c",),
    "separable_bare": ("ds_bare c",),
}
FUSIONS = ("concat", "weighted_concat", "sum", "weighted_sum")
SITES = ("stem", "p2", "p3", "p4", "p5", "taps", "spp", "upsample")
_BACKBONE_LAYERS = ("stem", "tail", "before_spp", "after_spp")
_NECK_LAYERS = ("lateral", "merge", "down")


def _kernels(value: Any) -> Any:
    return listed(value.replace("-", ",") if isinstance(value, str) else value)


_List = BeforeValidator(listed)
_Layer = Annotated[str, BeforeValidator(lambda text: str(Layer.read(text)))]
_Layers = Annotated[tuple[_Layer, ...], _List, Field(max_length=16)]
_Widths = Annotated[tuple[Annotated[int, Field(ge=4, le=MAX_WIDTH, multiple_of=2)], ...], _List]
_Activation = Annotated[str, one_of("activation", ACTIVATIONS)]
_Fusion = Annotated[str, one_of("fusion", FUSIONS)]
_Factor = Annotated[float, Field(ge=0.05, le=8)]


class Architecture(Value):
    """Backbone, context, neck and head. docs/spaces.md describes each field.

    A validated value is canonical: multipliers are applied and unused fields are reset, so that
    equal networks compare equal. Lists per level run from the coarsest level down.
    """

    size: InputShape = InputShape(320, 320)
    tile: InputShape | None = None
    width: _Factor = 1
    depth: _Factor = 1

    stem: _Layers = ("k3/2 16", "k3/2 32")
    block: Annotated[tuple[Annotated[str, one_of("block", BLOCKS)], ...], _List] = ("residual",)
    widths: _Widths = (48, 96, 128)
    depths: Annotated[tuple[Annotated[int, Field(ge=0, le=64)], ...], _List] = (1,)
    timm: Annotated[str, AfterValidator(timm_name)] | None = None
    timm_blocks: Annotated[tuple[Annotated[int, Field(ge=0, le=64)], ...], _List] = ()
    pretrained: bool = False
    cross_fusion: Annotated[int, Field(ge=0, le=MAX_WIDTH)] = 0
    tail: _Layers = ()
    backbone_activation: _Activation = "relu"

    before_spp: _Layers = ()
    spp: Annotated[tuple[Annotated[int, Field(ge=3, le=31)], ...], BeforeValidator(_kernels)] = ()
    after_spp: _Layers = ()
    attention: Annotated[str, one_of("attention", ATTENTION)] = "none"
    attention_sites: Annotated[tuple[Annotated[str, one_of("site", SITES)], ...], _List] = ()

    heads: Annotated[int, Field(ge=2, le=4)] = 3
    neck: Annotated[str, one_of("neck", ("fpn", "pan", "bifpn"))] = "fpn"
    neck_widths: _Widths = (48,)
    lateral: _Layers = ()
    reduce: Annotated[str, one_of("reduce", ("none", "all", "below_top"))] = "none"
    upsample: Annotated[str, one_of("upsampler", UPSAMPLERS)] = "nearest"
    fusion: _Fusion = "sum"
    merge: _Layers = ("k3 c",)
    down: _Layers = ("k3/2 c",)
    fusion_up: _Fusion | None = None
    join: Annotated[str, one_of("join", ("node", "reduced"))] = "node"
    finest_from_prediction: bool = False
    activation: _Activation = "relu"

    head: Annotated[str, one_of("head", HEADS)] = "anchor_free"
    head_conv: Annotated[str, one_of("head convolution", HEAD_CONVS)] = "none"
    head_widths: _Widths = ()
    anchors: Annotated[str, one_of("anchor method", ANCHOR_METHODS)] = "kmeans++"

    @property
    def strides(self) -> tuple[int, ...]:
        """Of the heads, fine to coarse."""
        top = MAX_STRIDE if self.timm else stride_of(self.stem) * 2 ** len(self.widths)
        return tuple(top >> level for level in reversed(range(self.heads)))

    @property
    def tiling(self) -> Tiling:
        return Tiling.of(self.size, self.tile)

    @property
    def key(self) -> str:
        return digest(self.to_json())

    def changes(self) -> dict[str, Any]:
        """The fields that differ from the defaults: enough to write it as YAML."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @model_validator(mode="after")
    def _make_canonical(self) -> Self:
        self._check()
        self._spell_out_lists()
        self._apply_multipliers()
        self._reset_unused()
        return self

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _reset(self, *names: str) -> None:
        self._set(**{name: type(self).model_fields[name].default for name in names})

    def _check(self) -> None:
        if self.tile and not SMALLEST_TILE <= min(self.tile) <= max(self.tile) <= LARGEST_TILE:
            raise ValueError(f"tile: sides must be from {SMALLEST_TILE} to {LARGEST_TILE}")
        for name in _BACKBONE_LAYERS:
            if any(Layer.read(layer).relative for layer in getattr(self, name)):
                raise ValueError(f"{name}: give widths as numbers; 'c' is for the neck's layers")
        for name in (*_BACKBONE_LAYERS[1:], *_NECK_LAYERS):
            if stride_of(getattr(self, name)) != (wanted := 2 if name == "down" else 1):
                raise ValueError(f"{name}: its layers must have a stride of {wanted} in all")
        if any(kernel % 2 == 0 for kernel in self.spp):
            raise ValueError("spp: kernels must be odd, as in 5-9-13")
        if not self.widths or not self.neck_widths:
            raise ValueError("widths and neck_widths need at least one number each")
        for name in ("block", "depths"):
            given = getattr(self, name)
            if not self.timm and len(set(given)) != 1 and len(given) != len(self.widths):
                raise ValueError(f"{name}: give one, or one for each of {len(self.widths)} widths")
        if (not self.timm and self.heads > len(self.widths) + 1) or self.strides[0] < 2:
            raise ValueError(f"heads: {self.heads} need more stages than {len(self.widths)}")
        if self.strides[-1] > MAX_STRIDE:
            raise ValueError(f"stem and stages reach stride {self.strides[-1]}; the most is 32")
        if self.finest_from_prediction and self.neck != "fpn":
            raise ValueError("finest_from_prediction needs the fpn neck")
        if self.anchors == "stock" and self.heads > 3 and HEADS[self.head].anchored:
            raise ValueError("anchors: stock ones exist for 2 or 3 heads")
        if self.pretrained and not self.timm:
            raise ValueError("pretrained: only a timm backbone has pretrained weights")

    def _spell_out_lists(self) -> None:
        def repeated(values: tuple[Any, ...], count: int) -> tuple[Any, ...]:
            return (values + values[-1:] * count)[:count]

        self._set(
            block=repeated(self.block, len(self.widths)),
            depths=repeated(self.depths, len(self.widths)),
            neck_widths=repeated(self.neck_widths, self.heads),
            head_widths=repeated(self.head_widths or self.neck_widths, self.heads),
            spp=tuple(sorted(set(self.spp))),
        )

    def _apply_multipliers(self) -> None:
        for name in ("widths", "neck_widths", "head_widths"):
            self._set(**{name: tuple(scaled_width(w, self.width) for w in getattr(self, name))})
        for name in (*_BACKBONE_LAYERS, *_NECK_LAYERS):
            self._set(**{name: tuple(scaled_layer(t, self.width) for t in getattr(self, name))})
        self._set(
            cross_fusion=self.cross_fusion and scaled_width(self.cross_fusion, self.width),
            depths=tuple(math.ceil(depth * self.depth) for depth in self.depths),
        )
        self._reset("width", "depth")

    def _reset_unused(self) -> None:
        taps = {f"p{stride.bit_length() - 1}" for stride in self.strides}
        possible = {*taps, "upsample", *["spp"] * bool(self.spp), *["stem"] * (not self.timm)}
        sites = set(self.attention_sites or ["taps"])
        sites = (sites | taps if "taps" in sites else sites) & possible
        self._set(attention_sites=tuple(sorted(sites)))
        if self.attention == "none" or not sites:
            self._reset("attention", "attention_sites")
        if self.timm:
            self._reset("stem", "block", "widths", "depths", "cross_fusion")
            if not self.tail:
                self._reset("backbone_activation")
        else:
            self._reset("timm_blocks")
        if self.neck == "fpn":
            self._reset("down", "fusion_up", "join")
        if self.fusion_up == self.fusion:
            self._reset("fusion_up")
        if self.head_conv == "none":
            self._reset("head_widths")
        if not HEADS[self.head].anchored:
            self._reset("anchors")
