"""What detection returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from askew.detection import outputs
from askew.geometry.boxes import Boxes
from askew.labels import task1
from askew.labels.types import DetectionTable
from askew.support.errors import some, warn
from askew.support.files import PathLike

if TYPE_CHECKING:
    from askew.scenes.georeference import Georeference


@dataclass(frozen=True)
class SceneBoxes:
    image: str
    boxes: Boxes
    georeference: Georeference | None = None


class Detections:
    """The boxes found in one or more scenes, each scene's best first and in its own pixels."""

    def __init__(self, scenes: Iterable[SceneBoxes], names: Sequence[str]) -> None:
        self.scenes = tuple(scenes)
        self.names = tuple(names)

    @cached_property
    def boxes(self) -> Boxes:
        return Boxes.concatenate([Boxes([], names=self.names), *(s.boxes for s in self.scenes)])

    @property
    def images(self) -> list[str]:
        """The scene that each of `boxes` is in."""
        return [scene.image for scene in self.scenes for _ in range(len(scene.boxes))]

    def where(self, keep: Callable[[Boxes], np.ndarray]) -> Detections:
        """Keep the boxes for which `keep`, given a scene's boxes, returns a true mask."""
        scenes = (replace(scene, boxes=scene.boxes[keep(scene.boxes)]) for scene in self.scenes)
        return Detections(scenes, self.names)

    def counts(self) -> dict[str, int]:
        """Count the boxes of each class, most first."""
        return dict(Counter(self.boxes.classes).most_common())

    def table(self) -> DetectionTable:
        boxes = self.boxes
        return DetectionTable(self.images, boxes.classes, boxes.scores, boxes.corners, "detections")

    def rows(self) -> Iterator[outputs.Row]:
        """Yield a dictionary for each box, with `lon` and `lat` if its scene is on the map."""
        for scene in self.scenes:
            boxes = scene.boxes
            numbers = [
                boxes.scores.round(6),
                *boxes.xywha.T[:4].round(3),
                boxes.xywha[:, 4].round(6),
            ]
            if scene.georeference:
                numbers += list(scene.georeference.to_lonlat(boxes.xywha[:, :2]).T.round(8))
            for name, values in zip(boxes.classes, np.transpose(numbers).tolist(), strict=True):
                yield dict(zip(outputs.COLUMNS, (scene.image, name, *values), strict=False))

    def _features(self) -> Iterator[dict[str, Any]]:
        plain = [scene.image for scene in self.scenes if not scene.georeference]
        mixed = 0 < len(plain) < len(self.scenes)
        if mixed:
            warn(f"{some(plain)}: not georeferenced like the rest, so their rows have no geometry.")
        rows = self.rows()
        for scene in self.scenes:
            for ring in _rings(scene).tolist():
                polygon = {"type": "Polygon", "coordinates": [ring]}
                geometry = None if mixed and not scene.georeference else polygon
                yield {"type": "Feature", "geometry": geometry, "properties": next(rows)}

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return {"type": "FeatureCollection", "features": list(self._features())}

    def save(self, path: PathLike) -> None:
        """Write `.geojson`, `.csv`, or DOTA Task 1 files in a folder or a `.zip`."""
        target, kind = outputs.check_output(path, self.names)
        if kind == "task1":
            task1.write(target, self.table(), self.names)
        elif kind == "zip":
            task1.write_zip(target, self.table(), self.names)
        elif kind == "csv":
            outputs.save_csv(target, self.rows())
        else:
            outputs.save_geojson(target, self._features())

    def __len__(self) -> int:
        return sum(len(scene.boxes) for scene in self.scenes)

    def __repr__(self) -> str:
        return f"<Detections: {self.counts()} in {len(self.scenes)} scene(s)>"


def _rings(scene: SceneBoxes) -> np.ndarray:
    """Return (N, 5, 2) closed outlines, in WGS 84 and anticlockwise, or else in pixels."""
    corners = scene.boxes.corners
    if not scene.georeference:
        return corners[:, [0, 1, 2, 3, 0]].round(3)
    rings = scene.georeference.to_lonlat(corners)[:, [0, 1, 2, 3, 0]]
    # A box on the antimeridian must not stretch the long way round.
    rings[..., 0] -= 360 * np.round((rings[..., 0] - rings[:, :1, 0]) / 360)
    a, b = rings[:, 2] - rings[:, 0], rings[:, 3] - rings[:, 1]
    clockwise = a[:, 0] * b[:, 1] < a[:, 1] * b[:, 0]
    rings[clockwise] = rings[clockwise, ::-1]
    return rings.round(8)
