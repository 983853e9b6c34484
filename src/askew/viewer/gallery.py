"""What there is to look at: scenes, each with its detections and true labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from askew.evaluation.alignment import align, positions
from askew.evaluation.verdicts import Kind, judge
from askew.labels.types import Dataset, DetectionTable, Labels, Sample
from askew.scenes.scene import Scene
from askew.support.errors import some, warn
from askew.support.settings import require

_NOTHING = DetectionTable([], [], np.empty(0), np.empty((0, 4, 2)), "")


class Role(IntEnum):
    """What a mark is, if not a detection with a verdict, for which its `Kind` stands."""

    DETECTION = len(Kind)
    LABEL = DETECTION + 1
    """A true object, when there are no detections to compare."""
    OBJECT = DETECTION + 2
    DIFFICULT = DETECTION + 3


class Marks(NamedTuple):
    """A scene's detections, best first, and then its true objects."""

    corners: np.ndarray
    scores: np.ndarray
    """An object has the score of its hit, or -1."""
    labels: np.ndarray
    roles: np.ndarray


@dataclass(frozen=True)
class Sight:
    name: str
    open: Callable[[], Scene]
    found: DetectionTable | None
    truth: Labels | None


class Gallery:
    """Detections and labels of other scenes than those in `openers` are left out."""

    def __init__(
        self,
        openers: Mapping[str, Callable[[], Scene]],
        found: DetectionTable | None = None,
        truth: Sequence[Dataset] = (),
    ) -> None:
        scenes = list(openers)
        tables = _by_scene(found, scenes) if found else [None] * len(scenes)
        samples = [sample for dataset in truth for sample in dataset.samples]
        where, _ = positions([sample.name for sample in samples], scenes)
        labels = dict(zip(where.tolist(), (sample.labels for sample in samples), strict=True))
        if truth:
            require(
                bool((where >= 0).any()),
                f"{truth[0].source}: has no labels for {some(scenes)}. Name each label file as "
                "its image is named.",
            )
        self.sights = [
            Sight(name, openers[name], tables[i], labels.get(i)) for i, name in enumerate(scenes)
        ]
        known = list(dict.fromkeys(name for dataset in truth for name in dataset.names))
        self.names = (*known, *positions(found.classes if found else [], known)[1])

    def marks(self, sight: Sight) -> Marks:
        sample = Sample(sight.name, sight.truth or Labels([], []))
        aligned = align(Dataset((sample,), self.names, ""), sight.found or _NOTHING)
        roles, found_at = np.full(len(aligned.scores), Role.DETECTION), -np.ones(len(sample.labels))
        if sight.found and sight.truth is not None:
            roles, _, found_at = judge(aligned)
        own = Role.OBJECT if sight.found else Role.LABEL
        return Marks(
            np.concatenate([aligned.found.corners, aligned.true.corners]),
            np.concatenate([aligned.scores, found_at.clip(-1)]),
            np.concatenate([aligned.found.label, aligned.true.label]),
            np.concatenate([roles, np.where(aligned.difficult, Role.DIFFICULT, own)]),
        )


def _by_scene(found: DetectionTable, scenes: Sequence[str]) -> Sequence[DetectionTable | None]:
    where, strangers = positions(found.images, scenes)
    if strangers and (where < 0).all():
        warn(f"{found.source}: has no boxes in {some(scenes)}, only in {some(strangers)}.")
    order = np.argsort(where, kind="stable")
    parts = np.split(order, np.searchsorted(where[order], np.arange(len(scenes))))[1:]
    return [
        replace(found.take(rows), images=[name] * len(rows))
        for name, rows in zip(scenes, parts, strict=True)
    ]
