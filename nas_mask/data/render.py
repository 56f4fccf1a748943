"""Paints a planned batch: with OpenCV on the CPU, and with tensor operations on a GPU."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nas_mask.data.augmentation import Augmentation
from nas_mask.data.shape import InputShape

_RED_BLUE, _GREEN, _OPAQUE = 0x00FF00FF, 0x0000FF00, -0x01000000
_SUBPIXELS = 16


def sample_views(pixels: Tensor, views: Tensor, offsets: Tensor, canvas: InputShape) -> Tensor:
    """Reads [batch, height, width] packed RGBA pixels from the cache, bilinearly."""
    return (gather_views if pixels.is_cuda else warp_views)(pixels, views, offsets, canvas)


def warp_views(pixels: Tensor, views: Tensor, offsets: Tensor, canvas: InputShape) -> Tensor:
    """Cell by cell. On a CPU that is about ten times as fast as `gather_views`."""
    batch, rows, columns = offsets.shape
    width, height = -(-canvas.width // columns), canvas.height // rows
    painted = np.empty((batch, canvas.height, canvas.width, 4), np.uint8)
    cache, terms, starts = pixels.numpy().view(np.uint8), views.numpy(), offsets.numpy()
    for cell in np.ndindex(batch, rows, columns):
        left, top = cell[2] * width, cell[1] * height
        affine, (across, down) = terms[cell][:6].reshape(2, 3).copy(), map(int, terms[cell][6:])
        affine[:, 2] += affine[:, :2] @ (left, top)
        image = cache[4 * starts[cell] :][: 4 * across * down].reshape(down, across, 4)
        window = painted[cell[0], top : top + height, left : left + width]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(image, affine, window.shape[1::-1], window, flags, cv2.BORDER_REPLICATE)
    return torch.from_numpy(painted.view(np.int32)[..., 0])


def gather_views(pixels: Tensor, views: Tensor, offsets: Tensor, canvas: InputShape) -> Tensor:
    """All cells at once, without a copy of any image and without waiting on the host.

    Pixels stay packed in 32-bit integers, where one multiplication weights two channels at once.
    """
    batch, rows, columns = offsets.shape
    cell_width = -(-canvas.width // columns)
    # Everything below broadcasts to [batch, rows, cell height, columns, cell width].
    terms = views[:, :, None, :, None].unbind(-1)
    xs = torch.arange(columns * cell_width, device=views.device).view(columns, cell_width)
    ys = torch.arange(canvas.height, device=views.device).view(rows, -1, 1, 1)

    def coordinate(affine: tuple[Tensor, ...], extent: Tensor) -> Tensor:
        along_x, along_y, origin = affine
        position = (along_x * xs + origin) * _SUBPIXELS + 0.5 + along_y * (ys * _SUBPIXELS)
        return torch.minimum(position.clamp_(min=0), (extent - 1) * _SUBPIXELS).int()

    x, y = coordinate(terms[0:3], terms[6]), coordinate(terms[3:6], terms[7])
    width = terms[6].int()
    index = torch.addcmul(x >> 4, y >> 4, width).long().add_(offsets[:, :, None, :, None])
    right, down = x.bitwise_and_(15), y.bitwise_and_(15)
    left, up = _SUBPIXELS - right, _SUBPIXELS - down
    # Each channel starts at half a level, so that the shifts below round.
    red_blue, green = torch.full_like(x, 0x00800080), torch.full_like(x, 0x00008000)
    for row_weight in (up, down):
        for column, column_weight in ((pixels, left), (pixels[1:], right)):
            tap = column.expand(batch, -1).gather(1, index.view(batch, -1)).view_as(x)
            weight = row_weight * column_weight
            red_blue.addcmul_(tap & _RED_BLUE, weight)
            green.addcmul_(tap.bitwise_and_(_GREEN), weight)
        if row_weight is up:
            index += width.long()
    packed = red_blue.bitwise_right_shift_(8).bitwise_and_(_RED_BLUE)
    packed |= green.bitwise_right_shift_(8).bitwise_and_(_GREEN)
    packed |= _OPAQUE
    return packed.view(batch, canvas.height, -1)[..., : canvas.width].contiguous()


def to_inputs(packed: Tensor, colours: Tensor, blends: Tensor, settings: Augmentation) -> Tensor:
    """Turns packed pixels into [batch, 3, height, width] inputs, in channels-last order."""
    batch, height, width = packed.shape
    channels = packed.view(torch.uint8).view(batch, -1, 4).to(colours.dtype)
    images = torch.bmm(channels, colours).view(batch, height, width, 3).permute(0, 3, 1, 2)
    mixup, blur = blends.to(images.dtype)[:, :, None, None, None].unbind(1)
    if settings.blur:
        images = images.lerp(functional.avg_pool2d(images, 3, 1, 1), blur)
    if settings.mixup:
        images = images.lerp(images.roll(1, 0), mixup)
    return images
