"""Overlap of boxes (x1, y1, x2, y2), and non-maximum suppression."""

import numpy as np

from flstream.jit import kernel
from flstream.simd import first_lane, load, maximum, minimum

LANES = 8
OVERLAP, AGREEMENT = 0.4, 0.55
"""Shares of two boxes' union."""
INSIDE = 0.7
"""A share of the weaker box. A weak large box round a strong small one stays: that may be its legs."""


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (N, M) areas that each of `first` shares with each of `second`."""
    sides = np.minimum(first[:, None, 2:4], second[:, 2:4]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(0).prod(2)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (N, M) intersections over unions."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9)


def sized_about_centres(boxes: np.ndarray, widths: np.ndarray, heights: np.ndarray) -> np.ndarray:
    centres, half = (boxes[:, :2] + boxes[:, 2:4]) / 2, np.stack([widths, heights], 1) / 2
    return np.hstack([centres - half, centres + half])


@kernel
def best_first(found: np.ndarray) -> np.ndarray:
    """The order of (N, 5 or more) boxes and scores."""
    keys = np.empty(len(found), np.float32)
    for row in range(len(found)):
        keys[row] = -found[row, 4]
    return np.argsort(keys, kind="mergesort")


@kernel
def suppress(found: np.ndarray) -> np.ndarray:
    """Thin out (N, 5 or more) boxes and scores, and let those that agree pool their evidence.

    Going from the best down, a box is dropped if it overlaps a kept one or lies mostly inside it.
    If the two agree closely, it is a second look at the same object: their boxes are averaged,
    and their scores, taken as logs, are added.
    """
    pitch = len(found) + LANES
    kept, size = np.empty((pitch, found.shape[1]), np.float32), 0
    sides, votes = np.zeros(4 * pitch, np.float32), np.empty(pitch, np.float32)
    for index in best_first(found):
        box = found[index]
        area = (box[2] - box[0]) * (box[3] - box[1])
        for at in range(0, size, LANES):
            left, top = load(sides, at, 8), load(sides, at + pitch, 8)
            right, bottom = load(sides, at + 2 * pitch, 8), load(sides, at + 3 * pitch, 8)
            across = maximum(minimum(right, box[2]) - maximum(left, box[0]), 0)
            shared = across * maximum(minimum(bottom, box[3]) - maximum(top, box[1]), 0)
            union = (right - left) * (bottom - top) + area - shared
            leader = at + first_lane(shared > minimum(union * OVERLAP, area * INSIDE))
            if leader < at + LANES:
                if leader == at + first_lane(shared > union * AGREEMENT):
                    vote = np.exp(box[4] - kept[leader, 4])
                    votes[leader] += vote
                    for side in range(4):
                        kept[leader, side] += (box[side] - kept[leader, side]) * vote / votes[leader]
                break
        else:
            for column in range(len(box)):
                kept[size, column] = box[column]
            for side in range(4):
                sides[size + side * pitch] = box[side]
            votes[size] = 1
            size += 1
    for row in range(size):
        kept[row, 4] += np.log(votes[row])
    return kept[:size]
