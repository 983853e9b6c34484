"""A scene seen at another scale."""

import math

import numpy as np
from PIL import Image

from askew.scenes.scene import Scene, Window


class ScaledScene:
    """Has `scale` pixels for each of its source's, along both axes. It is on no map."""

    georeference = None

    def __init__(self, source: Scene, scale: float) -> None:
        self._source, self._scale = source, scale
        self.width, self.height = (scaled(side, scale) for side in (source.width, source.height))

    def read(self, window: Window) -> np.ndarray:
        if self._scale == 1:
            return self._source.read(window)
        limits = (self._source.width, self._source.height)
        box = np.minimum(window.bounds.reshape(2, 2) / self._scale, limits)
        # The filter reaches past the window, and must find the same pixels there as its neighbour.
        margin = math.ceil(1 / self._scale) + 1
        low = np.maximum(box[0].astype(int) - margin, 0)
        high = np.minimum(box[1].astype(int) + margin + 1, limits)
        image = Image.fromarray(self._source.read(Window(*low.tolist(), *(high - low).tolist())))
        size, inner = (window.width, window.height), tuple((box - low).ravel().tolist())
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR, inner))


def scaled(side: int, scale: float) -> int:
    return max(1, int(side * scale))
