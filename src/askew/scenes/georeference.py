"""Where a scene's pixels lie on the Earth."""

from dataclasses import dataclass

import numpy as np
from rasterio import Affine, warp
from rasterio.crs import CRS


@dataclass(frozen=True)
class Georeference:
    transform: Affine
    crs: CRS

    def to_lonlat(self, points: np.ndarray) -> np.ndarray:
        """Map (..., 2) pixel coordinates to WGS 84 longitude and latitude."""
        if not points.size:
            return points
        matrix = np.reshape(tuple(self.transform), (3, 3))[:2]
        x, y = (points.reshape(-1, 2) @ matrix[:, :2].T + matrix[:, 2]).T
        return np.stack(warp.transform(self.crs, "EPSG:4326", x, y), axis=1).reshape(points.shape)
