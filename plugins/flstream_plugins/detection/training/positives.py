"""Windows on the objects, jittered the way each node will meet them."""

from typing import NamedTuple

import cv2
import numpy as np

from flstream.picture import ArrayPicture
from flstream.simd import SLACK
from flstream_plugins.detection.boxes import in_window_shape, overlaps
from flstream_plugins.detection.cascade import Detector
from flstream_plugins.detection.channels import CELL, PLANES, new_workspace, plane_pitch
from flstream_plugins.detection.mipmap import Mipmap
from flstream_plugins.detection.node import Node
from flstream_plugins.detection.pyramid import build_mipmap, build_pyramid, finest_step
from flstream_plugins.detection.scan import propose
from flstream_plugins.detection.training.augment import degraded, resized
from flstream_plugins.detection.training.fitting import box_changes
from flstream_plugins.detection.verify import cut_window, frame_box

# In first-node cells, and in pixels to such a cell.
CONTEXT_CELLS = 5
LARGEST_CELL = 3 * CELL
TILT_DEGREES, STRETCH = 3.5, 0.07
POSITIVE_OVERLAP = 0.6
# Normalising and smoothing each reach one cell outwards.
RING = 2


class Cutout(NamedTuple):
    """An object in the middle of its surroundings."""

    image: np.ndarray
    box: np.ndarray


class Example(NamedTuple):
    window: np.ndarray
    change: np.ndarray


def cut_out(image: np.ndarray, box: np.ndarray, extent: np.ndarray) -> Cutout:
    x, y, cell = frame_box(box, extent)
    half = (extent[::-1] / 2 + CONTEXT_CELLS) * cell
    (left, top), (width, height) = np.floor([x, y] - half), np.ceil(2 * half).astype(int).tolist()
    shift = np.array([[1, 0, -left], [0, 1, -top]])
    region = cv2.warpAffine(
        image, shift, (width, height), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )
    zoom = min(1, LARGEST_CELL / cell)
    return Cutout(resized(region, zoom), (box - [left, top, left, top]) * zoom)


def window_at(mipmap: Mipmap, x: float, y: float, cell: float, rows: int, columns: int) -> np.ndarray:
    """The (PLANES, rows, columns) channels centred on (x, y)."""
    pitch = plane_pitch(rows, columns)
    out = np.empty(PLANES * pitch + SLACK, np.uint8)
    cut_window(mipmap, float(x), float(y), float(cell), rows, columns, new_workspace(rows, columns), out)
    return out[:-SLACK].reshape(PLANES, pitch)[:, : rows * columns].reshape(PLANES, rows, columns)


def _varied(cutout: Cutout, extent: np.ndarray, flip: bool, rng: np.random.Generator) -> Cutout:
    own_cell = frame_box(cutout.box, extent)[2]
    # From the smallest that the first level sees, up to all the detail that there is.
    cell = np.exp(rng.uniform(*np.log([0.9 * CELL, max(own_cell, 1.2 * CELL)])))
    image, box = resized(cutout.image, cell / own_cell), cutout.box * cell / own_cell
    centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2
    stretch = np.exp(rng.normal(0, STRETCH))
    mirror = -1 if flip and rng.random() < 0.5 else 1
    linear = cv2.getRotationMatrix2D((0, 0), rng.normal(0, TILT_DEGREES), 1)[:, :2] @ np.diag(
        [mirror * stretch, 1]
    )
    moved = centre + rng.uniform(-0.5, 0.5, 2) * cell
    # OpenCV's coordinates are of pixel centres.
    matrix = np.c_[linear, moved - 0.5 - linear @ (centre - 0.5)]
    image = cv2.warpAffine(
        image, matrix, image.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    half = half * [stretch, 1]
    return Cutout(degraded(image, rng), np.r_[moved - half, moved + half])


def _example(
    mipmap: Mipmap, node: Node, x: float, y: float, cell: float, ring: int, truth: np.ndarray
) -> Example:
    rows, columns = node.window.tolist()
    window = window_at(mipmap, x, y, cell, rows + 2 * ring, columns + 2 * ring)
    half = node.extent[::-1] * cell / 2
    change = box_changes(np.r_[[x, y] - half, [x, y] + half][None], truth[None])[0]
    return Example(window[:, ring : ring + rows, ring : ring + columns], change)


def scan_example(node: Node, flip: bool, cutout: Cutout, rng: np.random.Generator) -> Example:
    """A variation of the object, in the pyramid's window that lies nearest, or now and then the next."""
    image, box = _varied(cutout, node.extent, flip, rng)
    x, y, cell = frame_box(box, node.extent)
    cell = CELL * max(1.0, finest_step(cell * np.exp(rng.normal(0, 0.03)), 1))
    middle = node.window[::-1] / 2
    x, y = (np.round(np.array([x, y]) / cell - middle + rng.normal(0, 0.12, 2)) + middle) * cell
    return _example(build_mipmap(ArrayPicture(image)), node, x, y, cell, RING, box)


def verify_example(detector: Detector, flip: bool, cutout: Cutout, rng: np.random.Generator) -> Example:
    """A variation of the object, framed by one of the first node's proposals, or else by its own box."""
    extent, node = detector.scanner.node.extent, detector.verifier.node
    image, box = _varied(cutout, extent, flip, rng)
    pyramid = build_pyramid(ArrayPicture(image), max(1.0, finest_step(0.8 * frame_box(box, extent)[2], 1)))
    proposals = propose(pyramid, 0, detector.scanner)
    near = (
        overlaps(in_window_shape(proposals, extent), in_window_shape(box[None], extent))[:, 0]
        > POSITIVE_OVERLAP
    )
    chosen = rng.choice(proposals[near, :4]).astype(float) if near.any() else box
    x, y, cell = frame_box(chosen, node.extent)
    return _example(pyramid.mipmap, node, x, y, cell, 0, box)
