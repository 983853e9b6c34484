"""The route from scenes to boxes, whatever the detector."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from askew.detection.detector import Detector
from askew.detection.results import SceneBoxes
from askew.detection.seams import claim, merge
from askew.detection.windows import Tile, Tiling
from askew.geometry.boxes import Boxes
from askew.scenes.scaled import ScaledScene
from askew.scenes.scene import PADDING, Scene
from askew.support.threads import ahead

DEFAULT_SCORE = 0.25
SCORING_SCORE = 0.02
"""The threshold for detections that are to be scored, where weak ones still add recall."""


class _Job(NamedTuple):
    name: str
    scene: Scene
    tiles: list[Tile]
    position: int


def detect_scenes(
    scenes: Iterable[tuple[str, Scene]],
    detector: Detector,
    tiling: Tiling,
    score: float,
    on_progress: Callable[[float, str], None] = lambda scenes_done, name: None,
) -> Iterator[SceneBoxes]:
    """Yield each named scene's boxes. Windows are read while earlier ones are in the network."""
    running = detector.card.running
    lanes = threading.Semaphore(detector.lanes)

    def jobs() -> Iterator[_Job]:
        for name, scene in scenes:
            tiles = tiling.plan(scene.width, scene.height)
            yield from (_Job(name, scene, tiles, position) for position in range(len(tiles)))

    def run(job: _Job) -> tuple[_Job, Boxes]:
        tile = job.tiles[job.position]
        pixels = ScaledScene(job.scene, tile.scale).read(tile.window)
        if _is_blank(pixels):
            return job, Boxes([], names=detector.card.classes)
        batch = _padded(pixels, tiling)[None]
        with lanes:
            (candidates,) = detector(batch, score)
        return job, claim(candidates, tile, running)

    finished, claimed = 0, []
    with closing(ahead(run, jobs(), detector.lanes + 1)) as results:
        for job, boxes in results:
            claimed.append(boxes)
            on_progress(finished + len(claimed) / len(job.tiles), job.name)
            if len(claimed) == len(job.tiles):
                merged = merge(claimed, job.tiles, running)
                merged = merged[merged.scores >= np.float32(score)] if running.voting else merged
                yield SceneBoxes(job.name, merged, job.scene.georeference)
                finished, claimed = finished + 1, []


def _is_blank(pixels: np.ndarray) -> bool:
    """Tell whether a window is all one value. A sparse look settles it for real ground."""
    return all(part.min() == part.max() for part in (pixels[::64, ::64], pixels))


def _padded(pixels: np.ndarray, tiling: Tiling) -> np.ndarray:
    extra = [(0, tiling.padded(side) - side) for side in pixels.shape[:2]]
    if extra == [(0, 0)] * 2:
        return np.ascontiguousarray(pixels)
    return np.pad(pixels, [*extra, (0, 0)], constant_values=PADDING)
