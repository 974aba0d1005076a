"""The first node of the cascade, run on every window of the pyramid.

The trees have depth 2, and run on 32 neighbouring windows at once, without branches: a cell of
one window lies next to the same cell of the next. That costs no more than one window alone, so a
block simply goes on until all its windows are rejected.
"""

from typing import Any, NamedTuple

import numpy as np

from flstream.errors import FlstreamError
from flstream.jit import inlined, kernel
from flstream.simd import any_lane, cast, load, splat, store, view, where
from flstream_plugins.detection.channels import CELL, plane_pitch
from flstream_plugins.detection.node import GROUP, REJECTED, Node, cell_offsets, regress_box
from flstream_plugins.detection.pyramid import PADDING, Pyramid

LANES = 32
MOST_TREES = 1024


class Scanner(NamedTuple):
    node: Node
    words: np.ndarray
    """Each tree's three thresholds and four leaves, four times in an int32, which loads to all lanes."""


def make_scanner(node: Node) -> Scanner:
    if node.thresholds.shape[1] != 3 or len(node.thresholds) > MOST_TREES:
        raise FlstreamError(f"the first node must have at most {MOST_TREES} trees of depth 2")
    return Scanner(node, np.repeat(np.hstack([node.thresholds, node.leaves]), 4).view(np.int32))


@inlined
def _word(words: np.ndarray, at: int) -> Any:
    return view(splat(words[np.uint64(at)], np.int32, 8), np.int8)


@inlined
def _difference(channels: np.ndarray, at: int, offsets: np.ndarray, split: int) -> Any:
    first, second = offsets[np.uint64(2 * split)], offsets[np.uint64(2 * split + 1)]
    return view(load(channels, at + first, 32) - load(channels, at + second, 32), np.int8)


@kernel
def score_level(pyramid: Pyramid, level: int, scanner: Scanner, scores: np.ndarray) -> int:
    """Write the int16 score of the window at each cell, flat, and return how many there are.

    Windows that run off the right side wrap round, and mean nothing. `scores` needs LANES spare.
    """
    channels, (node, words) = pyramid.channels, scanner
    start, rows, columns = pyramid.levels[level, 0], pyramid.levels[level, 1], pyramid.levels[level, 2]
    if rows < node.window[0] or columns < node.window[1]:
        return 0
    count = (rows - node.window[0] + 1) * columns - node.window[1] + 1
    offsets, floors = cell_offsets(node.cells, plane_pitch(rows, columns), columns), node.floors
    rejected = splat(REJECTED, np.int16, 32)
    for block in range(0, count, LANES):
        at, score = start + block, splat(0, np.int16, 32)
        alive = score > rejected
        for group in range(len(floors)):
            gain = splat(0, np.int8, 32)
            for tree in range(group * GROUP, (group + 1) * GROUP):
                word = 7 * tree
                root = _difference(channels, at, offsets, 3 * tree) > _word(words, word)
                left = _difference(channels, at, offsets, 3 * tree + 1) > _word(words, word + 1)
                right = _difference(channels, at, offsets, 3 * tree + 2) > _word(words, word + 2)
                low = where(left, _word(words, word + 4), _word(words, word + 3))
                high = where(right, _word(words, word + 6), _word(words, word + 5))
                gain = gain + where(root, high, low)
            score = score + cast(gain, np.int16)
            alive = alive & (score > floors[group])
            if not any_lane(alive):
                break
        store(scores, block, where(alive, score, rejected))
    return count


@inlined
def _is_peak(scores: np.ndarray, count: int, at: int, columns: int, last_column: int) -> bool:
    """Whether no neighbouring window scores higher; of equals, the first wins."""
    x = at % columns
    for row in range(at - columns, at + columns + 1, columns):
        for other in range(max(row - (x > 0), 0), min(row + (x < last_column) + 1, count)):
            if scores[other] > scores[at] - (other < at):
                return False
    return x <= last_column


@kernel
def propose(pyramid: Pyramid, first_level: int, scanner: Scanner) -> np.ndarray:
    """Return (N, 5) regressed boxes and scores of the windows that beat their eight neighbours."""
    node, levels = scanner.node, pyramid.levels
    scores = np.empty(levels[0, 1] * levels[0, 2] + LANES, np.int16)
    # Peaks never touch, so they are at most a quarter of a level; all levels are 3.4 times the first.
    found, size = np.empty((len(scores) + 64 * len(levels), 5), np.float32), 0
    for level in range(first_level, len(levels)):
        count = score_level(pyramid, level, scanner, scores)
        start, columns, cell = levels[level, 0], levels[level, 2], CELL * pyramid.steps[level]
        pitch, last_column = plane_pitch(levels[level, 1], columns), columns - node.window[1]
        for block in range(0, count, LANES):
            if not any_lane(load(scores, block, 32) > REJECTED):
                continue
            for at in range(block, min(block + LANES, count)):
                if (
                    scores[at] > REJECTED
                    and size < len(found)
                    and _is_peak(scores, count, at, columns, last_column)
                ):
                    x = (at % columns - PADDING + node.window[1] / 2) * cell
                    y = (at // columns - PADDING + node.window[0] / 2) * cell
                    regress_box(pyramid.channels, start + at, pitch, columns, node, x, y, cell, found[size])
                    found[size, 4] = scores[at]
                    size += 1
    return found[:size]
