"""From the files that a user names to boxes on their ground: the way into and out of the search."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from askew.detection.pipeline import Search
from askew.detection.results import Detections, SceneBoxes
from askew.geometry.boxes import Boxes
from askew.scenes.bands import Bands
from askew.scenes.ground import GroundView, chosen_resolution, pixel_shape
from askew.scenes.scene import Scene
from askew.scenes.sources import open_scene
from askew.support.errors import AskewError, attempt, warn
from askew.support.settings import require
from askew.support.threads import ahead

if TYPE_CHECKING:
    from askew.scenes.area import Area

Source = tuple[object, Callable[[], Scene]]
"""What to call a scene in messages, and how to open it."""


@dataclass(frozen=True, kw_only=True)
class Viewing:
    gsd: float | None = None
    """Metres a pixel, in place of what the scenes say."""
    known: Sequence[float] | None = None
    """The range of them that scenes are resampled into."""
    area: Area | None = None

    def __post_init__(self) -> None:
        require(
            self.gsd is None or 1e-4 <= self.gsd <= 1e4,
            f"gsd={self.gsd}: give the metres that a pixel spans, such as 0.3.",
        )


class _Limited(GroundView):
    area: Area | None = None
    searched = False

    def covers(self, bounds: np.ndarray) -> bool:
        if self.area and (place := self.source.georeference):
            outline = self.to_source(bounds[[[0, 1], [2, 1], [2, 3], [0, 3]]])
            if not self.area.meets(place, outline[None]).item():
                return False
        self.searched = True
        return super().covers(bounds)


def files(paths: Mapping[str, Path], bands: Bands) -> dict[str, Source]:
    return {name: (path, partial(open_scene, path, bands)) for name, path in paths.items()}


def survey(
    sources: Mapping[str, Source],
    search: Search,
    viewing: Viewing,
    on_progress: Callable[[float, str], None] = lambda done, name: None,
) -> Detections:
    """Search named scenes. One that cannot be read is noted and passed over, unless all are."""
    failed: dict[str, str] = {}

    def fail(name: str, error: AskewError) -> None:
        failed[name] = str(error)
        if len(sources) > 1:
            warn(f"skipped {error}")

    def views() -> Iterator[tuple[str, _Limited]]:
        opened = ahead(lambda source: attempt(_view, *source, viewing), sources.values(), 1)
        for name, view in zip(sources, opened, strict=True):
            if isinstance(view, AskewError):
                fail(name, view)
            else:
                yield name, view

    scenes, searched = [], False
    for name, view, boxes in search.run(
        views(), lambda n, name: on_progress(n / len(sources), name)
    ):
        if isinstance(boxes, AskewError):
            fail(name, boxes)
        else:
            scenes.append(_placed(name, view, boxes, viewing))
            searched |= view.searched
    if not scenes:
        first = next(iter(failed.values()), "No scene was given.")
        raise AskewError(first if len(failed) < 2 else f"No scene could be read. {first}")
    if viewing.area and not searched:
        warn(f"{viewing.area.path}: lies outside every scene. Check its CRS.")
    return Detections(scenes, search.detector.card.classes, failed=failed)


def _view(label: object, opener: Callable[[], Scene], viewing: Viewing) -> _Limited:
    scene = opener()
    require(
        not viewing.area or bool(scene.georeference),
        f"{label}: is not on the map, so --aoi cannot be placed on it.",
    )
    shape = pixel_shape(scene, viewing.gsd)
    metres = None if shape is None else chosen_resolution(shape, viewing.known, label)
    view = _Limited(scene, shape, metres)
    view.area = viewing.area
    return view


def _placed(name: str, view: GroundView, boxes: Boxes, viewing: Viewing) -> SceneBoxes:
    place = view.source.georeference
    if not place and not viewing.gsd:
        return SceneBoxes(name, boxes)
    found = SceneBoxes.outlined(name, boxes, view.outlines(boxes), place)
    if viewing.area and place:
        found = found[viewing.area.meets(place, found.boxes.xywha[:, None, :2])]
    return replace(found, gsd=viewing.gsd)


def survey_mosaic(
    paths: Mapping[str, Path],
    bands: Bands,
    search: Search,
    viewing: Viewing,
    on_progress: Callable[[float, str], None],
) -> Detections:
    """Search sheets as one scene, and give each box to the sheet that holds its centre."""
    from askew.scenes.mosaic import MosaicScene

    mosaic = MosaicScene(paths, bands)
    source = (next(iter(paths.values())), lambda: mosaic)
    (found,) = survey({"mosaic": source}, search, viewing, on_progress).scenes
    sheet = mosaic.sheet_of(found.boxes.xywha[:, :2])
    order = np.argsort(sheet, kind="stable")
    parts = np.split(order, np.searchsorted(sheet[order], np.arange(1, len(paths))))
    scenes = []
    for (name, place), rows in zip(mosaic.sheets.items(), parts, strict=True):
        outlines = place.to_pixels(
            mosaic.georeference.to_crs(found.corners[rows], place.crs), place.crs
        )
        scenes.append(SceneBoxes.outlined(name, found.boxes[rows], outlines, place))
    return Detections(scenes, found.boxes.names)
