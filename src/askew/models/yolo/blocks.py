"""The blocks that YOLO11 is built of."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_KEY, _VALUE = 32, 64
"""Channels of one attention head's queries and keys, and of its values."""


def conv(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    *,
    stride: int = 1,
    groups: int = 1,
    linear: bool = False,
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03),
        nn.Identity() if linear else nn.SiLU(),
    )


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def bottleneck(width: int, hidden: int) -> Residual:
    return Residual(conv(width, hidden, 3), conv(hidden, width, 3))


class C3k(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.deep = nn.Sequential(conv(width, half), bottleneck(half, half), bottleneck(half, half))
        self.short = conv(width, half)
        self.join = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.deep(x), self.short(x)], 1))


class C3k2(nn.Module):
    """Half of the channels pass a chain of units, and every link of it is kept."""

    def __init__(self, inputs: int, outputs: int, hidden: int, repeats: int, *, c3k: bool) -> None:
        super().__init__()
        self.split = conv(inputs, 2 * hidden)
        self.units = nn.ModuleList(
            C3k(hidden) if c3k else bottleneck(hidden, hidden // 2) for _ in range(repeats)
        )
        self.join = conv((2 + repeats) * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        kept = [self.split(x)]
        x = _compact(kept[0].chunk(2, 1)[1])
        for unit in self.units:
            kept.append(x := unit(x))
        return self.join(torch.cat(kept, 1))


class Sppf(nn.Module):
    """Three chained 5 x 5 maxima, which reach over 5, 9 and 13 cells."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = conv(width, width // 2)
        self.join = conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.narrow(x)]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        return self.join(torch.cat(pooled, 1))


class Attention(nn.Module):
    """Every position attends to all others. A depthwise filter of the values adds position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = conv(width, 2 * width, linear=True)
        self.local = conv(width, width, 3, groups=width, linear=True)
        self.out = conv(width, width, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        batch, width, rows, columns = x.shape

        def as_map(heads: Tensor) -> Tensor:
            return heads.transpose(1, 2).reshape(batch, rows, columns, width).permute(0, 3, 1, 2)

        tokens = self.project(x).permute(0, 2, 3, 1)
        heads = tokens.reshape(batch, rows * columns, width // _VALUE, -1).transpose(1, 2)
        query, key, value = heads.split([_KEY, _KEY, _VALUE], 3)
        shares = (query @ key.transpose(2, 3) * _KEY**-0.5).softmax(3)
        return self.out(as_map(shares @ value) + self.local(as_map(value)))


class C2Psa(nn.Module):
    """Half of the channels pass blocks of attention and feed-forward layers."""

    def __init__(self, width: int, repeats: int) -> None:
        super().__init__()
        half = width // 2
        self.split = conv(width, width)
        self.blocks = nn.Sequential()
        for _ in range(repeats):
            self.blocks.append(Residual(Attention(half)))
            self.blocks.append(Residual(conv(half, width), conv(width, half, linear=True)))
        self.join = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.split(x).chunk(2, 1)
        return self.join(torch.cat([first, self.blocks(_compact(second))], 1))


def _compact(x: Tensor) -> Tensor:
    """Copy a slice of channels once, where each of its readers would copy it otherwise."""
    return x.contiguous(memory_format=torch.channels_last)
