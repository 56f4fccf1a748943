"""Our gradients of depthwise convolutions, against torch's."""

import copy

import pytest
import torch
from torch import nn

from nas_mask.training.depthwise import speed_up_depthwise

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("side", [(8, 8), (9, 14)])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1), (9, 2)])
@pytest.mark.parametrize("mixed", [False, True])
def test_gradients_are_torchs(kernel, stride, side, mixed):
    torch.manual_seed(0)
    usual = nn.Conv2d(24, 24, kernel, stride, kernel // 2, groups=24, bias=False)
    speed_up_depthwise(ours := copy.deepcopy(usual))
    assert type(ours) is not nn.Conv2d and ours.state_dict().keys() == {"weight"}
    x = torch.randn(2, 24, *side).contiguous(memory_format=torch.channels_last).requires_grad_()
    upstream = torch.randn_like(expected := usual(x))
    with torch.autocast("cpu", enabled=mixed):
        found = ours(x)
    pairs = zip(
        (found.float(), *torch.autograd.grad(found, [x, ours.weight], upstream)),
        (expected, *torch.autograd.grad(expected, [x, usual.weight], upstream)),
        strict=True,
    )
    for own, torchs in pairs:
        assert (own - torchs).norm() < (0.01 if mixed else 1e-5) * torchs.norm()


def test_other_convolutions_are_left_alone():
    others = nn.Sequential(
        nn.Conv2d(8, 8, 3, 1, 1, groups=8, bias=False),
        nn.Conv2d(8, 8, 5, 1, 2, bias=False),
        nn.Conv2d(8, 8, 5, 1, 4, dilation=2, groups=8, bias=False),
        nn.Conv2d(8, 8, 5, 1, 2, groups=8),
    )
    speed_up_depthwise(others)
    assert {type(own) for own in others} == {nn.Conv2d}
