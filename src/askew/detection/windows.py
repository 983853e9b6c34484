"""The plan of windows that covers a scene."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from askew.card import Running
from askew.scenes.scaled import scaled
from askew.scenes.scene import Window
from askew.support.settings import require


class Tile(NamedTuple):
    window: Window
    core: tuple[float, float, float, float]
    """Left, top, right and bottom of the ground that this window sees best. Cores abut."""
    scale: float = 1.0
    """Both are in pixels of the scene resized by this."""


@dataclass(frozen=True, kw_only=True)
class Tiling:
    window: int
    """The largest side of a window, a multiple of `stride`."""
    overlap: int
    stride: int
    scales: tuple[float, ...] = (1.0,)

    @classmethod
    def for_model(
        cls, running: Running, window: int | None = None, overlap: int | None = None
    ) -> "Tiling":
        """Take the model's wishes, except where `window` or `overlap` is given."""
        window = running.window if window is None else window
        least, most = 2 * running.stride, running.max_window
        require(least <= window <= most, f"window={window}: this model takes {least} to {most} px.")
        window -= window % running.stride
        if overlap is None:
            overlap = (
                running.overlap if window >= running.window else min(running.overlap, window // 3)
            )
        most = window * 3 // 4
        require(0 <= overlap <= most, f"overlap={overlap}: give 0 to {most} px for this window.")
        return cls(window=window, overlap=overlap, stride=running.stride, scales=running.scales)

    def plan(self, width: int, height: int) -> list[Tile]:
        """Cover each scale, row by row, with the fewest and then the smallest equal windows."""
        return [
            Tile(Window(x, y, w, h), (left, top, right, bottom), scale)
            for scale in self.scales
            for y, h, top, bottom in self._spans(scaled(height, scale))
            for x, w, left, right in self._spans(scaled(width, scale))
        ]

    def _spans(self, length: int) -> list[tuple[int, int, float, float]]:
        """Return each window's start and size on one axis, and its core's start and end."""
        if length <= self.window:
            return [(0, length, 0, length)]
        count = math.ceil((length - self.overlap) / (self.window - self.overlap))
        size = self.padded(math.ceil((length + (count - 1) * self.overlap) / count))
        starts = [(length - size) * i // (count - 1) for i in range(count)]
        cuts = [0, *((starts[i] + size + starts[i + 1]) / 2 for i in range(count - 1)), length]
        return [(start, size, cuts[i], cuts[i + 1]) for i, start in enumerate(starts)]

    def padded(self, side: int) -> int:
        return side + -side % self.stride
