"""What the benchmarks against peers share."""

from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from flstream.bench import TILE, cpu_ms
from flstream.images import IMAGE_SUFFIXES, files_under, read_image
from flstream.picture import VideoPicture
from flstream.sources.source import Source
from flstream.sources.video import Video


def read_frames(path: Path, most: int | None = None) -> list[np.ndarray]:
    if path.is_dir():
        return [
            cv2.resize(read_image(file), TILE) for file in islice(files_under(path, IMAGE_SUFFIXES), most)
        ]
    with Video(Source.file(path)) as video:
        return [cv2.resize(VideoPicture(frame).bgr, TILE) for frame in islice(video.frames(), most)]


def time_in_turn(
    runners: Mapping[str, Callable[[np.ndarray], Any]], frames: list[np.ndarray], turn: int
) -> dict[str, list[float]]:
    """CPU milliseconds. Each runs `turn` frames in a row, so that its caches stay warm."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for start in range(0, len(frames), turn):
        for name, run in runners.items():
            run(frames[start - 1])
            times[name] += [cpu_ms(run, frame) for frame in frames[start : start + turn]]
    return times
