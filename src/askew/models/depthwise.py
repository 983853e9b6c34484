"""A quicker gradient for wide depthwise kernels on the CPU.

For the weights of a kernel wider than 3, oneDNN multiplies matrices for each image and channel
apart, which on many small crops takes a quarter of a step.
"""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LARGEST_MAP = 7


def quicken_depthwise(network: nn.Module) -> None:
    """Convert a network's wide depthwise layers in place. Their weights stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.weight.shape[1] == 1 and layer.kernel_size[0] > 3:
            plain = layer.bias is None and layer.dilation == (1, 1)
            if plain and layer.groups == layer.out_channels:
                layer.__class__ = _Depthwise


class _Depthwise(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and max(x.shape[2:]) <= _LARGEST_MAP * self.stride[0]):
            return super().forward(x)
        return _Convolve.apply(x, self.weight.to(x.dtype), self.stride, self.padding)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        context.save_for_backward(x, weight)
        context.form = stride, padding
        with torch.autocast("cpu", enabled=False):
            return F.conv2d(x, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding) = context.saved_tensors, context.form
        form = (stride, padding, (1, 1), False, (0, 0), len(weight))
        by_input = torch.ops.aten.convolution_backward(
            slope, x, weight, None, *form, (True, False, False)
        )[0]
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, *[padding[1]] * 2, *[padding[0]] * 2))
        seen = padded.unfold(1, weight.shape[2], stride[0]).unfold(2, weight.shape[3], stride[1])
        slope = slope.permute(0, 2, 3, 1).contiguous()
        taps = itertools.product(*map(range, weight.shape[2:]))
        sums = [(seen[..., i, j] * slope).flatten(0, 2).sum(0) for i, j in taps]
        return by_input, torch.stack(sums, 1).view(weight.shape), None, None
