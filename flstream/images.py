"""Still pictures on disk."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from flstream.errors import FlstreamError
from flstream.picture import MAX_PIXELS, MAX_SIDE

# OpenCV reads both as it is imported. Its warnings would repeat the errors raised here.
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(MAX_PIXELS))
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

import cv2

Image.MAX_IMAGE_PIXELS = MAX_PIXELS

IMAGE_SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".bmp",
        ".gif",
        ".webp",
        ".avif",
        ".tif",
        ".tiff",
        ".pgm",
        ".ppm",
        ".pnm",
    }
)


HIDDEN = (".", "__MACOSX", "@eaDir")
JPEG_QUALITY = 80


def files_under(folder: Path, suffixes: frozenset[str] | None) -> Iterator[Path]:
    """Files with these suffixes in any letter case, or with any; recursively, sorted, and none hidden."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(HIDDEN))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if suffixes is None or path.suffix.lower() in suffixes)


def read_image(path: Path) -> np.ndarray:
    """uint8 BGR, turned upright as its EXIF data says, and on white if it is transparent."""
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
    return _on_white(image, data)


def _on_white(image: np.ndarray, data: np.ndarray) -> np.ndarray:
    """OpenCV drops alpha, which lays bare whatever colour was left under it."""
    try:
        with Image.open(io.BytesIO(data.data)) as opened:
            if not opened.has_transparency_data:
                return image
            upright = ImageOps.exif_transpose(opened).convert("RGBA")
    except (OSError, ValueError, SyntaxError):  # What only OpenCV can read counts as opaque.
        return image
    if upright.getchannel("A").getextrema() == (255, 255):
        return image
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    return cv2.cvtColor(np.asarray(flat), cv2.COLOR_RGBA2BGR)


def as_jpeg(bgr: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
