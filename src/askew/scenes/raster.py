"""Scenes read a window at a time, through rasterio."""

import threading
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from askew.scenes.georeference import Georeference
from askew.scenes.radiometry import Stretch, to_rgb
from askew.scenes.scene import Window
from askew.support.errors import AskewError, warn

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_CACHE_BYTES = 64 << 20
_SAMPLE_PATCH, _SAMPLE_PATCHES = 128, 16
_opening = threading.Lock()  # catch_warnings changes the whole process's filters


class RasterScene:
    """Any raster that GDAL reads. Memory follows the window, not the scene."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            with _opening, warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                self._source = source = rasterio.open(path.absolute())
        except RasterioError:
            raise AskewError(
                f"{path}: not an image, or a damaged one. Give a GeoTIFF, PNG or JPEG."
            ) from None
        if not source.count or source.dtypes[0].startswith("complex"):
            held = "complex values; save their amplitude" if source.count else "no bands; save some"
            raise AskewError(f"{path}: holds {held} as a GeoTIFF.")
        self.width: int = source.width
        self.height: int = source.height
        self._bands = _choose_bands(source.colorinterp)
        self._palette = self._stretch = None
        if source.colorinterp[0] == ColorInterp.palette:
            self._palette = np.array(
                [c[:3] for _, c in sorted(source.colormap(1).items())], "uint8"
            )
        elif source.dtypes[0] != "uint8":
            self._stretch = Stretch.fit(self._sample())

    @cached_property
    def georeference(self) -> Georeference | None:
        crs, transform = self._source.crs, self._source.transform
        if crs and (crs.is_projected or crs.is_geographic) and not transform.is_identity:
            return Georeference(transform, crs)
        if not transform.is_identity or self._source.gcps[0] or self._source.rpcs:
            warn(
                f"{self._path}: has no map grid with a known CRS, so its boxes stay in pixels. "
                "Assign a CRS, or warp it onto one."
            )
        return None

    def _sample(self) -> np.ndarray:
        """Return valid values from patches spread over the scene, at a cost that is bounded."""
        spans = []
        for length in (self.height, self.width):
            side = min(length, _SAMPLE_PATCH)
            starts = np.linspace(0, length - side, min(_SAMPLE_PATCHES, -(-length // side)))
            spans.append([(int(start), side) for start in starts])
        patches = [self._raw(Window(x, y, w, h)) for y, h in spans[0] for x, w in spans[1]]
        values = np.concatenate(patches, axis=None)
        return values[values != self._source.nodata] if self._source.nodata else values

    def _raw(self, window: Window) -> np.ndarray:
        source = self._source
        out = np.empty((window.height, window.width, len(self._bands)), source.dtypes[0])
        # Left alone, GDAL caches blocks up to 5% of the machine's memory. A striped file
        # needs the strips of one row of windows, or each window would decode them again.
        rows, columns = source.block_shapes[0]
        strips = (window.height + 2 * rows) * columns * source.count * out.itemsize
        try:
            with self._lock, rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES + strips):
                source.read(
                    self._bands, out=out.transpose(2, 0, 1), window=rasterio.windows.Window(*window)
                )
        except RasterioError:
            raise AskewError(
                f"{self._path}: the pixels near x={window.x}, y={window.y} cannot be read. "
                "The file is damaged or incomplete; copy it again."
            ) from None
        return out

    def read(self, window: Window) -> np.ndarray:
        pixels = self._raw(window)
        if self._palette is not None:
            return self._palette.take(pixels[..., 0], axis=0, mode="clip")
        return to_rgb(pixels, self._stretch)


def _choose_bands(meanings: tuple[ColorInterp, ...]) -> list[int]:
    """Take the bands marked red, green and blue, else the first three, else the first."""
    if set(_RGB) <= set(meanings):
        return [meanings.index(colour) + 1 for colour in _RGB]
    bands = [i for i, meaning in enumerate(meanings, 1) if meaning != ColorInterp.alpha]
    return bands[:3] if len(bands) >= 3 else [1]
