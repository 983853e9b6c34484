"""Scoring a table of detections against a data set."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from askew.detection.calibration import SCORING_SCORE
from askew.evaluation.alignment import align, overlapping
from askew.evaluation.rules import HIT, RULES, Pairs, Rule, average_precision
from askew.labels.types import Dataset, DetectionTable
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
    aligned, classes = align(truth, found), {}
    for index, name in enumerate(truth.names):
        objects, rows = aligned.true.label == index, np.flatnonzero(aligned.found.label == index)
        if not (difficult := aligned.difficult[objects]).all():
            pairs = overlapping(aligned.found.take(rows), aligned.true.take(objects), 0.4)
            classes[name] = _class_score(RULES[metric], pairs, difficult, len(rows))
    if not classes:
        raise AskewError(f"{truth.source}: no objects to score against. Check the label files.")

    notes = []
    if unknown := aligned.unknown:
        notes.append(f"Not scored, as the truth has no such class: {some(unknown, 15)}.")
    if empty := [name for name in truth.names if name not in classes]:
        notes.append(f"Left out of the mean, as no object counts: {some(empty, 15)}.")
    if len(found.scores) and found.scores.min() > 2 * SCORING_SCORE:
        notes.append(
            f"No score is below {found.scores.min():.2f}. If weaker detections were cut off, "
            f"AP is too low: detect with --score {SCORING_SCORE}."
        )
    mean = float(np.mean([result.ap for result in classes.values()]))
    rule = RULES[metric].description
    return Evaluation(mean, classes, metric, rule, len(truth.samples), tuple(notes))


def _class_score(rule: Rule, pairs: Pairs, difficult: np.ndarray, count: int) -> ClassScore:
    objects = int((~difficult).sum())
    outcomes = [rule.match(pairs, difficult, count, least) for least in rule.thresholds]
    ap = np.mean([average_precision(each, objects, rule.recalls) for each in outcomes])
    return ClassScore(float(ap), float((outcomes[0] == HIT).sum() / objects), objects, count)
