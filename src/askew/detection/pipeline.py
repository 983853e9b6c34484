"""The route from scenes to boxes, whatever the detector."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from askew.detection.detector import Detector
from askew.detection.merging import Merging, SceneMerge
from askew.detection.results import SceneBoxes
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
    merge: SceneMerge
    tile: Tile


def detect_scenes(
    scenes: Iterable[tuple[str, Scene]],
    detector: Detector,
    tiling: Tiling,
    merging: Merging,
    score: float,
    on_progress: Callable[[float, str], None] = lambda scenes_done, name: None,
) -> Iterator[SceneBoxes]:
    """Yield each named scene's boxes. Windows are read while earlier ones are in the network."""
    lanes = threading.Semaphore(detector.lanes)

    def jobs() -> Iterator[_Job]:
        for name, scene in scenes:
            tiles = tiling.plan(scene.width, scene.height)
            merge = SceneMerge(tiles, detector.card.running, merging, score)
            yield from (_Job(name, scene, merge, tile) for tile in tiles)

    def search(pixels: np.ndarray, turns: int) -> Boxes:
        batch = np.ascontiguousarray(np.rot90(pixels, turns))[None]
        with lanes:
            # A weak box may be the rest of a sure one, or a vote for it.
            (candidates,) = detector(batch, min(score, SCORING_SCORE))
        return _turned_back(candidates, turns, pixels.shape)

    def run(job: _Job) -> tuple[_Job, Boxes]:
        tile = job.tile
        pixels = ScaledScene(job.scene, tile.scale).read(tile.window)
        if _is_blank(pixels):
            return job, Boxes([], names=detector.card.classes)
        pixels = _padded(pixels, tiling)
        return job, job.merge.prepare(tile, [search(pixels, n) for n in range(tile.turns)])

    finished = 0
    with closing(ahead(run, jobs(), detector.lanes + 1)) as results:
        for (name, scene, merge, _), boxes in results:
            merge.add(boxes)
            on_progress(finished + merge.added / len(merge.tiles), name)
            if merge.added == len(merge.tiles):
                finished += 1
                yield SceneBoxes(name, merge.result(), scene.georeference)


def _turned_back(boxes: Boxes, turns: int, shape: tuple[int, ...]) -> Boxes:
    """Undo `np.rot90(pixels, turns)`, which turns anticlockwise, for `pixels` of `shape`."""
    for turn in reversed(range(turns)):
        x, y, w, h, angle = boxes.xywha.T
        xywha = np.column_stack([shape[1 - turn % 2] - y, x, w, h, angle + np.pi / 2])
        boxes = Boxes(xywha, boxes.scores, boxes.labels, boxes.names)
    return boxes


def _is_blank(pixels: np.ndarray) -> bool:
    """Tell whether a window is all one value. A sparse look settles it for real ground."""
    return all(part.min() == part.max() for part in (pixels[::64, ::64], pixels))


def _padded(pixels: np.ndarray, tiling: Tiling) -> np.ndarray:
    extra = [(0, tiling.padded(side) - side) for side in pixels.shape[:2]]
    if extra == [(0, 0)] * 2:
        return pixels
    return np.pad(pixels, [*extra, (0, 0)], constant_values=PADDING)
