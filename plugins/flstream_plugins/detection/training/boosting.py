"""Real AdaBoost (Schapire and Singer, 1999) with trees over differences of quantised cells.

A sample weighs exp(-y H). A split minimises the sum over its sides of sqrt(W+ W-), and a leaf is
log(W+ / W-) / 2, shrunk and rounded to an integer; later trees see the rounded values, and so
correct them. Two shortcuts, which also hold back overfitting: a run of trees is grown on a draw
of the samples, in proportion to weight, and each level of a tree tries a random set of cell pairs.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

import cv2
import numpy as np

from flstream.jit import inlined, kernel
from flstream_plugins.detection.channels import CHANNELS, FIRST_SHARP, PLANES, ZERO_PLANE
from flstream_plugins.detection.node import GROUP, LARGEST_LEAF, LOWEST_SCORE, SPLITS, Node
from flstream_plugins.detection.trees import cell_offsets

BINS = 128
PAIRS_PER_TASK = 128
# A mislabelled sample would otherwise come to outweigh all the others.
LARGEST_SHARE = 1 / 500
LEAF_SMOOTHING = 1e-3


@dataclass(frozen=True)
class Boosting:
    shrinkage: float
    unit: float
    """What one integer step of a leaf adds to H."""
    pairs: int
    """Cell pairs tried for each level of a tree."""
    draw: int
    """Samples in a draw."""
    trees_per_draw: int


@kernel
def best_splits(
    columns: np.ndarray, pairs: np.ndarray, slots: np.ndarray, weights: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least loss of each pair at each node, (pairs, nodes), and the threshold that gives it.

    `columns` is (cells, samples). A sample's slot is BINS * (2 * its node + its class).
    """
    losses = np.full((len(pairs), nodes), np.inf, np.float32)
    thresholds = np.zeros((len(pairs), nodes), np.int8)
    histogram, at = np.empty(2 * nodes * BINS, np.float32), np.empty(len(slots), np.uint16)
    for pair in range(len(pairs)):
        first, second = columns[pairs[pair, 0]], columns[pairs[pair, 1]]
        for sample in range(len(slots)):
            at[sample] = slots[sample] + (np.uint8(first[sample] - second[sample] + 128) >> 1)
        histogram[:] = 0
        for sample in range(len(slots)):
            histogram[at[sample]] += weights[sample]
        for node in range(nodes):
            negative, positive = histogram[2 * node * BINS :], histogram[(2 * node + 1) * BINS :]
            for step in range(1, BINS):
                negative[step] += negative[step - 1]
                positive[step] += positive[step - 1]
            least, best = np.float32(np.inf), 0
            for step in range(BINS):
                above = (negative[BINS - 1] - negative[step]) * (positive[BINS - 1] - positive[step])
                loss = np.sqrt(negative[step] * positive[step]) + np.sqrt(above)
                if loss < least:
                    least, best = loss, step
            losses[pair, node], thresholds[pair, node] = least, 2 * best + 1 - 128
    return losses, thresholds


@inlined
def _goes_high(values: np.ndarray, offsets: np.ndarray, thresholds: np.ndarray, tree: int, split: int) -> int:
    at = 2 * (SPLITS * tree + split)
    return int(np.int64(values[offsets[at]]) - np.int64(values[offsets[at + 1]]) > thresholds[tree, split])


@kernel
def _group_scores(windows: np.ndarray, offsets: np.ndarray, node: Node, first: int) -> np.ndarray:
    scores = np.zeros((len(windows), len(node.floors) - first), np.int16)
    thresholds, leaves = node.thresholds, node.leaves
    for sample in range(len(windows)):
        values = windows[sample]
        for tree in range(first * GROUP, len(leaves)):
            side = _goes_high(values, offsets, thresholds, tree, 0)
            leaf = 2 * side + _goes_high(values, offsets, thresholds, tree, 1 + side)
            scores[sample, tree // GROUP - first] += leaves[tree, leaf]
    return scores


def group_scores(node: Node, windows: np.ndarray, first: int = 0) -> np.ndarray:
    """What each group of trees from `first` on adds to the score of (N, planes, rows, columns) windows."""
    _, planes, rows, columns = windows.shape
    flat = windows.reshape(-1, planes * rows * columns)
    return _group_scores(flat, cell_offsets(node.cells, rows * columns, columns, 1), node, first)


def _random_pairs(shape: tuple[int, ...], count: int, rng: np.random.Generator) -> np.ndarray:
    """A cell, paired with zero, a near or mirrored cell, or another channel of the same cell."""
    _, rows, columns = shape
    plane, row, column = (
        rng.integers(*span, count) for span in ((FIRST_SHARP, PLANES), (0, rows), (0, columns))
    )
    kind = rng.choice(4, count, p=[0.2, 0.55, 0.1, 0.15])
    near, mirrored, across = kind == 1, kind == 2, kind == 3
    other_plane = np.where(across, rng.integers(FIRST_SHARP, FIRST_SHARP + 2 * CHANNELS, count), plane)
    other_plane[kind == 0] = ZERO_PLANE
    shift = near * rng.normal(0, max(rows, columns) / 8, (2, count)).round().astype(int)
    other_column = np.where(mirrored, columns - 1 - column, column + shift[1])
    other = np.ravel_multi_index((other_plane, row + shift[0], other_column), shape, mode="clip")
    return np.stack([np.ravel_multi_index((plane, row, column), shape), other], 1)


def _draw(
    scores: np.ndarray, positive: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw about `size` samples, and return them with weights that undo the bias. Classes weigh the same."""
    weights = np.empty(len(scores))
    for members, sign in ((positive, -1), (~positive, 1)):
        own = np.exp(sign * scores[members] - (sign * scores[members]).max())
        for _ in range(8):
            own = np.minimum(own / own.sum(), max(LARGEST_SHARE, 4 / len(own)))
        weights[members] = own / own.sum()
    chance = np.minimum(weights * size / 2, 1)
    for _ in range(4):
        chance = np.minimum(chance * size / chance.sum(), 1)
    chosen = np.flatnonzero(rng.random(len(chance)) < chance)
    return chosen, (weights[chosen] / chance[chosen]).astype(np.float32)


def _grow_tree(
    columns: np.ndarray,
    shape: tuple[int, ...],
    positive: np.ndarray,
    weights: np.ndarray,
    settings: Boosting,
    rng: np.random.Generator,
    pool: Executor,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one tree's cells, thresholds and leaves, and update `weights` for it."""
    node_of, everyone = np.zeros(len(weights), np.intp), np.arange(len(weights))
    cells, thresholds = [], []
    for nodes in (1, 2):
        pairs = _random_pairs(shape, settings.pairs, rng)
        slots = (BINS * (2 * node_of + positive)).astype(np.uint16)
        tasks = [
            pool.submit(best_splits, columns, pairs[at : at + PAIRS_PER_TASK], slots, weights, nodes)
            for at in range(0, len(pairs), PAIRS_PER_TASK)
        ]
        losses, limits = map(np.vstack, zip(*(task.result() for task in tasks), strict=True))
        best = losses.argmin(0)
        cells.append(pairs[best])
        thresholds.append(limits[best, np.arange(nodes)])
        differences = (columns[cells[-1][:, 0]] - columns[cells[-1][:, 1]]).view(np.int8)
        node_of = 2 * node_of + (differences > thresholds[-1][:, None])[node_of, everyone]

    mass = np.bincount(2 * node_of + positive, weights, 2 * (SPLITS + 1)).reshape(-1, 2) + LEAF_SMOOTHING
    values = settings.shrinkage * np.log(mass[:, 1] / mass[:, 0]) / 2
    leaves = (values / settings.unit).round().clip(-LARGEST_LEAF, LARGEST_LEAF)
    weights *= np.exp(settings.unit * np.outer(leaves, [1, -1])).ravel()[2 * node_of + positive]
    weights *= 2 / weights.sum()
    return np.stack(np.unravel_index(np.vstack(cells), shape), -1), np.concatenate(thresholds), leaves


def add_trees(
    node: Node,
    windows: np.ndarray,
    positive: np.ndarray,
    count: int,
    settings: Boosting,
    rng: np.random.Generator,
    pool: Executor,
    advance: Callable[[int], None],
) -> Node:
    """Return `node` with `count` more trees, which reject nothing until their floors are set."""
    scores = group_scores(node, windows).sum(1)
    for done in range(0, count, settings.trees_per_draw):
        chosen, weights = _draw(settings.unit * scores, positive, settings.draw, rng)
        columns = cv2.transpose(windows[chosen].reshape(len(chosen), -1))
        trees = [
            _grow_tree(columns, windows.shape[1:], positive[chosen], weights, settings, rng, pool)
            for _ in range(min(settings.trees_per_draw, count - done))
        ]
        first = len(node.floors)
        cells, thresholds, leaves = (
            np.concatenate([old, np.array(new, old.dtype)])
            for old, new in zip(
                (node.cells, node.thresholds, node.leaves), zip(*trees, strict=True), strict=True
            )
        )
        floors = np.r_[node.floors, np.full(len(trees) // GROUP, LOWEST_SCORE, np.int32)]
        node = node._replace(cells=cells, thresholds=thresholds, leaves=leaves, floors=floors)
        scores += group_scores(node, windows, first).sum(1)
        advance(len(trees))
    return node
