"""Plain numpy versions of the detection kernels, and a node to try them on."""

import numpy as np

from flstream_plugins.detection.node import GROUP, REJECTED
from flstream_plugins.detection.training.fitting import empty_node

DIRECTIONS = np.array([(1, 0), (2, 1), (1, 2), (0, 1), (-1, 2), (-2, 1)])


def halved(plane):
    rows, columns = plane.shape[0] // 2, plane.shape[1] // 2
    return (plane[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2).sum((1, 3), int) + 2) // 4


def resampled(plane, left, top, step, rows, columns):
    while step >= 2:
        plane, left, top, step = halved(plane), left / 2, top / 2, step / 2
    for axis, (start, count) in enumerate([(top, rows), (left, columns)]):
        centres = start + (np.arange(count) + 0.5) * step - 0.5
        plane = np.apply_along_axis(
            lambda line, at: np.interp(at, range(len(line)), line), axis, plane, centres
        )
    return plane


def orientation_bins(gx, gy):
    """Write each edge as a positive mix of the two directions on either side of it."""
    edges = np.stack([-gy, gx], -1)[..., None].astype(float)
    bins = np.zeros((6, *gx.shape))
    for first in range(6):
        second, turn = (first + 1) % 6, 1 if first < 5 else -1
        shares = np.linalg.solve(np.c_[DIRECTIONS[first], turn * DIRECTIONS[second]], edges)[..., 0].round(9)
        a, b = shares[..., 0], shares[..., 1]
        between = (a * b >= 0) & (a != 0)
        bins[first] += between * abs(a)
        bins[second] += between * abs(b)
    return bins * np.array([0.5, 1.125, 1.125, 0.5, 1.125, 1.125])[:, None, None]


def blurred(plane):
    """[1 2 1] both ways, with rows end to end and zeros outside."""
    columns = plane.shape[1]
    flat = np.convolve(np.pad(plane.ravel(), columns), [0.25, 0.5, 0.25], "same")
    return ((flat[: -2 * columns] + 2 * flat[columns:-columns] + flat[2 * columns :]) / 4).reshape(
        plane.shape
    )


def channels(luma, u, v):
    """`luma` has a border of one pixel; `u` and `v` have a value for each cell."""

    def cell_sums(values):
        return values.reshape(*values.shape[:-2], u.shape[0], 4, u.shape[1], 4).sum((-1, -3))

    luma = luma.astype(int)
    bins = cell_sums(orientation_bins(luma[1:-1, 2:] - luma[1:-1, :-2], luma[2:, 1:-1] - luma[:-2, 1:-1]))
    around = blurred(bins.sum(0)) + 40
    gradients = [*88 * np.sqrt(bins / around), 72 * np.sqrt(bins.sum(0) / around)]
    sharp = np.clip([*gradients, cell_sums(luma[1:-1, 1:-1]) / 32, u - 64, v - 64], 0, 127)
    return np.array([0 * u, *sharp, *map(blurred, sharp)])


def window_score(node, window):
    score = 0
    for tree, (cells, thresholds, leaves) in enumerate(
        zip(node.cells, node.thresholds, node.leaves, strict=True)
    ):
        high = [
            int(window[tuple(a)]) - int(window[tuple(b)]) > t
            for (a, b), t in zip(cells, thresholds, strict=True)
        ]
        score += int(leaves[2 + high[2] if high[0] else int(high[1])])
        if tree % GROUP == GROUP - 1 and score <= node.floors[tree // GROUP]:
            return REJECTED
    return score


def regressed(node, window, x, y, cell):
    rows, columns = node.window
    weights = node.box_weights.transpose(3, 0, 1, 2, 4).reshape(4, 10, rows, -1)[..., :columns]
    change = ((weights * window[11:]).sum((1, 2, 3)) + node.box_bias).clip(-0.7, 0.7)
    size = node.extent[::-1] * cell
    centre, half = [x, y] + change[:2] * size, size * np.exp(change[2:]) / 2
    return np.r_[centre - half, centre + half]


def random_node(rng, trees=16):
    node = empty_node(rng.uniform(2, 8, 2), 1.5)
    weights = rng.normal(0, 1e-4, node.box_weights.shape).astype(np.float32)
    weights[:, :, -1, :, node.window[1] % 8 or 8 :] = 0
    return node._replace(
        cells=rng.integers(0, [21, *node.window], (trees, 3, 2, 3)).astype(np.uint8),
        thresholds=rng.integers(-40, 40, (trees, 3)).astype(np.int8),
        leaves=rng.integers(-25, 32, (trees, 4)).astype(np.int8),
        floors=np.full(trees // 4, -25, np.int32),
        box_weights=weights,
    )
