"""askew-n's losses, as pure functions without reduction."""

import math

from torch import Tensor
from torch.nn import functional as F

from askew.models.cells import decode, encode
from askew.models.overlap import paired_iou


def quality_focal(logits: Tensor, quality: Tensor) -> Tensor:
    """Quality focal loss (Li et al., "Generalized Focal Loss", 2020), with beta = 1."""
    entropy = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return entropy * (logits.sigmoid() - quality).abs()


def box_losses(codes: Tensor, cells: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the exact IoU of (N, 8) codes with (N, 5) target boxes, and their L1 error.

    Both depend on the target's shape alone, not on which side it calls `w`. The L1 term
    pulls where IoU has no slope: boxes that are apart, or long ones that cross.
    """
    wanted = encode(boxes, cells)
    error = (codes - wanted).abs()
    elongation = ((wanted[:, 2] - wanted[:, 3]) / math.log(2)).clamp(max=1)
    size_in_strides = wanted[:, 2:4].mean(1).exp()
    centre = error[:, :2].sum(1) * (2 / size_in_strides).clamp(max=1)
    angle = elongation * error[:, 4:6].sum(1) + (1 - elongation) * error[:, 6:].sum(1) / 2
    return paired_iou(boxes, decode(codes, cells)), centre + error[:, 2:4].sum(1) + angle
