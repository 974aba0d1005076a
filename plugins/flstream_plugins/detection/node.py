"""A node of the cascade: boosted trees and a box regressor over one window of cells.

A split compares the difference of two cells with a threshold; a cell of the zero plane makes
that a plain threshold. Trees are complete and stored in heap order: from split i, a difference
above the threshold leads to 2i + 2, otherwise to 2i + 1. After each group of four trees, a
window whose sum is not above that group's floor is rejected (a soft cascade: Bourdev and
Brandt, CVPR 2005).
"""

from typing import Any, NamedTuple

import numpy as np

from flstream.errors import FlstreamError
from flstream.jit import inlined, kernel
from flstream.simd import cast, load, splat, total
from flstream.stage import Arrays
from flstream_plugins.detection.channels import CHANNELS, FIRST_SMOOTH, PLANES

GROUP = 4
# Four leaves add up within int8, and 1,024 trees within int16.
LARGEST_LEAF = 31
REJECTED = -32768
LARGEST_WINDOW = 96
SPAN = 8


class Node(NamedTuple):
    window: np.ndarray  # int32 (2,): rows and columns of cells
    extent: np.ndarray  # float32 (2,): the object's height and width in cells, centred in the window
    cells: np.ndarray  # uint8 (trees, splits, 2, 3): plane, row and column of the two cells
    thresholds: np.ndarray  # int8 (trees, splits)
    leaves: np.ndarray  # int8 (trees, splits + 1)
    floors: np.ndarray  # int32 (trees / GROUP,)
    box_weights: np.ndarray  # float32 (CHANNELS, rows, spans, 4, SPAN), over the smooth planes
    box_bias: np.ndarray  # float32 (4,): shift in x and y by box sizes, log of width and height ratios


def box_weights_shape(rows: int, columns: int) -> tuple[int, ...]:
    return CHANNELS, rows, -(-columns // SPAN), 4, SPAN


def node_arrays(node: Node, prefix: str) -> Arrays:
    return {prefix + name: array for name, array in node._asdict().items()}


def read_node(arrays: Arrays, prefix: str) -> Node:
    """Take a node from a model file, checking everything that a kernel will index with."""

    def field(name: str, dtype: type, shape: tuple[int | None, ...], low: float, high: Any) -> np.ndarray:
        array = arrays.get(prefix + name)
        if (
            array is None
            or array.dtype != dtype
            or array.ndim != len(shape)
            or any(wanted not in (None, actual) for wanted, actual in zip(shape, array.shape, strict=True))
            or not np.all((low <= array) & (array <= high))
        ):
            raise FlstreamError(f"array {prefix + name!r} is missing or damaged")
        return np.array(array)

    window = field("window", np.int32, (2,), 1, LARGEST_WINDOW)
    rows, columns = window.tolist()
    thresholds = field("thresholds", np.int8, (None, None), -128, 127)
    trees, splits = thresholds.shape
    if trees % GROUP or splits.bit_count() != splits.bit_length() or not splits:
        raise FlstreamError(f"array {prefix + 'thresholds'!r} does not hold whole groups of complete trees")
    return Node(
        window,
        field("extent", np.float32, (2,), 1, window),
        field("cells", np.uint8, (trees, splits, 2, 3), 0, np.array([PLANES, rows, columns]) - 1),
        thresholds,
        field("leaves", np.int8, (trees, splits + 1), -LARGEST_LEAF, LARGEST_LEAF),
        field("floors", np.int32, (trees // GROUP,), REJECTED, -REJECTED - 1),
        field("box_weights", np.float32, box_weights_shape(rows, columns), -1, 1),
        field("box_bias", np.float32, (4,), -100, 100),
    )


@kernel
def cell_offsets(cells: np.ndarray, pitch: int, stride: int) -> np.ndarray:
    """Where each cell lies from a window's corner, in planes `pitch` apart with rows `stride` apart."""
    flat = cells.ravel()
    offsets = np.empty(len(flat) // 3, np.uint32)
    for at in range(len(offsets)):
        offsets[at] = flat[3 * at] * pitch + flat[3 * at + 1] * stride + flat[3 * at + 2]
    return offsets


@kernel
def group_score(values: np.ndarray, offsets: np.ndarray, node: Node, group: int) -> int:
    """The sum of one group of trees, on the window whose corner is `values[0]`."""
    splits = np.uint64(node.thresholds.shape[1])
    one, two, score = np.uint64(1), np.uint64(2), 0
    for tree in range(np.uint64(group * GROUP), np.uint64((group + 1) * GROUP)):
        split, remaining = np.uint64(0), splits
        while remaining:
            at = two * (tree * splits + split)
            difference = np.int64(values[offsets[at]]) - np.int64(values[offsets[at + one]])
            split = two * split + one + np.uint64(difference > node.thresholds[tree, split])
            remaining >>= one
        score += node.leaves[tree, split - splits]
    return score


@kernel
def window_score(values: np.ndarray, offsets: np.ndarray, node: Node) -> int:
    """The sum of all the trees on one window, or REJECTED."""
    score = 0
    for group in range(len(node.floors)):
        score += group_score(values, offsets, node, group)
        if score <= node.floors[group]:
            return REJECTED
    return score


@kernel
def regress_box(
    channels: np.ndarray,
    at: int,
    pitch: int,
    stride: int,
    node: Node,
    x: float,
    y: float,
    cell: float,
    box: np.ndarray,
) -> None:
    """Write to `box` the object in the window at `channels[at]`, which is centred on pixel (x, y)."""
    weights = node.box_weights
    along_x = along_y = wider = taller = splat(0, np.float32, 8)
    next_weights = 0
    for plane in range(FIRST_SMOOTH, FIRST_SMOOTH + CHANNELS):
        for row in range(weights.shape[1]):
            for span in range(weights.shape[2]):
                cells = load(channels, at + plane * pitch + row * stride + span * SPAN, 8)
                values = cast(cast(cells, np.int32), np.float32)
                along_x = along_x + values * load(weights, next_weights, 8)
                along_y = along_y + values * load(weights, next_weights + SPAN, 8)
                wider = wider + values * load(weights, next_weights + 2 * SPAN, 8)
                taller = taller + values * load(weights, next_weights + 3 * SPAN, 8)
                next_weights += 4 * SPAN
    height, width, bias = node.extent[0] * cell, node.extent[1] * cell, node.box_bias
    x += width * _limited(total(along_x) + bias[0])
    y += height * _limited(total(along_y) + bias[1])
    width *= np.exp(_limited(total(wider) + bias[2]))
    height *= np.exp(_limited(total(taller) + bias[3]))
    box[0], box[1], box[2], box[3] = x - width / 2, y - height / 2, x + width / 2, y + height / 2


@inlined
def _limited(change: float) -> float:
    return min(max(change, -0.7), 0.7)
