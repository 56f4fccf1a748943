"""What the numbers in a YOLO row mean: a box, a polygon or a pose, and maybe a confidence."""

from collections.abc import Sequence

import cv2
import numpy as np

from nas_mask.data.readers.listing import Corners
from nas_mask.data.readers.outlines import centred

_SAMPLE, _MOST = 2000, 0.9


def corners_of(numbers: Sequence[float], keypoint_values: int) -> Corners:
    """`numbers` follow the class. A pose has `keypoint_values` of them after its box."""
    count = len(numbers)
    has_confidence = count > 4 and 0 <= numbers[-1] <= 1
    if count - 4 in (0, keypoint_values) or (has_confidence and count - 5 in (0, keypoint_values)):
        return centred(*numbers[:4])
    if keypoint_values:
        raise ValueError(
            f"{count + 1} values do not fit kpt_shape, which needs {keypoint_values + 5}"
        )
    if count < 6 or (count % 2 and not has_confidence):
        raise ValueError(f"{count + 1} values are neither a box (class x y w h) nor a polygon")
    xs, ys = numbers[: count - count % 2 : 2], numbers[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def guess_keypoint_values(rows: Sequence[Sequence[float]]) -> int:
    """How many numbers follow each box if these rows are poses, and 0 if they are not.

    All poses of a set are as long as each other, and their keypoints lie in their boxes.
    """
    long = [row for row in rows if len(row) > 5]
    if len({len(row) for row in long}) != 1:
        return 0
    table = np.nan_to_num(np.array(long[:: len(long) // _SAMPLE + 1]).clip(-9, 9))
    count = table.shape[1] - 4
    for values, depth in ((count, 3), (count, 2), (count - 1, 3), (count - 1, 2)):
        if values and not values % depth:
            points = table[:, 4 : 4 + values].reshape(len(table), -1, depth)
            if _are_poses(table[:, :2], table[:, 2:4], points):
                return int(values)
    return 0


def _are_poses(centres: np.ndarray, sides: np.ndarray, keypoints: np.ndarray) -> bool:
    points, flags = keypoints[..., :2], keypoints[..., 2:]
    if flags.size and np.isin(flags, (0, 1, 2)).all() and (flags.size > 2 or (flags == 2).any()):
        return True
    # A model writes a confidence in a flag's place, and is sure of some keypoint.
    if flags.size and np.median(flags.max(axis=(1, 2))) < 0.9:
        return False
    seen = points.max(axis=2) > 0
    inside = (abs(points - centres[:, None]) <= 0.65 * sides[:, None] + 0.01).all(axis=2)
    fits = (abs(centres - 0.5) + sides / 2 <= 0.53).all(axis=1)
    if (fits & ((inside | ~seen).mean(axis=1) >= 0.75)).mean() < _MOST:
        return False
    # A small polygon passes too, since its first two points make a large box around it. But its
    # second point, which would be the box's sides, then lies by the others.
    others = np.concatenate(
        [centres[:, None], np.where(seen[..., None], points, centres[:, None])], 1
    )
    low, high = others.min(axis=1), others.max(axis=1)
    reach = (high - low).max(axis=1, keepdims=True)
    is_vertex = ((sides >= low - reach) & (sides <= high + reach)).all(axis=1)
    if keypoints.shape[1:] == (2, 2):  # an oriented box is a parallelogram
        skew = abs(centres + points[:, 0] - sides - points[:, 1]).max(axis=1)
        if (skew < 0.002).mean() > 0.5:
            return False
    if is_vertex.mean() < _MOST or not seen.all():  # a hidden keypoint lies at 0, 0
        return True
    # Both readings fit. Keypoints fill their box, and do not trace an outline with it.
    fill = np.median(((high - low) / np.maximum(sides, 1e-6)).mean(axis=1))
    outlines = np.concatenate([centres[:, None], sides[:, None], points], 1).astype(np.float32)
    solid = [cv2.contourArea(o) > 0.8 * cv2.contourArea(cv2.convexHull(o)) for o in outlines]
    return bool(fill >= 0.5 and np.mean(solid) < _MOST / 2)
