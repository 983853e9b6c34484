"""How a model is trained: its crops, and one or more phases."""

import math
from dataclasses import dataclass, field
from typing import Literal

from askew.support.errors import AskewError
from askew.support.settings import require


@dataclass(frozen=True, kw_only=True)
class Cropping:
    crop: int = 384
    """Side of a training crop, in pixels."""
    background: float = 0.15
    """Share of crops placed at random rather than around an object."""
    upright: float = 0.4
    """Share of crops turned only by quarter turns; the rest take any angle."""
    min_zoom: float = 0.6
    max_zoom: float = 1.5
    colour: float = 1.0
    """Strength of the changes to brightness, contrast, colour and sharpness."""

    def __post_init__(self) -> None:
        require(self.crop >= 64, "crop must be at least 64.")
        require(0 <= self.background <= 1, "background must be from 0 to 1.")
        require(0 <= self.upright <= 1, "upright must be from 0 to 1.")
        require(0.1 <= self.min_zoom <= self.max_zoom, "min_zoom must be from 0.1 to max_zoom.")
        require(0 <= self.colour <= 2, "colour must be from 0 to 2.")


@dataclass(frozen=True, kw_only=True)
class Phase:
    """A stretch of training with its own optimiser, schedule and frozen parts."""

    share: float = 1.0
    """Its length, relative to the other phases."""
    frozen: tuple[str, ...] = ()
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    lr: float = 2e-3
    backbone_lr: float = 0.5
    """The backbone's rate, as a multiple of `lr`."""
    momentum: float = 0.9
    weight_decay: float = 0.05
    warmup: float = 0.02
    """Share of the phase over which the rate rises from nothing."""
    schedule: Literal["linear", "cosine", "steps"] = "linear"
    final_lr: float = 0.02
    """Where `linear` and `cosine` end, as a multiple of `lr`."""
    drops: tuple[float, ...] = (2 / 3, 11 / 12)
    """Shares of the phase at which `steps` divides the rate by ten."""

    def __post_init__(self) -> None:
        require(self.share > 0 and self.lr > 0, "share and lr must be above 0.")
        require(0 < self.momentum < 1, "momentum must lie between 0 and 1.")
        require(
            min(self.backbone_lr, self.weight_decay, self.warmup, self.final_lr) >= 0,
            "backbone_lr, weight_decay, warmup and final_lr cannot be negative.",
        )

    def rate(self, done: float) -> float:
        """Return the learning rate when a share `done` of the phase has passed."""
        if self.schedule == "steps":
            factor = 0.1 ** sum(done >= drop for drop in self.drops)
        else:
            left = 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
            factor = self.final_lr + (1 - self.final_lr) * left
        rising = min(1.0, 0.01 + done / self.warmup) if self.warmup else 1.0
        return self.lr * factor * rising


@dataclass(frozen=True, kw_only=True)
class Recipe:
    phases: tuple[Phase, ...] = (Phase(),)
    cropping: Cropping = field(default_factory=Cropping)
    epochs: int = 12
    epoch_steps: int | None = None
    """By default, enough steps to see as many pixels as the data has, and at least 50."""
    batch: int = 8
    """Crops a step, in each process."""
    clip: float = 10.0
    """The largest gradient norm."""
    averaging: float = 0.998
    """Decay of the moving average of the weights, which is what is validated and saved."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    holdout: float = 0.1
    """Share of the scenes kept for validation when no validation set is given."""
    validations: int = 6

    def __post_init__(self) -> None:
        counts = (self.epochs, self.batch, self.validations, len(self.phases))
        require(min(counts) >= 1, "epochs, batch and validations must be at least 1.")
        require(
            self.epoch_steps is None or self.epoch_steps >= 1, "epoch_steps must be at least 1."
        )
        require(self.clip > 0, "clip must be above 0.")
        require(0 <= self.averaging < 1, "averaging must be from 0 to below 1.")
        require(0 < self.holdout <= 0.5, "holdout must be above 0 and at most 0.5.")

    def phase_at(self, done: float) -> tuple[int, float]:
        """Return the phase at a share `done` of the run, and the share of it that has passed."""
        left = done * sum(phase.share for phase in self.phases)
        for index, phase in enumerate(self.phases):
            if left < phase.share:
                return index, left / phase.share
            left -= phase.share
        return len(self.phases) - 1, 1.0


def recipe_named(name: str, architecture: str, *, pretrained: bool) -> Recipe:
    if name != "fast":
        raise AskewError(f"{architecture} has no {name!r} recipe. Use --recipe fast.")
    # The stem has few weights but the largest activations: freezing it saves a third of a step.
    return Recipe(phases=(Phase(frozen=("stem",)) if pretrained else Phase(backbone_lr=1.0),))
