"""Moves a window's box onto the object in it, by linear regression on the smooth planes."""

import numpy as np

from flstream.jit import inlined, kernel
from flstream.simd import cast, load, splat, total
from flstream_plugins.detection.channels import CHANNELS, FIRST_SMOOTH
from flstream_plugins.detection.node import SPAN, Node

LARGEST_CHANGE = 0.7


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
    return min(max(change, -LARGEST_CHANGE), LARGEST_CHANGE)
