"""The second node of the cascade: a closer look at each proposal.

The proposal is cut from the picture again, centred, at twice the first node's resolution. So the
trees see aligned objects, and only the few survivors pay for fine features.
"""

import numpy as np

from flstream.jit import kernel
from flstream.simd import SLACK
from flstream_plugins.detection.channels import (
    CELL,
    PLANES,
    Workspace,
    compute_channels,
    new_workspace,
    plane_pitch,
)
from flstream_plugins.detection.mipmap import Mipmap
from flstream_plugins.detection.node import REJECTED, Node, regress_box, window_score


@kernel
def frame_box(box: np.ndarray, extent: np.ndarray) -> tuple[float, float, float]:
    """The centre and cell size of the window whose object matches `box` along its longer side."""
    x1, y1, x2, y2 = np.float64(box[0]), np.float64(box[1]), np.float64(box[2]), np.float64(box[3])
    cell = (y2 - y1) / extent[0] if extent[0] >= extent[1] else (x2 - x1) / extent[1]
    return (x1 + x2) / 2, (y1 + y2) / 2, cell


@kernel
def cut_window(
    mipmap: Mipmap,
    x: float,
    y: float,
    cell: float,
    rows: int,
    columns: int,
    workspace: Workspace,
    out: np.ndarray,
) -> None:
    left, top = x - cell * columns / 2, y - cell * rows / 2
    compute_channels(mipmap, left, top, cell / CELL, rows, columns, workspace, out, np.int64(0))


@kernel
def verify(mipmap: Mipmap, proposals: np.ndarray, node: Node, offsets: np.ndarray) -> np.ndarray:
    """Return (N, 6) for (N, 5) proposals: the regressed box, their score, and this node's or REJECTED."""
    rows, columns = np.int64(node.window[0]), np.int64(node.window[1])
    pitch, workspace = plane_pitch(rows, columns), new_workspace(rows, columns)
    channels = np.zeros(PLANES * pitch + SLACK, np.uint8)
    found = np.zeros((len(proposals), 6), np.float32)
    for index in range(len(proposals)):
        x, y, cell = frame_box(proposals[index], node.extent)
        cut_window(mipmap, x, y, cell, rows, columns, workspace, channels)
        score = window_score(channels, offsets, node)
        found[index, 4], found[index, 5] = proposals[index, 4], score
        if score != REJECTED:
            regress_box(channels, np.int64(0), pitch, columns, node, x, y, cell, found[index])
    return found
