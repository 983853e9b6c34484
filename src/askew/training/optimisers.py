"""A phase's optimiser, and the moving average of the weights."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from askew.models.network import Network
from askew.training.recipes import Phase


class Muon(Optimizer):
    """Momentum made orthogonal (Jordan et al., 2024), for dense convolutions and linear layers.

    Updates are scaled to the size of AdamW's (Liu et al., 2025), so both share a rate.
    PyTorch's own takes only matrices and iterates in bf16, which is slow on most CPUs.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (p for p in group["params"] if p.grad is not None):
                state = self.state[weight]
                if not state:
                    state["velocity"] = torch.zeros_like(weight)
                state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                update = weight.grad.lerp(state["velocity"], group["momentum"]).flatten(1)
                size = 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_orthogonal(update).reshape(weight.shape), alpha=group["lr"] * size)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1 by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def build_optimisers(network: Network, phase: Phase) -> list[Optimizer]:
    """Cover the unfrozen weights. A group's `lr_scale` is its multiple of the phase's rate."""
    backbone = set(network.parts().get("backbone", nn.Identity()).parameters())
    hidden = {
        layer.weight
        for layer in set(network.modules()) - set(network.output_layers())
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)
        if min(len(layer.weight), layer.weight[0].numel()) <= (phase.muon_width or math.inf)
    }
    groups: dict[tuple[bool, bool, bool], dict[str, Any]] = {}
    for weight in (p for p in network.parameters() if p.requires_grad):
        decays = weight.ndim > 1 or phase.decay_all
        key = (phase.optimiser == "muon" and weight in hidden, weight in backbone, decays)
        scale = phase.backbone_lr if key[1] else 1.0
        fresh = {"params": [], "lr_scale": scale, "weight_decay": phase.weight_decay * key[2]}
        groups.setdefault(key, fresh)["params"].append(weight)
    matrices = [group for key, group in groups.items() if key[0]]
    others = [group for key, group in groups.items() if not key[0]]
    optimisers: list[Optimizer] = []
    if matrices:
        optimisers.append(Muon(matrices, {"lr": phase.lr, "momentum": phase.momentum}))
    if others and phase.optimiser == "sgd":
        optimisers.append(SGD(others, phase.lr, phase.momentum))
    elif others:
        optimisers.append(AdamW(others, phase.lr, (phase.momentum, 0.99), fused=True))
    return optimisers


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, decay: float, count: int) -> None:
    """Move `average` towards `network`, quickly while `count` earlier updates are few."""
    share = 1 - min(decay, count / (count + 15))
    for pair in (
        (average.parameters(), network.parameters()),
        (average.buffers(), network.buffers()),
    ):
        for old, new in zip(*pair, strict=True):
            if old.is_floating_point():
                old.lerp_(new, share)
            else:
                old.copy_(new)
