"""Greedy non-maximum suppression by exact IoU, in linear memory.

Kept boxes are filed in a stack of grids whose cells double in size, each box in the one cell
of its centre on the grid that fits it. Cells are hashed together with the class, so neither
the extent of the scene nor a mix of sizes costs memory.
"""

import numpy as np
from numpy.typing import ArrayLike

from askew.geometry.boxes import Boxes, as_xywha, per_box
from askew.geometry.overlap import (
    REACH_X,
    REACH_Y,
    X,
    Y,
    envelopes_meet,
    kernel,
    prepare,
    rectangle_iou,
)
from askew.support.errors import AskewError
from askew.support.threads import in_slices

_BLOCKS, _BOXES_PER_THREAD = 16, 4096
_BUCKET, _LEVEL = 0, 1


def nms(
    xywha: Boxes | ArrayLike, scores: ArrayLike, threshold: float, labels: ArrayLike | None = None
) -> np.ndarray:
    """Return the indices of the boxes kept, best first.

    A box is dropped if its IoU with a better, kept box of its label is above `threshold`.
    Of equal scores, the earlier is the better.
    """
    order, led_by = _ranked(xywha, scores, threshold, labels)
    return order[led_by == np.arange(len(order))]


def leaders(boxes: Boxes, scores: ArrayLike, threshold: float, labels: ArrayLike) -> np.ndarray:
    """Return, for each box, the index of one that `nms` keeps in its stead, or its own."""
    order, led_by = _ranked(boxes, scores, threshold, labels)
    found = np.empty_like(order)
    found[order] = order[led_by]
    return found


def _ranked(
    xywha: Boxes | ArrayLike, scores: ArrayLike, threshold: float, labels: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices, best first, and in that order the rank of each one's leader."""
    boxes = as_xywha(xywha)
    count = len(boxes)
    if not 0 <= threshold <= 1:
        raise AskewError(f"threshold is an IoU from 0 to 1, not {threshold}.")
    order = np.argsort(-per_box(scores, count, "scores"), kind="stable")
    classes = np.zeros(count) if labels is None else per_box(labels, count, "labels")
    led_by = np.arange(count)
    if count < 2:
        return order, led_by
    rows = prepare(boxes[order])
    span = 2 * np.maximum(rows[:, REACH_X], rows[:, REACH_Y])
    # The second bound keeps cell numbers within 64 bits.
    finest = max(1.5 * np.median(span), np.abs(rows[:, :2]).max() * 1e-12, 1e-12)
    levels = np.ceil(np.log2(np.maximum(span / finest, 1))).astype(np.int64)
    cells = finest * 2.0 ** np.arange(levels.max() + 1)
    # Linked lists, newest first: one for each hash bucket and, after those, one for each level.
    heads = np.full((1 << (2 * count).bit_length()) + len(cells), -1, np.int32)
    links = np.empty((count, 2), np.int32)
    filed = np.zeros(len(cells), np.int64)
    state = (rows, classes[order].astype(np.int64), levels, cells, heads, links, filed, led_by)

    def against_earlier_blocks(start: int, stop: int) -> None:
        _sweep(*state, float(threshold), start, stop, False)

    # Threads test a block against the blocks before it, which are settled. Only the
    # survivors are then tested against one another, in order.
    block = max(count // _BLOCKS, 2 * _BOXES_PER_THREAD)
    for start in range(0, count, block):
        stop = min(start + block, count)
        if start:
            in_slices(against_earlier_blocks, start, stop, least=_BOXES_PER_THREAD)
        _sweep(*state, float(threshold), start, stop, True)
    return order, led_by


@kernel
def _bucket(column: int, row: int, level: int, label: int, buckets: int) -> int:
    # Columns stay adjacent, so that a query's cells share cache lines.
    mixed = (row * 73856093 + level * 19349663 + label * 83492791) * 2654435761
    return (column + (mixed >> 16)) & (buckets - 1)


@kernel
def _sweep(
    rows: np.ndarray,
    classes: np.ndarray,
    levels: np.ndarray,
    cells: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
    filed: np.ndarray,
    led_by: np.ndarray,
    threshold: float,
    start: int,
    stop: int,
    settle: bool,
) -> None:
    """Note, for the boxes in [start, stop), a filed box that suppresses them.

    With `settle`, look only at boxes from `start` on, and file the survivors.
    """
    buckets = len(heads) - len(cells)

    def suppressed_by_list(i: int, j: int, chain: int) -> bool:
        while j >= (start if settle else 0):
            near = classes[j] == classes[i] and envelopes_meet(rows, i, rows, j)
            if near and rectangle_iou(rows, j, rows, i) > threshold:
                led_by[i] = j
                return True
            j = links[j, chain]
        return False

    def suppressed_on_level(i: int, level: int) -> bool:
        x, y = rows[i, X] / cells[level], rows[i, Y] / cells[level]
        dx, dy = rows[i, REACH_X] / cells[level] + 0.5, rows[i, REACH_Y] / cells[level] + 0.5
        if 4 * dx * dy >= filed[level]:
            return suppressed_by_list(i, heads[buckets + level], _LEVEL)
        for row in range(int(np.floor(y - dy)), int(np.floor(y + dy)) + 1):
            for column in range(int(np.floor(x - dx)), int(np.floor(x + dx)) + 1):
                first = heads[_bucket(column, row, level, classes[i], buckets)]
                if suppressed_by_list(i, first, _BUCKET):
                    return True
        return False

    for i in range(start, stop):
        for level in range(len(cells)):
            if led_by[i] != i or suppressed_on_level(i, level):
                break
        if settle and led_by[i] == i:
            level = levels[i]
            x, y = np.floor(rows[i, X] / cells[level]), np.floor(rows[i, Y] / cells[level])
            bucket = _bucket(int(x), int(y), level, classes[i], buckets)
            links[i, _BUCKET], heads[bucket] = heads[bucket], i
            links[i, _LEVEL], heads[buckets + level] = heads[buckets + level], i
            filed[level] += 1
