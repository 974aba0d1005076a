"""Still pictures on disk."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flstream.errors import FlstreamError
from flstream.picture import MAX_PIXELS, MAX_SIDE

# OpenCV reads both as it is imported. Its warnings would repeat the errors raised here.
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

import cv2

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff", ".pgm", ".ppm", ".pnm"}
)


def files_under(folder: Path, suffixes: frozenset[str]) -> Iterator[Path]:
    """Files with these suffixes in any letter case, recursively and sorted, without hidden ones."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.suffix.lower() in suffixes)


def read_image(path: Path) -> np.ndarray:
    """Return the picture as uint8 BGR, turned upright as its EXIF data says."""
    try:
        data = np.fromfile(path, np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    except OSError as error:
        raise FlstreamError(f"cannot read {path}: {error.strerror}") from error
    except cv2.error as error:
        raise FlstreamError(f"cannot read {path}: it is over {MAX_PIXELS // 10**6} megapixels") from error
    if image is None:
        raise FlstreamError(f"cannot read {path}: it is truncated, damaged or not a picture")
    if max(image.shape) > MAX_SIDE:
        raise FlstreamError(f"cannot read {path}: it is over {MAX_SIDE} pixels a side")
    return image
