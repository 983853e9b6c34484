"""A data set's scenes and boxes, as training sees them."""

import math
import threading
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from askew.geometry.boxes import Boxes
from askew.labels.types import FLAT, Dataset, Labels
from askew.scenes.bands import Bands, channels
from askew.scenes.ground import GroundView, pixel_shape
from askew.scenes.scene import Scene, Size
from askew.scenes.sources import image_size, needs_gdal, open_scene
from askew.support.errors import AskewError, some, warn
from askew.training.ranks import on_this_host

_OPEN_FILES = 128
_PIXELS_A_STEP, _PIXELS_TO_OPEN = 3_000_000, 500_000
"""What may be decoded for each step, and what takes about as long to decode as a raster to open."""


class Rota(NamedTuple):
    """Crops come from so many scenes at a time, each of which is replaced after so many steps."""

    slots: int
    steps: int


class TrainingScenes:
    """Pixels are made square on the ground, as detection makes them.

    Recently used scenes are kept, within a quarter of the machine's memory and a count of files.
    """

    def __init__(self, dataset: Dataset, bands: Bands = None) -> None:
        self.source, self.names, self._bands = dataset.source, dataset.names, bands
        self.paths = list(dataset.images.values())
        self._budget = psutil.virtual_memory().total // (4 * on_this_host())
        self._scenes: OrderedDict[int, tuple[Scene, int]] = OrderedDict()
        self._held = 0
        self._lock = threading.Lock()
        self.sizes: list[Size] = []
        self._decoded = [not needs_gdal(path) for path in self.paths]
        samples = []
        for sample, path, decoded in zip(dataset.samples, self.paths, self._decoded, strict=True):
            if not decoded:
                view, labels = self._view(path), sample.labels
                sample = replace(
                    sample, labels=Labels(view.from_source(labels.corners), labels.classes)
                )
                self.sizes.append((view.width, view.height))
            else:
                self.sizes.append(image_size(path))
            samples.append(sample)
        self.boxes = _usable_boxes(replace(dataset, samples=tuple(samples)))

    def _cost(self, index: int) -> int:
        decoded = math.prod(self.sizes[index]) * channels(self._bands)
        return decoded if self._decoded[index] else self._budget // _OPEN_FILES

    def rota(self) -> Rota | None:
        """Say how to take turns with the scenes, or None if they can all be kept."""
        costs = np.array([self._cost(index) for index in range(len(self.sizes))])
        if costs.sum() <= self._budget:
            return None
        slots = max(int(self._budget / 2 / costs.mean()), 1)
        pixels = np.where(self._decoded, np.prod(self.sizes, axis=1), _PIXELS_TO_OPEN)
        return Rota(slots, math.ceil(slots * pixels.mean() / _PIXELS_A_STEP))

    def _view(self, path: Path) -> GroundView:
        scene = open_scene(path, self._bands)
        return GroundView(scene, pixel_shape(scene))

    def open(self, index: int) -> Scene:
        with self._lock:
            if index in self._scenes:
                self._scenes.move_to_end(index)
                return self._scenes[index][0]
        view = self._view(self.paths[index])
        cost = self._cost(index)
        with self._lock:
            if index not in self._scenes:
                self._scenes[index] = view, cost
                self._held += cost
            while self._held > self._budget and len(self._scenes) > 1:
                self._held -= self._scenes.popitem(last=False)[1][1]
        return view


def _usable_boxes(dataset: Dataset) -> list[Boxes]:
    fitted = [sample.labels.boxes(dataset.names) for sample in dataset.samples]
    usable = [boxes[boxes.xywha[:, 3] > FLAT] for boxes in fitted]
    if not any(usable):
        raise AskewError(f"{dataset.source}: no objects to learn from. Label at least one.")
    if flat := sum(map(len, fitted)) - sum(map(len, usable)):
        pairs = zip(dataset.samples, fitted, usable, strict=True)
        where = some(sample.name for sample, before, after in pairs if len(before) > len(after))
        warn(f"{dataset.source}: dropped {flat} flat box(es), which have no area, in {where}.")
    return usable
