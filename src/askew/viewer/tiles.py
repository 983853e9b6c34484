"""A scene as a pyramid of JPEG tiles, each made when it is first asked for."""

import io
import itertools
import math
import weakref
from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from askew.scenes.scene import Scene

TILE = 512
_DIRECT = 4
"""A tile that would need this many times its side in pixels, or fewer, is read in one piece."""
_KEPT_TILES = 2048


def in_colour(pixels: np.ndarray) -> Image.Image:
    """Show the first three channels, or the first alone if there are fewer."""
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    return Image.fromarray(np.ascontiguousarray(shown)).convert("RGB")


def to_jpeg(image: Image.Image, subsampling: str = "4:2:0") -> bytes:
    data = io.BytesIO()
    image.save(data, "JPEG", quality=85, subsampling=subsampling)
    return data.getvalue()


class Pyramid:
    """Level 0 has the scene's own pixels, and each one up to `top` halves them."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.top = max(0, math.ceil(math.log2(max(scene.width, scene.height) / TILE)))
        # Through a proxy, as a cycle would keep a decoded scene in memory after its last use.
        self.tile = lru_cache(_KEPT_TILES)(partial(Pyramid._tile, weakref.proxy(self)))

    def size(self, level: int) -> tuple[int, int]:
        return -(-self.scene.width >> level), -(-self.scene.height >> level)

    def has(self, level: int, x: int, y: int) -> bool:
        return level <= self.top and bool(np.less((x * TILE, y * TILE), self.size(level)).all())

    def places(self, level: int) -> Iterator[tuple[int, ...]]:
        return itertools.product([level], *(range(-(-side // TILE)) for side in self.size(level)))

    def _tile(self, level: int, x: int, y: int) -> bytes:
        width, height = self.size(level)
        size = min(TILE, width - x * TILE), min(TILE, height - y * TILE)
        limits = (self.scene.width, self.scene.height) * 2
        bounds = np.minimum(np.array([x, y, x + 1, y + 1]) * (TILE << level), limits)
        if not self.scene.covers(bounds):
            return to_jpeg(Image.new("RGB", size))
        if 1 << level <= _DIRECT * self.scene.reduction:
            return to_jpeg(in_colour(self.scene.sample(bounds, size)))
        # Without overviews, every level then shares one reading of the scene.
        joined = Image.new("RGB", (2 * TILE, 2 * TILE))
        for down, right in itertools.product(range(2), repeat=2):
            if self.has(*(place := (level - 1, 2 * x + right, 2 * y + down))):
                joined.paste(Image.open(io.BytesIO(self.tile(*place))), (right * TILE, down * TILE))
        across, along = (bounds[2:] - bounds[:2]) / (1 << level - 1)
        return to_jpeg(joined.resize(size, Image.Resampling.BOX, (0, 0, across, along)))

    def picture(self, level: int) -> Image.Image:
        whole = Image.new("RGB", self.size(level))
        for place in self.places(level):
            whole.paste(
                Image.open(io.BytesIO(self.tile(*place))), (place[1] * TILE, place[2] * TILE)
            )
        return whole
