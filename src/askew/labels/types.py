"""Ground truth and stored detections, as their files gave them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from askew.geometry.boxes import Boxes, as_quads, per_box
from askew.support.errors import AskewError


class Labels:
    """One image's objects: (N, 4, 2) pixel corners in the file's order, class and difficulty.

    The first edge often marks an object's front, so corners are never reordered. Any
    non-zero `difficult` flag keeps an object out of the score.
    """

    __slots__ = ("classes", "corners", "difficult")

    def __init__(
        self, corners: ArrayLike, classes: Iterable[str], difficult: ArrayLike | None = None
    ) -> None:
        self.corners = as_quads(corners)
        self.classes = tuple(classes)
        count = len(self.corners)
        if len(self.classes) != count:
            raise AskewError(f"classes must name each of {count} objects, not {len(self.classes)}.")
        flags = np.zeros(count) if difficult is None else per_box(difficult, count, "difficult")
        self.difficult = flags.astype(np.int64)

    def boxes(self, names: Sequence[str] | None = None) -> Boxes:
        """Fit rectangles, with labels that index `names` (by default, the classes present)."""
        names = sorted(set(self.classes)) if names is None else names
        index = {spaceless(name): i for i, name in enumerate(names)}
        labels = [index[spaceless(name)] for name in self.classes]
        return Boxes.from_corners(self.corners, labels=labels, names=names)

    def __len__(self) -> int:
        return len(self.corners)

    def __repr__(self) -> str:
        return f"<Labels: {len(self)}>"


@dataclass(frozen=True)
class Sample:
    name: str
    labels: Labels
    image: Path | None = None
    gsd: float | None = None
    """Metres a pixel, if the label file states it."""


@dataclass(frozen=True)
class Dataset:
    samples: tuple[Sample, ...]
    names: tuple[str, ...]
    source: str
    """Where it was read from, for messages."""

    @property
    def images(self) -> dict[str, Path]:
        return {sample.name: sample.image for sample in self.samples if sample.image}

    @property
    def objects(self) -> int:
        return sum(len(sample.labels) for sample in self.samples)


@dataclass(frozen=True)
class DetectionTable:
    """Detections over many images, a row each, with (N, 4, 2) pixel corners."""

    images: Sequence[str]
    classes: Sequence[str]
    scores: np.ndarray
    corners: np.ndarray
    source: str

    @classmethod
    def from_numbers(
        cls, images: Sequence[str], classes: Sequence[str], numbers: np.ndarray, source: object
    ) -> DetectionTable:
        """Take (N, 9) `numbers`: a score and eight coordinates."""
        return cls(images, classes, numbers[:, 0], numbers[:, 1:].reshape(-1, 4, 2), str(source))


def spaceless(name: str) -> str:
    """Spell a name as space-separated formats do. Names are matched in this form."""
    return "_".join(name.split())
