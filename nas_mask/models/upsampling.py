"""Ways to double a feature map's resolution, each built from a channel count and an activation."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

from nas_mask.models.layers import Conv


class Carafe(nn.Module):
    """Reassembles each output pixel from its 5x5 source neighbourhood, with predicted weights."""

    KERNEL = 5

    def __init__(self, channels: int, activation: str) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            Conv(channels, 64, 1, activation), Conv(64, 4 * self.KERNEL**2, 3, None)
        )

    def forward(self, x: Tensor) -> Tensor:
        logits = self.encoder(x)
        return self._by_matmul(x, logits) if self.training else self._by_shifts(x, logits)

    def _by_matmul(self, x: Tensor, logits: Tensor) -> Tensor:
        """The fast form to train: a few large operations."""
        batch, channels, height, width = x.shape
        size = self.KERNEL
        weights = logits.permute(0, 2, 3, 1).reshape(-1, size**2, 4).softmax(1)
        padded = functional.pad(x, [size // 2] * 4).permute(0, 2, 3, 1)
        windows = padded.unfold(1, size, 1).unfold(2, size, 1).permute(0, 1, 2, 4, 5, 3)
        pixels = weights.mT.to(x.dtype) @ windows.reshape(-1, size**2, channels)
        pixels = pixels.view(batch, height, width, 2, 2, channels).transpose(2, 3)
        return pixels.reshape(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)

    def _by_shifts(self, x: Tensor, logits: Tensor) -> Tensor:
        """The same function in the form that is fastest in ONNX Runtime and ncnn."""
        weights = functional.pixel_shuffle(logits, 2).softmax(1)
        height, width = 2 * int(x.shape[2]), 2 * int(x.shape[3])
        source = functional.pad(functional.interpolate(x, scale_factor=2.0), [self.KERNEL - 1] * 4)
        total = None
        for place in range(self.KERNEL**2):
            top, left = (2 * part for part in divmod(place, self.KERNEL))
            window = source[:, :, top : top + height, left : left + width]
            term = window * weights[:, place : place + 1]
            total = term if total is None else total + term
        assert total is not None
        return total


UPSAMPLERS: dict[str, Callable[[int, str], nn.Module]] = {
    "nearest": lambda channels, activation: nn.Upsample(scale_factor=2.0, mode="nearest"),
    "bilinear": lambda channels, activation: nn.Upsample(scale_factor=2.0, mode="bilinear"),
    "carafe": Carafe,
}
