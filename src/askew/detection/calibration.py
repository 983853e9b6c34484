"""Rescaling each class's scores, so that one threshold suits them all."""

from collections.abc import Sequence

import numpy as np

from askew.geometry.boxes import Boxes

DEFAULT_SCORE = 0.25
SCORING_SCORE = 0.02
"""The threshold for detections that are to be scored, where weak ones still add recall."""


def calibrated(boxes: Boxes, thresholds: Sequence[float] | None) -> Boxes:
    """Move each class's threshold to the default one.

    The order within a class, and which boxes reach `SCORING_SCORE`, stay the same, and so does AP.
    """
    if thresholds is None:
        return boxes
    scores, own = boxes.scores, np.take(thresholds, boxes.labels)
    ends = np.where(scores < own, SCORING_SCORE, 1.0)
    moved = ends + (scores - ends) * (DEFAULT_SCORE - ends) / (own - ends)
    return boxes.rescored(np.where(scores < SCORING_SCORE, scores, moved))
