"""Choosing each class's threshold on held-out scenes."""

import numpy as np

from askew.detection.calibration import DEFAULT_SCORE
from askew.evaluation.breakdown import Breakdown

_LOGITS = np.linspace(-3, 2, 101)
_BLUR = 0.35
"""F1 is smoothed over this many logits, which puts the choice in the middle of a plateau."""
_PRIOR_OBJECTS, _OBJECTS_A_SCENE = 20, 10
"""What all classes prefer counts as the first number of a class's own objects. One image's
objects are alike, so no more than the second count."""
_PULL = 0.005
"""Where F1 is flat, the default threshold stands."""


def best_thresholds(breakdown: Breakdown, classes: int) -> tuple[float, ...]:
    """Return the score at which each class is likely to have its best F1 on other scenes."""
    scores = 1 / (1 + np.exp(-_LOGITS))
    f1, weights = np.zeros((classes, len(scores))), np.zeros((classes, 1))
    true = breakdown.aligned.true.take(breakdown.counts)
    for label in breakdown.labels:
        curve = breakdown.curve(label)
        f1[label] = curve.f1[curve.row(scores)]
        weights[label] = (
            np.bincount(true.image[true.label == label]).clip(0, _OBJECTS_A_SCENE).sum()
        )
    trust = weights / (weights + _PRIOR_OBJECTS)
    common = (trust * f1).sum(axis=0) / trust.sum()
    blur = np.exp(-np.square((_LOGITS[:, None] - _LOGITS) / _BLUR) / 2)
    merit = (trust * f1 + (1 - trust) * common) @ (blur / blur.sum(axis=0))
    merit -= _PULL * np.abs(np.log(scores / DEFAULT_SCORE))
    return tuple(scores[merit.argmax(axis=1)].round(3).tolist())
