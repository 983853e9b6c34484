"""What every source of pixels offers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from askew.scenes.georeference import Georeference

PADDING = 114
"""The grey that stands for ground outside a scene, in training and in detection."""


class Window(NamedTuple):
    """An upright rectangle of whole scene pixels."""

    x: int
    y: int
    width: int
    height: int

    @property
    def bounds(self) -> np.ndarray:
        """Left, top, right and bottom."""
        return np.array([self.x, self.y, self.x + self.width, self.y + self.height])


class Scene(Protocol):
    width: int
    height: int

    @property
    def georeference(self) -> Georeference | None: ...

    def read(self, window: Window) -> np.ndarray:
        """Return (height, width, 3) uint8 RGB for a window inside the scene.

        Any thread may call this. The result may be a view: do not write to it.
        """
        ...


def whole(scene: Scene) -> Window:
    return Window(0, 0, scene.width, scene.height)
