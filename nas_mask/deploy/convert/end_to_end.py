"""One ONNX graph from an image of any size to its detections."""

from string import Template

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from nas_mask.data.letterbox import GREY, PIXEL_SCALE
from nas_mask.data.tiles import Tiling
from nas_mask.deploy.convert.onnx_graphs import OPSET, exportable, exported
from nas_mask.models.decoding import HEADS, decode_boxes, flatten
from nas_mask.models.detections import NMS_IOU
from nas_mask.models.network import Network
from nas_mask.models.signature import Signature

# data/letterbox.py and models/detections.py, as ONNX. An input with a default may be left out.
_AROUND = Template("""
detector (
    uint8[height, width, 3] image,
    float[1] threshold = {$threshold},
    float[1] object_iou = {$iou},
    int64[1] max_detections = {$cap}
) => (float[n, 4] boxes, float[n] scores, int64[n] labels)
<
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] lead = {1, 3},
    int64 class_column = {1}, int64 box_column = {2}, int64 most_halvings = {32}, int64 none = {0},
    int64[2] size = {$height, $width}, int64[2] crossed = {$width, $height},
    int64[1] area = {$area}, int64[6] no_padding = {0, 0, 0, 0, 0, 0},
    int64[4] as_corners = {1, 0, 1, 0}, int64[2] halves = {2, 2}, int64[2] two_axes = {0, 1},
    float grey = {$grey}, float scale = {$scale}, float origin = {0}, float[1] class_iou = {$iou}
>
{
    # The fitted size, in whole numbers, with a half rounded to even.
    extent = Shape <end = 2> (image)
    spans = Mul (extent, crossed)
    longest = ReduceMax (spans)
    scaled = Mul (extent, area)
    whole = Div (scaled, longest)
    rest = Mod (scaled, longest)
    odd = Mod (whole, two)
    doubled = Add (rest, rest)
    nudged = Add (doubled, odd)
    is_up = Greater (nudged, longest)
    up = Cast <to = 7> (is_up)
    rounded = Add (whole, up)
    fitted = Max (rounded, one)

    # Exact halvings, then one bilinear step.
    twice = Mul (fitted, two)
    slack = Sub (extent, twice)
    least = ReduceMin <keepdims = 0> (slack)
    is_large = GreaterOrEqual (least, none)
    stacked = Unsqueeze (image, zero)
    planes = Transpose <perm = [0, 3, 1, 2]> (stacked)
    floats = Cast <to = 1> (planes)
    halved = Loop (most_halvings, is_large, floats) <
        body = halve (int64 turn, bool going, float[1, 3, ?, ?] large)
            => (bool again, float[1, 3, ?, ?] small) {
            before = Shape <start = 2> (large)
            after = Div (before, two)
            after_shape = Concat <axis = 0> (lead, after)
            averaged = Resize <mode = "linear"> (large, , , after_shape)
            small = Round (averaged)
            left = Sub (after, twice)
            least_left = ReduceMin <keepdims = 0> (left)
            again = GreaterOrEqual (least_left, none)
        }
    >
    fitted_shape = Concat <axis = 0> (lead, fitted)
    resized = Resize <mode = "linear"> (halved, , , fitted_shape)
    pixels = Round (resized)
    centred = Sub (pixels, grey)
    normalised = Mul (centred, scale)
    margins = Sub (size, fitted)
    pads = Concat <axis = 0> (no_padding, margins)
    padded = Pad (normalised, pads)

    $prediction

    # Boxes in the image's pixels. Those with no area inside it get no score.
    extent_floats = Cast <to = 1> (extent)
    fitted_floats = Cast <to = 1> (fitted)
    zooms = Div (extent_floats, fitted_floats)
    zoom = Gather (zooms, as_corners)
    limit = Gather (extent_floats, as_corners)
    zoomed = Mul (all_boxes, zoom)
    raised = Max (zoomed, origin)
    clipped = Min (raised, limit)
    starts, ends = Split <axis = 2> (clipped, halves)
    sides = Sub (ends, starts)
    shorter = ReduceMin <keepdims = 0> (sides, two)
    visible = Sign (shorter)
    chances = Mul (all_scores, visible)

    # NMS within each class, the best first, then one box for each object.
    picks = NonMaxSuppression (clipped, chances, max_detections, class_iou, threshold)
    pick_scores = GatherND (chances, picks)
    count = Shape (pick_scores)
    capped = Min (count, max_detections)
    best_scores, order = TopK (pick_scores, capped)
    best = Gather (picks, order)
    best_labels = Gather <axis = 1> (best, class_column)
    best_priors = Gather <axis = 1> (best, box_column)
    best_boxes = Gather <axis = 1> (clipped, best_priors)
    $refinement
    as_one_class = Unsqueeze (best_scores, two_axes)
    objects = NonMaxSuppression (refined, as_one_class, max_detections, object_iou)
    kept = Gather <axis = 1> (objects, box_column)
    box_rows = Squeeze (refined, zero)
    boxes = Gather (box_rows, kept)
    scores = Gather (best_scores, kept)
    labels = Gather (best_labels, kept)
}
""")

# The network goes in after `net_image`.
_WHOLE = """
    net_image = Identity (padded)
    all_boxes = Identity (net_boxes)
    all_scores = Identity (net_scores)
"""

# data/tiles.py. A prior outside its tile's part gets no score. Scan takes one tile at a time.
_TILED = """
    tile_boxes, tile_scores = Scan (tile_corners, tile_parts) <
        num_scan_inputs = 2,
        scan_output_axes = [1, 2],
        body = each_tile (int64[2] corner, float[4] part)
            => (float[1, ?, 4] moved, float[1, ?, ?] owned) {
            far_corner = Add (corner, tile_shape)
            net_image = Slice (padded, corner, far_corner, tile_axes)
            corner_floats = Cast <to = 1> (corner)
            shift = Gather (corner_floats, as_corners)
            moved = Add (net_boxes, shift)
            part_start, part_end = Split (part, halves)
            past_start = Sub (tile_centres, part_start)
            before_end = Sub (part_end, tile_centres)
            depths = Min (past_start, before_end)
            depth = ReduceMin <keepdims = 0> (depths, one)
            is_inside = Greater (depth, origin)
            owned = Where (is_inside, net_scores, origin)
        }
    >
    all_boxes = Reshape (tile_boxes, boxes_shape)
    all_scores = Reshape (tile_scores, scores_shape)
"""

# Box voting. Corners are held as [2, kept, 1] and [2, 1, voters], so that they broadcast.
_VOTING = """
    best_chances = ReduceMax <keepdims = 0> (chances, two_axes)
    is_voter = Greater (best_chances, threshold)
    voter_boxes = Compress <axis = 1> (clipped, is_voter)
    voter_chances = Compress <axis = 2> (chances, is_voter)
    votes = Gather <axis = 1> (voter_chances, best_labels)
    ours = Transpose <perm = [2, 1, 0]> (best_boxes)
    theirs = Transpose <perm = [2, 0, 1]> (voter_boxes)
    our_starts, our_ends = Split (ours, halves)
    their_starts, their_ends = Split (theirs, halves)
    our_sides = Sub (our_ends, our_starts)
    their_sides = Sub (their_ends, their_starts)
    shared_starts = Max (our_starts, their_starts)
    shared_ends = Min (our_ends, their_ends)
    shared_spans = Sub (shared_ends, shared_starts)
    shared_sides = Relu (shared_spans)
    our_widths, our_heights = Split <num_outputs = 2> (our_sides)
    their_widths, their_heights = Split <num_outputs = 2> (their_sides)
    shared_widths, shared_heights = Split <num_outputs = 2> (shared_sides)
    our_areas = Mul (our_widths, our_heights)
    their_areas = Mul (their_widths, their_heights)
    shared = Mul (shared_widths, shared_heights)
    areas = Add (our_areas, their_areas)
    union = Sub (areas, shared)
    needed = Mul (union, class_iou)
    overlaps = Greater (shared, needed)
    passes = Greater (votes, threshold)
    agrees = And (overlaps, passes)
    squares = Mul (votes, votes)
    weights = Where (agrees, squares, origin)
    weighted = MatMul (weights, voter_boxes)
    totals = ReduceSum (weights, two)
    refined = Div (weighted, totals)
"""


class _Decoded(nn.Module):
    """Gives corners of [1, priors, 4] and scores of [1, classes, priors]."""

    def __init__(self, network: Network, signature: Signature) -> None:
        super().__init__()
        self.network, self.head = exportable(network), HEADS[signature.head]
        self.priors = nn.Buffer(torch.from_numpy(signature.prior_table))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        raw = flatten(torch, self.network(image), self.head)
        scores = raw[..., self.head.first_score :].mT.sigmoid()
        if self.head.objectness:
            scores = scores[:, 1:] * scores[:, :1]
        return decode_boxes(torch, raw, self.priors, self.head), scores


def end_to_end_graph(network: Network, signature: Signature) -> onnx.ModelProto:
    size, tiling = signature.size, signature.tiling
    of_tile = signature.replace(size=tiling.shape, tile=None)
    model = exported(
        _Decoded(network, of_tile).eval(),
        args=(torch.zeros(1, *tiling.shape.chw),),
        input_names=["image"],
        output_names=["boxes", "scores"],
        opset_version=OPSET,
    )
    inner = onnx.compose.add_prefix_graph(model.graph, "net_")
    text = _AROUND.substitute(
        threshold=signature.threshold, iou=NMS_IOU, cap=signature.max_detections, area=size.area,
        grey=GREY, scale=PIXEL_SCALE, **size._asdict(),
        prediction=_WHOLE if tiling.is_whole else _TILED,
        refinement=_VOTING if signature.voting else "refined = Identity (best_boxes)",
    )  # fmt: skip
    outer = host = onnx.parser.parse_graph(text)
    outer.initializer.extend(inner.initializer)
    if not tiling.is_whole:
        outer.initializer.extend(_tile_constants(tiling, of_tile.prior_table))
        (scan,) = (node for node in outer.node if node.op_type == "Scan")
        (host,) = (own.g for own in scan.attribute if own.name == "body")
    cut = 1 + [node.output[0] for node in host.node].index("net_image")
    for place, node in enumerate(inner.node, cut):
        host.node.insert(place, node)
    model.graph.CopyFrom(outer)
    return model


def _tile_constants(tiling: Tiling, priors: np.ndarray) -> list[onnx.TensorProto]:
    """Corners and the shape are down, then across. Parts are in their own tile's pixels."""
    corners = np.array([(own.left, own.top) for own in tiling.tiles], np.int64)
    parts = np.array([own.part for own in tiling.tiles]) - np.tile(corners, 2)
    constants = {
        "tile_corners": corners[:, ::-1],
        "tile_parts": parts.astype(np.float32),
        "tile_centres": priors[:, :2],
        "tile_shape": np.array(tiling.shape[::-1], np.int64),
        "tile_axes": np.array([2, 3], np.int64),
        "boxes_shape": np.array([0, -1, 4], np.int64),
        "scores_shape": np.array([0, 0, -1], np.int64),
    }
    return [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
