"""A timm backbone's four stages, and the feature pyramid on them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from askew.models.backbones import create_backbone, is_resnet
from askew.models.quick import quicken
from askew.support.errors import AskewError

_STRIDES = (4, 8, 16, 32)
_PROBE = (64, 96)


class Backbone(nn.Module):
    def __init__(self, name: str, *, pretrained: bool, frozen_norms: bool) -> None:
        super().__init__()
        self.body: Any = create_backbone(name, pretrained=pretrained, features_only=True)
        self.frozen_norms = frozen_norms
        self._channels_last = getattr(self.body, "output_fmt", None) == "NHWC"
        last_at = {stride: i for i, stride in enumerate(self.body.feature_info.reduction())}
        try:
            self._taken = [last_at[stride] for stride in _STRIDES]
            with torch.enable_grad():
                maps = self.eval()(torch.zeros(1, 3, *_PROBE))
            fits = [m.shape[2:] for m in maps] == [
                (_PROBE[0] // s, _PROBE[1] // s) for s in _STRIDES
            ]
        except (KeyError, AssertionError, RuntimeError):
            fits = False
        if not fits:
            raise AskewError(
                f"backbone={name}: does not give maps at strides 4, 8, 16 and 32 for any size of "
                "image. Choose one that does, such as a ResNet, ConvNeXt, RegNet or MobileNet."
            )
        self.channels = [level.shape[1] for level in maps]
        self._stem = _layers_behind(maps[0], self.body)
        quicken(self.body, is_resnet=is_resnet(name))
        self.train()

    def stem(self) -> nn.Module:
        """The layers up to stride 4: a ResNet's stem and first stage."""
        return nn.ModuleList(self._stem)

    def train(self, mode: bool = True) -> "Backbone":
        super().train(mode)
        for layer in self.modules():
            if self.frozen_norms and isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return [
            maps[i].permute(0, 3, 1, 2) if self._channels_last else maps[i] for i in self._taken
        ]


def _layers_behind(output: Tensor, body: nn.Module) -> list[nn.Module]:
    """Find the layers that `output` depends on. timm's families share no names for them."""
    weights = [weight for weight in body.parameters() if weight.requires_grad]
    slopes = torch.autograd.grad(output.sum(), weights, allow_unused=True)
    used = {weight for weight, slope in zip(weights, slopes, strict=True) if slope is not None}
    return [layer for layer in body.modules() if used.intersection(layer.parameters(recurse=False))]


class Pyramid(nn.Module):
    """The feature pyramid network (Lin et al., 2017), at strides 4 to 64."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in channels)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)
        for layer in (*self.lateral, *self.smooth):
            nn.init.xavier_uniform_(layer.get_parameter("weight"))
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        sums = [self.lateral[-1](maps[-1])]
        for i in reversed(range(len(maps) - 1)):
            sums.insert(0, self.lateral[i](maps[i]) + F.interpolate(sums[0], scale_factor=2.0))
        levels = [smooth(level) for smooth, level in zip(self.smooth, sums, strict=True)]
        return [*levels, F.max_pool2d(levels[-1], 1, 2)]
