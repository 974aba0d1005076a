"""Makes a photo look as if another camera took it. Objects and backgrounds get the same treatment."""

from functools import cache

import cv2
import numpy as np

UNTOUCHED_SHARE, GREY_SHARE = 0.4, 0.3
NOISE_SIDE = 1024
_LUMA_WEIGHTS = np.array([0.114, 0.587, 0.299])


def resized(image: np.ndarray, zoom: float) -> np.ndarray:
    """Scale by exactly `zoom`, without aliasing."""
    zoom = max(zoom, 1 / min(image.shape[:2]))
    return cv2.resize(
        image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 0.7 else cv2.INTER_LINEAR
    )


@cache
def _noise(strength: int) -> np.ndarray:
    """Sensor noise is mostly in brightness."""
    plane = np.random.default_rng(0).normal(0, strength, (NOISE_SIDE, NOISE_SIDE)).round().astype(np.int8)
    return np.dstack([plane] * 3)


def degraded(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Vary colour, exposure, focus, noise and compression. `image` is at most NOISE_SIDE a side."""
    if rng.random() < UNTOUCHED_SHARE:
        return image
    saturation = 0 if rng.random() < GREY_SHARE else rng.uniform(0.6, 1.3)
    # Infrared sees colours with other brightnesses than the eye does.
    towards = rng.dirichlet(8 * _LUMA_WEIGHTS + 0.5)
    mixing = saturation * np.diag(rng.normal(1, 0.05, 3)) + (1 - saturation) * towards
    image = cv2.transform(image, mixing)
    if rng.random() < 0.6:
        gain, gamma = np.exp(rng.uniform(-1.6, 0.2)), np.exp(rng.normal(0, 0.25))
        curve = 255 * gain * np.linspace(0, 1, 256) ** gamma + rng.uniform(0, 12) ** 2 * max(1 - gain, 0)
        image = cv2.LUT(image, curve.clip(0, 255).round().astype(np.uint8))
    if rng.random() < 0.3:
        image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1.1))
    if rng.random() < 0.25:
        height, width = image.shape[:2]
        y, x = rng.integers(NOISE_SIDE - height + 1), rng.integers(NOISE_SIDE - width + 1)
        noise = _noise(int(rng.choice([2, 3, 5])))[y : y + height, x : x + width]
        image = cv2.add(image, noise, dtype=cv2.CV_8U)
    if rng.random() < 0.2:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 80))])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return image
