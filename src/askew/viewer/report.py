"""One page that explains a score."""

from pathlib import Path, PurePath
from typing import Any

import numpy as np

from askew.detection.calibration import DEFAULT_SCORE
from askew.evaluation.breakdown import Breakdown, Curve
from askew.evaluation.scoring import Evaluation
from askew.evaluation.verdicts import MEANINGS, Kind
from askew.labels.types import Dataset, DetectionTable
from askew.scenes.bands import Bands
from askew.support.files import write_bytes
from askew.viewer.mistakes import worst_mistakes
from askew.viewer.templates import render

_LENGTHS, _ELONGATIONS = (0, 16, 32, 64, 128, 256), (1, 1.5, 3, 6)
_ANGLES = (0, 1, 2, 5, 10, 20, 45, 90)
_MOST_CONFUSED = 30
_EXPLAINED = {kind.name.lower(): MEANINGS[kind] for kind in Kind}
_EXPLAINED["miss"] = "an object with no box on it or near it"


def save_report(
    path: Path, result: Evaluation, truth: Dataset, found: DetectionTable, bands: Bands = None
) -> None:
    """`result` is the score of `found`. Crops show the images' `bands`."""
    breakdown = Breakdown(truth, found)
    angles = breakdown.angle_errors(DEFAULT_SCORE)
    page = render(
        "report.html",
        result=result,
        # A report is sent to others, so it holds no full path.
        sources=[PurePath(source).name for source in (found.source, truth.source)],
        score=DEFAULT_SCORE,
        classes={truth.names[n]: _class_row(breakdown.curve(n)) for n in breakdown.labels},
        costs=[(*row, _EXPLAINED[row[0]]) for row in breakdown.costs()],
        confusion=_confusion(breakdown, truth),
        lengths=breakdown.by_length(_LENGTHS),
        elongations=breakdown.by_elongation(_ELONGATIONS),
        angles=list(zip(_ANGLES, _ANGLES[1:], np.histogram(angles, _ANGLES)[0], strict=False)),
        median_angle=np.median(angles) if len(angles) else None,
        mistakes=worst_mistakes(breakdown, truth, DEFAULT_SCORE, bands),
        samples=truth.samples,
    )
    write_bytes(path, page)


def _class_row(curve: Curve) -> dict[str, Any]:
    best, default = curve.f1.argmax(), curve.row(DEFAULT_SCORE)
    points = np.column_stack([curve.recall, 1 - curve.precision]) * 100
    # One point to a half percent is all that the plot can show.
    steps = np.diff((2 * points).round(), axis=0, prepend=np.nan).any(axis=1)
    return {
        # Rounded down, so that the box that sets it is kept.
        "threshold": np.floor(curve.thresholds[best] * 1000) / 1000 if curve.f1[best] else None,
        "f1": curve.f1[best],
        "precision": curve.precision[best],
        "recall": curve.recall[best],
        "default_f1": curve.f1[default],
        "line": " ".join(f"{x:.1f},{y:.1f}" for x, y in points[steps]),
        "best": points[best].round(1),
        "default": points[default].round(1),
    }


def _confusion(breakdown: Breakdown, truth: Dataset) -> dict[str, Any]:
    matrix = breakdown.confusion(DEFAULT_SCORE)
    busy = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    kept = np.sort(np.argsort(-busy, kind="stable")[: min(_MOST_CONFUSED, np.count_nonzero(busy))])
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    cells = np.ix_([*kept, -1], [*kept, -1])
    return {
        "names": [truth.names[label] for label in kept],
        "counts": matrix[cells].tolist(),
        "shares": shares[cells].tolist(),
        "left_out": np.count_nonzero(busy) - len(kept),
    }
