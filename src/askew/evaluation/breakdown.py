"""Why a score is what it is: curves, confusion, slices and the cost of each kind of error."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from askew.evaluation.alignment import align
from askew.evaluation.rules import FALSE_ALARM, HIT, IGNORED, RULES, average_precision
from askew.evaluation.verdicts import Kind, judge
from askew.geometry.boxes import SQUARISH, fit_rectangles
from askew.labels.types import FLAT, Dataset, DetectionTable

ERRORS = (Kind.CLASS, Kind.POSITION, Kind.ANGLE, Kind.DUPLICATE, Kind.BACKGROUND)
_FIXABLE = (Kind.CLASS, Kind.POSITION, Kind.ANGLE)


class Curve(NamedTuple):
    """A class's results at each threshold, highest first. The first keeps nothing."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    def row(self, threshold: float | np.ndarray) -> np.ndarray:
        return np.searchsorted(-self.thresholds, -np.asarray(threshold), "right") - 1


class Slice(NamedTuple):
    low: float
    high: float
    objects: int
    map: float


class Breakdown:
    """All by the DOTA rule. `labels` are those of the classes that have objects that count."""

    def __init__(self, truth: Dataset, table: DetectionTable) -> None:
        self.aligned = align(truth, table)
        self.kind, self.target, self.found_at = judge(self.aligned)
        self._found, self._true = self.aligned.found, self.aligned.true
        self.counts = ~self.aligned.difficult
        self.labels: list[int] = np.unique(self._true.label[self.counts]).tolist()
        self._outcomes = np.select(
            [self.kind == Kind.HIT, self.kind == Kind.IGNORED], [HIT, IGNORED], FALSE_ALARM
        )
        self._classes = len(truth.names)

    @cached_property
    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rectangles of the detections, and those of the objects."""
        return fit_rectangles(self._found.corners), fit_rectangles(self._true.corners)

    def curve(self, label: int) -> Curve:
        rows = (self._found.label == label) & (self._outcomes != IGNORED)
        scores, hits = self.aligned.scores[rows], np.cumsum(self._outcomes[rows] == HIT)
        last = np.flatnonzero(np.diff(scores, append=-np.inf))  # equal scores pass together
        hits, kept = np.append(0, hits[last]), np.append(0, last + 1)
        objects = (self._true.label[self.counts] == label).sum()
        precision = np.where(kept, hits / np.maximum(kept, 1), 1)
        thresholds = np.append(np.inf, scores[last])
        return Curve(thresholds, precision, hits / objects, 2 * hits / (kept + objects))

    def _map(self, outcomes: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> float:
        objects = np.bincount(self._true.label[counts])
        recalls = RULES["dota"].recalls
        each = [
            average_precision(outcomes[labels == n], objects[n], recalls)
            for n in np.flatnonzero(objects)
        ]
        return float(np.mean(each)) if each else 0.0

    def costs(self) -> Iterator[tuple[str, int, float]]:
        """Yield each kind of error's name, its count, and the mAP that mending it alone gains.

        As in TIDE (Bolya et al., 2020), the best wrong box of an unfound object becomes its hit
        and the rest go. An object that no box is on or near is a miss, and stops counting.
        """
        before = self._map(self._outcomes, self._found.label, self.counts)
        unfound = self.counts & np.isinf(self.found_at)
        for kind in ERRORS:
            wrong = np.flatnonzero(self.kind == kind)
            outcomes, labels = self._outcomes.copy(), self._found.label.copy()
            outcomes[wrong] = IGNORED
            if kind in _FIXABLE:
                targets, first = np.unique(self.target[wrong], return_index=True)
                mended = wrong[first[unfound[targets]]]
                outcomes[mended], labels[mended] = HIT, self._true.label[self.target[mended]]
            yield kind.name.lower(), len(wrong), self._map(outcomes, labels, self.counts) - before
        unfound[self.target[np.isin(self.kind, _FIXABLE)]] = False
        rest = self.counts & ~unfound
        # A class of nothing but misses would leave the mean, and must keep its nought.
        share = len(np.unique(self._true.label[rest])) / len(self.labels)
        after = self._map(self._outcomes, self._found.label, rest) * share
        yield "miss", int(unfound.sum()), after - before

    def confusion(self, threshold: float) -> np.ndarray:
        """Count boxes by [true class, class given]. The last row and column stand for none."""
        none = self._classes
        rows = (self.aligned.scores >= threshold) & (self.kind != Kind.IGNORED)
        rows &= self._found.label >= 0
        placed = np.isin(self.kind[rows], (Kind.HIT, Kind.CLASS))
        targets = self.target[rows][placed]
        true = np.full(len(placed), none)
        true[placed] = self._true.label[targets]
        matrix = np.zeros((none + 1, none + 1), int)
        np.add.at(matrix, (true, self._found.label[rows]), 1)
        missed = self.counts.copy()
        missed[targets] = False
        np.add.at(matrix, (self._true.label[missed], none), 1)
        return matrix

    def by_length(self, edges: Sequence[float]) -> list[Slice]:
        return self._slices(self.boxes[0][:, 2], self.boxes[1][:, 2], edges)

    def by_elongation(self, edges: Sequence[float]) -> list[Slice]:
        own, true = (boxes[:, 2].clip(FLAT) / boxes[:, 3].clip(FLAT) for boxes in self.boxes)
        return self._slices(own, true, edges)

    def _slices(self, own: np.ndarray, true: np.ndarray, edges: Sequence[float]) -> list[Slice]:
        """A hit belongs to its object's slice, and a false alarm to its own."""
        values, hits = own.copy(), self.kind == Kind.HIT
        values[hits] = true[self.target[hits]]
        slices = []
        for low, high in pairwise([*edges, np.inf]):
            if (counts := self.counts & (true >= low) & (true < high)).any():
                outcomes = np.where((values >= low) & (values < high), self._outcomes, IGNORED)
                mean = self._map(outcomes, self._found.label, counts)
                slices.append(Slice(low, high, int(counts.sum()), mean))
        return slices

    def angle_errors(self, threshold: float) -> np.ndarray:
        """Return degrees, for the hits and the boxes at a wrong angle. A square has four fronts."""
        rows = np.isin(self.kind, (Kind.HIT, Kind.ANGLE)) & (self.aligned.scores >= threshold)
        own, true = self.boxes[0][rows], self.boxes[1][self.target[rows]]
        period = np.where(true[:, 2] < SQUARISH * true[:, 3], 90, 180)
        return np.abs((np.degrees(own[:, 4] - true[:, 4]) + period / 2) % period - period / 2)
