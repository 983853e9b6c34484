"""What turns a region's features into classes and a box. Background is the last class."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from askew.models.rcnn.roi_align import BINS

_UNSURE = 0.05


class Head(nn.Module):
    """Two shared layers, then class logits and, if asked for, five deltas."""

    def __init__(self, width: int, classes: int, *, deltas: bool) -> None:
        super().__init__()
        self.first = nn.Linear(width * BINS**2, 4 * width)
        self.second = nn.Linear(4 * width, 4 * width)
        self.classify = nn.Linear(4 * width, classes + 1)
        self.place = nn.Linear(4 * width, 5) if deltas else None
        nn.init.xavier_uniform_(self.first.weight)
        nn.init.xavier_uniform_(self.second.weight)
        nn.init.normal_(self.classify.weight, std=0.01)
        if self.place:
            nn.init.normal_(self.place.weight, std=0.001)
        for layer in self.children():
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden = self.second(self.first(features.permute(0, 2, 3, 1).flatten(1)).relu()).relu()
        return self.classify(hidden).float(), self.place(hidden).float() if self.place else None


class Mixing(nn.Module):
    """Blends two heads' probabilities, by a learned share for each class (the paper's Table 3)."""

    def __init__(self, classes: int, *, only_if_unsure: bool) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.zeros(classes + 1))
        self.only_if_unsure = only_if_unsure

    def forward(self, rotated: Tensor, upright: Tensor) -> Tensor:
        """Take and return logits."""
        first = rotated.log_softmax(1) + F.logsigmoid(self.share)
        second = upright.log_softmax(1) + F.logsigmoid(-self.share)
        mixed = first + F.softplus(second - first)
        if not self.only_if_unsure:
            return mixed
        return torch.where(margin(rotated.softmax(1))[:, None] < _UNSURE, mixed, rotated)


def margin(probabilities: Tensor) -> Tensor:
    """Return how far each row's likeliest class leads the next."""
    top = probabilities.topk(2, 1).values
    return top[:, 0] - top[:, 1]


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def pde_loss(logits: Tensor, labels: Tensor, lambda_ce: float, lambda_pde: float) -> Tensor:
    """The paper's Eq. 7 for each row: cross-entropy, less the lead, plus the entropy."""
    logs = logits.log_softmax(1)
    probabilities = logs.exp()
    doubt = -margin(probabilities) - (probabilities * logs).sum(1)
    return lambda_ce * cross_entropy(logits, labels) + lambda_pde * doubt
