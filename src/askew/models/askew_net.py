"""askew's own single-stage network: an ImageNet MobileNet, a top-down neck, three heads.

It is all convolution and ReLU, which fuses and quantises well, and it has no global
attention, so it takes a window of any size.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from askew.card import Running
from askew.models import cells as coding
from askew.models.backbones import create_backbone
from askew.models.losses import box_losses, quality_focal
from askew.models.network import Architecture, Network, Targets
from askew.support.settings import require

_PRIOR = 0.005
_BUSY_CROP = 32
"""A crop with more positive cells than this is weighted down, lest car parks drown out all else."""


@dataclass(frozen=True, kw_only=True)
class AskewSettings:
    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    widths: tuple[int, ...] = (48, 96, 128)
    """Channels of the neck and heads at strides 8, 16 and 32."""
    iou_weight: float = 1.5
    l1_weight: float = 0.4
    sharpness: float = 2.0
    """Multiplies the class logits at inference, which changes no ranking. Focal loss leaves
    scores bunched towards 0.5; doubled, 0.25 is near the best F1 and empty ground is below 0.02."""

    def __post_init__(self) -> None:
        require(
            self.backbone.startswith("mobilenetv4_conv"),
            f"backbone={self.backbone}: give one of timm's mobilenetv4_conv models.",
        )
        require(self.sharpness > 0, "sharpness must be above 0.")
        require(len(self.widths) == 3 and min(self.widths) > 0, "widths: give three, as 48,96,128.")


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Neck(nn.Module):
    def __init__(self, channels: list[int], widths: tuple[int, ...]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(_conv(c, w, 1) for c, w in zip(channels, widths, strict=True))
        self.narrow = nn.ModuleList(_conv(widths[i + 1], widths[i], 1) for i in range(2))
        self.mix = nn.ModuleList(_conv(width, width, 3) for width in widths)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = [self.mix[2](self.lateral[2](features[2]))]
        for i in (1, 0):
            above = F.interpolate(self.narrow[i](levels[0]), scale_factor=2.0)
            levels.insert(0, self.mix[i](self.lateral[i](features[i]) + above))
        return levels


class Head(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.body = _conv(width, width, 3)
        self.out = nn.Conv2d(width, coding.CODE_SIZE + classes, 1)
        start = [0, 0, 1.5, 1, 0.3, 0, 0.3, 0] + [math.log(_PRIOR / (1 - _PRIOR))] * classes
        nn.init.normal_(self.out.weight, std=0.01)
        self.out.bias = nn.Parameter(torch.tensor(start))

    def forward(self, level: Tensor) -> Tensor:
        return self.out(self.body(level))


class AskewNet(Network):
    def __init__(self, classes: int, settings: AskewSettings, pretrained: bool) -> None:
        super().__init__()
        self.settings = settings
        source = create_backbone(settings.backbone, pretrained=pretrained)
        self.stem = nn.Sequential(source.conv_stem, source.bn1, source.blocks[0])
        # The fifth stage only widens the features for ImageNet's classifier.
        self.stages = nn.ModuleList(source.blocks[1:4])
        channels = [
            [m for m in stage.modules() if isinstance(m, nn.Conv2d)][-1].out_channels
            for stage in self.stages
        ]
        self.neck = Neck(channels, settings.widths)
        self.heads = nn.ModuleList(Head(width, classes) for width in settings.widths)

    def parts(self) -> dict[str, nn.Module]:
        backbone = nn.ModuleList([self.stem, self.stages])
        return {"stem": self.stem, "backbone": backbone, "neck": self.neck, "heads": self.heads}

    def output_layers(self) -> list[nn.Module]:
        return [head.get_submodule("out") for head in self.heads]

    def class_layers(self) -> dict[nn.Module, int]:
        return dict.fromkeys(self.output_layers(), coding.CODE_SIZE)

    def _outputs(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (B, N, 8) codes, (B, N, classes) logits and the (N, 3) cells, in float32."""
        x, features = self.stem(self.normalise(images)), []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        maps = [head(level) for head, level in zip(self.heads, self.neck(features), strict=True)]
        rows = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1).float()
        return rows[..., : coding.CODE_SIZE], rows[..., coding.CODE_SIZE :], coding.grid(maps)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        codes, logits, cells = self._outputs(images)
        return coding.decode(codes, cells), (logits * self.settings.sharpness).sigmoid()

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        codes, logits, cells = self._outputs(images)
        batch, height, width, _ = images.shape
        image, boxes, labels = (column[~targets.ignored] for column in targets[:3])
        cell, target = coding.assign(boxes, image, cells, height, width)
        image, boxes, labels = image[target], boxes[target], labels[target]
        iou, l1 = box_losses(codes[image, cell], cells[cell], boxes)

        quality = torch.zeros_like(logits)
        quality[image, cell, labels] = iou.detach()
        counted = torch.ones_like(logits)
        cut_image, cut_boxes, cut_labels = (column[targets.ignored] for column in targets[:3])
        cut, under = torch.nonzero(coding.distance(cut_boxes[:, None], cells) < 1).unbind(1)
        counted[cut_image[cut], under, cut_labels[cut]] = 0
        counted[image, cell, labels] = 1

        positives = torch.bincount(image, minlength=batch)
        weight = (_BUSY_CROP / positives.clamp(min=_BUSY_CROP)).sqrt()
        weight = weight / (weight * positives).sum().clamp(min=4 * batch)
        return {
            "class": ((quality_focal(logits, quality) * counted).sum((1, 2)) * weight).sum() * 2,
            "iou": ((1 - iou) * weight[image]).sum() * self.settings.iou_weight,
            "l1": (l1 * weight[image]).sum() * self.settings.l1_weight,
        }


ASKEW_N = Architecture(
    name="askew-n",
    build=AskewNet,
    settings=AskewSettings(),
    running=Running(stride=32, window=2048, max_window=8192, overlap=256, nms_iou=0.2),
)
