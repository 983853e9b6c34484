"""Merging the boxes of overlapping windows."""

from collections.abc import Sequence

import numpy as np

from askew.card import Running
from askew.detection.voting import condense, suppress
from askew.detection.windows import Tile
from askew.geometry.boxes import Boxes

_SLACK = 0.25
"""How far into its halo a window keeps boxes. Two windows may each place an object on the
other's side of their border, and without slack both would let it go."""


def claim(candidates: Boxes, tile: Tile, running: Running) -> Boxes:
    """Move a window's candidates into the scene, and keep those that it answers for.

    An object no longer than the overlap is whole in the window whose core holds its centre,
    and a piece of it in any other has its centre beyond that window's core.
    """
    x, y = tile.window.x, tile.window.y
    boxes = condense(candidates, running).shifted(x, y)
    core = np.array(tile.core)
    low, high = (core + _SLACK * (tile.window.bounds - core)).reshape(2, 2)
    centres = boxes.xywha[:, :2]
    return boxes[((centres >= low) & (centres <= high)).all(axis=1)].scaled(1 / tile.scale)


def merge(claimed: Sequence[Boxes], tiles: Sequence[Tile], running: Running) -> Boxes:
    """Join the windows' boxes, best first. Of two views of an object, a whole one wins."""
    if len(claimed) == 1 and not running.voting:
        return claimed[0]
    boxes = Boxes.concatenate(claimed)
    cut = np.concatenate([_is_cut(*pair) for pair in zip(claimed, tiles, strict=True)])
    boxes = suppress(boxes, boxes.scores - cut, running)
    return boxes[np.argsort(-boxes.scores, kind="stable")]


def _is_cut(boxes: Boxes, tile: Tile) -> np.ndarray:
    """Tell which boxes come within 2 px of a side of their window that is inside the scene."""
    sides = tile.window.bounds
    beyond = (boxes.envelopes * tile.scale - sides) * (-1, -1, 1, 1) > -2
    return (beyond & (sides != tile.core)).any(axis=1)
