"""Scoring a table of detections against a data set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from askew.detection.pipeline import SCORING_SCORE
from askew.evaluation.rules import HIT, RULES, Pairs, Rule, average_precision
from askew.geometry.overlap import quad_overlaps
from askew.labels.types import Dataset, DetectionTable, loose_name
from askew.scenes.sources import IMAGE_SUFFIXES
from askew.support.errors import AskewError, some


@dataclass(frozen=True)
class ClassScore:
    ap: float
    recall: float
    """At IoU 0.5, with every detection counted."""
    objects: int
    detections: int


@dataclass(frozen=True)
class Evaluation:
    """Scores as fractions of one. `classes` holds those with objects that count."""

    map: float
    classes: dict[str, ClassScore]
    metric: str
    rule: str
    images: int
    notes: tuple[str, ...]
    """Anything that makes the score mean less than it seems to."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self) -> dict[str, Any]:
        """Return what a model's card records."""
        classes = {name: round(result.ap, 4) for name, result in self.classes.items()}
        return {
            "map": round(self.map, 4),
            "classes": classes,
            "rule": self.rule,
            "images": self.images,
        }


def score(truth: Dataset, found: DetectionTable, metric: str = "dota") -> Evaluation:
    if metric not in RULES:
        raise AskewError(f"There is no metric {metric!r}. Choose from: {', '.join(RULES)}.")
    image, strangers = _positions(found.images, [sample.name for sample in truth.samples])
    if strangers:
        raise AskewError(
            f"{found.source}: names {len(strangers)} image(s) that {truth.source} has no labels "
            f"for: {some(strangers)}. Add their label files, or leave their detections out."
        )
    label, unknown = _positions(found.classes, truth.names)
    every = [sample.labels for sample in truth.samples]
    true_label, _ = _positions([name for labels in every for name in labels.classes], truth.names)
    true_image = np.repeat(np.arange(len(every)), [len(labels) for labels in every])
    true_corners = np.concatenate([labels.corners for labels in every])
    difficult = np.concatenate([labels.difficult for labels in every]) != 0

    classes, ranking = {}, np.argsort(-found.scores, kind="stable")
    for index, name in enumerate(truth.names):
        objects, rows = true_label == index, ranking[label[ranking] == index]
        if not difficult[objects].all():
            pairs = _pairs(
                found.corners[rows], image[rows], true_corners[objects], true_image[objects]
            )
            classes[name] = _class_score(RULES[metric], pairs, difficult[objects], len(rows))
    if not classes:
        raise AskewError(f"{truth.source}: no objects to score against. Check the label files.")

    notes = []
    if unknown:
        notes.append(f"Not scored, as the truth has no such class: {some(unknown, 15)}.")
    if empty := [name for name in truth.names if name not in classes]:
        notes.append(f"Left out of the mean, as no object counts: {some(empty, 15)}.")
    if len(ranking) and found.scores.min() > 2 * SCORING_SCORE:
        notes.append(
            f"No score is below {found.scores.min():.2f}. If weaker detections were cut off, "
            f"AP is too low: detect with --score {SCORING_SCORE}."
        )
    mean = float(np.mean([result.ap for result in classes.values()]))
    return Evaluation(mean, classes, metric, RULES[metric].description, len(every), tuple(notes))


def _positions(names: Sequence[str], known: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return each name's index in `known`, or -1, and the names that are not there.

    Failing an exact match, a name may differ in case or in `-` for `_`, or carry an image
    suffix, so long as only one known name fits.
    """
    fits = Counter(map(loose_name, known))
    loosely = {loose_name(name): i for i, name in enumerate(known) if fits[loose_name(name)] == 1}
    exactly = {name: i for i, name in enumerate(known)}
    index = {}
    for name in set(names):
        bare = PurePath(name).stem if name.lower().endswith(IMAGE_SUFFIXES) else name
        index[name] = exactly.get(
            name, loosely.get(loose_name(name), loosely.get(loose_name(bare), -1))
        )
    positions = np.fromiter(map(index.__getitem__, names), int, len(names))
    return positions, sorted(name for name, position in index.items() if position < 0)


def _pairs(
    corners: np.ndarray, image: np.ndarray, true_corners: np.ndarray, true_image: np.ndarray
) -> Pairs:
    """Find the overlaps that could be matches, image by image; `true_image` is sorted."""
    order = np.argsort(image, kind="stable")
    present = np.unique(true_image)
    bounds = [
        np.searchsorted(a, present, s)
        for a in (image[order], true_image)
        for s in ("left", "right")
    ]
    parts = []
    for start, stop, true_start, true_stop in zip(*bounds, strict=True):
        rows = order[start:stop]
        i, j, iou = quad_overlaps(corners[rows], true_corners[true_start:true_stop], least=0.4)
        parts.append((rows[i], j + true_start, iou))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _class_score(rule: Rule, pairs: Pairs, difficult: np.ndarray, count: int) -> ClassScore:
    objects = int((~difficult).sum())
    outcomes = [rule.match(pairs, difficult, count, least) for least in rule.thresholds]
    ap = np.mean([average_precision(each, objects, rule.recalls) for each in outcomes])
    return ClassScore(float(ap), float((outcomes[0] == HIT).sum() / objects), objects, count)
