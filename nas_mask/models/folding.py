"""A network for inference, with its batch norms folded into the convolutions."""

import copy

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from nas_mask.models.layers import Conv
from nas_mask.models.network import Network


def folded(network: Network) -> Network:
    """A copy. timm's norms are left alone, because some carry the activation."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, Conv) and isinstance(norm := module[1], nn.BatchNorm2d):
            convolution = module[0]
            assert isinstance(convolution, nn.Conv2d)
            module[0], module[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return network
