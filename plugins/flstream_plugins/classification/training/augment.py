"""Altered copies of training pictures."""

from collections.abc import Sequence

import cv2
import numpy as np

from flstream_plugins.classification.training.pictures import Shrunk

LOG_EXPOSURES, LOG_SATURATION, CAST_LEVELS = (-0.7, 0.3), 0.3, 7
DEGREES, LOG_ZOOM, SHIFT = 30, 0.2, 0.08
# How far from the centre another picture's edge comes, as a share of the side.
INTRUSION = (0.12, 0.35)


def twin(picture: Shrunk, random: np.random.Generator) -> Shrunk:
    """Its mirror image, in other light."""
    gain, levels = np.exp(random.uniform(*LOG_EXPOSURES)), np.arange(256)
    saturation = gain * np.exp(random.uniform(-LOG_SATURATION, LOG_SATURATION))
    chroma = [(levels - 128) * saturation + 128 + cast for cast in random.normal(0, CAST_LEVELS, 2)]
    y, u, v = (
        cv2.LUT(cv2.flip(plane, 1), np.clip(curve, 16, 240).round().astype(np.uint8))
        for plane, curve in zip(picture.yuv, [(levels - 16) * gain + 16, *chroma], strict=True)
    )
    return Shrunk((y, u, v))


def _stacked(picture: Shrunk, size: tuple[int, int]) -> np.ndarray:
    return np.dstack([cv2.resize(plane, size) for plane in picture.yuv])


def disturbed(picture: Shrunk, others: Sequence[Shrunk], random: np.random.Generator) -> Shrunk:
    """As another camera might see it: turned, zoomed and shifted, with one or two others intruding."""
    width, height = size = picture.width, picture.height
    zoom = np.exp(random.uniform(-LOG_ZOOM, LOG_ZOOM))
    move: np.ndarray = cv2.getRotationMatrix2D(
        (width / 2, height / 2), random.uniform(-DEGREES, DEGREES), zoom
    )
    move[:, 2] += random.uniform(-SHIFT, SHIFT, 2) * size
    pixels = cv2.warpAffine(_stacked(picture, size), move, size, borderMode=cv2.BORDER_REFLECT)
    down, across = np.linspace(-0.5, 0.5, height)[:, None], np.linspace(-0.5, 0.5, width)
    for index in random.integers(len(others), size=random.integers(1, 3)):
        angle, distance = random.uniform(0, 2 * np.pi), random.uniform(*INTRUSION)
        # Rolled, so that what intrudes is the other's middle, where its subject is.
        roll = (np.array([np.sin(angle) * height, np.cos(angle) * width]) * (distance + 0.25)).astype(int)
        covered = across * np.cos(angle) + down * np.sin(angle) > distance
        np.copyto(pixels, np.roll(_stacked(others[index], size), roll, (0, 1)), where=covered[..., None])
    return Shrunk((pixels[..., 0].copy(), pixels[::2, ::2, 1].copy(), pixels[::2, ::2, 2].copy()))
