"""From many candidates for an object to one box, by NMS alone or by letting them vote."""

import numpy as np

from askew.card import Running
from askew.geometry.boxes import Boxes
from askew.geometry.overlap import iou
from askew.geometry.suppression import nms

_SAME_IOU = 0.4
"""Candidates that overlap by more than this vote on one box."""
_DOUBT = 0.25
"""Multiplies the score of a box that NMS would drop, but which may be a close neighbour."""


def condense(candidates: Boxes, running: Running) -> Boxes:
    """Keep the best of each group of one window's candidates, moved to their mean if they vote."""
    if not running.voting:
        return candidates[nms(candidates, candidates.scores, running.nms_iou, candidates.labels)]
    best = candidates[nms(candidates, candidates.scores, _SAME_IOU, candidates.labels)]
    xywha = best.xywha.copy()
    for label in np.unique(best.labels):
        rows = best.labels == label
        xywha[rows] += _mean_changes(xywha[rows], candidates[candidates.labels == label])
    return Boxes(xywha, best.scores, best.labels, best.names)


def _mean_changes(xywha: np.ndarray, voters: Boxes) -> np.ndarray:
    """Return how far each of (N, 5) boxes is from the score-weighted mean of those upon it."""
    box, voter = np.nonzero(iou(xywha, voters) > _SAME_IOU)
    votes, weights = voters.xywha[voter], voters.scores[voter]
    # A near-square voter may call the other side its long one.
    quarter_turns = np.round((votes[:, 4] - xywha[box, 4]) / (np.pi / 2))
    votes[:, 4] -= quarter_turns * np.pi / 2
    across = quarter_turns % 2 == 1
    votes[across, 2:4] = votes[across, 3:1:-1]
    changes = np.zeros_like(xywha)
    weights = weights / np.bincount(box, weights)[box]
    np.add.at(changes, box, (votes - xywha[box]) * weights[:, None])
    return changes


def suppress(boxes: Boxes, priority: np.ndarray, running: Running) -> Boxes:
    """Drop the boxes that overlap one of higher `priority`; after a vote, only mark them down."""
    kept = nms(boxes, priority, running.nms_iou, boxes.labels)
    if not running.voting:
        return boxes[kept]
    doubtful = np.setdiff1d(nms(boxes, priority, _SAME_IOU, boxes.labels), kept)
    rows = np.concatenate([kept, doubtful])
    scores = np.concatenate([boxes.scores[kept], boxes.scores[doubtful] * _DOUBT])
    return Boxes(boxes.xywha[rows], scores, boxes.labels[rows], boxes.names)
