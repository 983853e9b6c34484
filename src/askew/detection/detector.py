"""What the scene pipeline needs from a network and its runtime."""

from typing import Protocol

import numpy as np

from askew.card import Card
from askew.geometry.boxes import Boxes


class Detector(Protocol):
    card: Card
    lanes: int
    """How many calls may run at once."""

    def __call__(self, windows: np.ndarray, score: float) -> list[Boxes]:
        """Return each window's candidates that reach `score`, in its pixels, before any NMS.

        `windows` is (B, H, W, C) uint8, with sides that are multiples of the card's stride.
        """
        ...
