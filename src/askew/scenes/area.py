"""An area of interest: the polygons that a search is limited to."""

from pathlib import Path

import numpy as np
import shapely

from askew.scenes.georeference import Georeference, near_longitude
from askew.scenes.layers import read_layers
from askew.support.settings import require


class Area:
    """Scene points are taken to the polygons' own CRS, where their long edges are straight."""

    def __init__(self, path: Path) -> None:
        self.path, self._parts = path, []
        for layer in read_layers(path):
            polygons = layer.shapes[shapely.get_dimensions(layer.shapes) == 2]
            if len(polygons):
                require(bool(layer.crs), f"{path}: has no CRS. Assign one, as a .prj file does.")
                self._parts.append((layer.crs, shapely.STRtree(shapely.make_valid(polygons))))
        require(bool(self._parts), f"{path}: holds no polygons. Draw the area as one or more.")

    def meets(self, place: Georeference, outlines: np.ndarray) -> np.ndarray:
        """Tell which of (N, K, 2) outlines in a scene's pixels touch the area. K may be 1."""
        found = np.zeros(len(outlines), bool)
        for crs, tree in self._parts:
            assert crs
            points = place.to_crs(outlines, crs)
            if crs.is_geographic:
                points = near_longitude(points, points[:, :1, 0])
            for turn in (-360, 0, 360) if crs.is_geographic else (0,):
                hulls = shapely.convex_hull(shapely.multipoints(np.add(points, (turn, 0))))
                found[tree.query(hulls, "intersects")[0]] = True
        return found
