"""Every training picture's pooled values, as int8: in memory, or on disk when they outgrow it."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from flstream.errors import FlstreamError

MOST_BYTES_IN_MEMORY = 3 << 30
CHUNK_VALUES = 1 << 24


def memory_budget() -> int:
    return min(MOST_BYTES_IN_MEMORY, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3)


class Store:
    """A row for each picture, of equally wide blocks: the pyramid's cells, or two for each with mirroring."""

    def __init__(
        self, rows: Iterable[tuple[np.ndarray, np.ndarray]], shape: tuple[int, ...], folder: Path
    ) -> None:
        """`rows` are from `quantised`; there may be fewer than `shape[0]`."""
        self.is_on_disk = int(np.prod(shape)) > memory_budget()
        scales = []
        if self.is_on_disk:
            try:
                # Not in the usual temporary folder, which is often itself in memory.
                with tempfile.TemporaryFile(dir=folder) as file:
                    for values, own in rows:
                        file.write(values)
                        scales.append(own)
                    file.flush()
                    self._values: np.ndarray = np.memmap(file, np.int8, "r", shape=(len(scales), *shape[1:]))
            except OSError as error:
                raise FlstreamError(f"cannot keep the features in {folder}: {error.strerror}") from error
        else:
            self._values = np.empty(shape, np.int8)
            for row, (values, own) in enumerate(rows):
                self._values[row] = values
                scales.append(own)
        self._scales = np.array(scales, np.float32)
        self.count, (self.blocks, self.width) = len(scales), shape[1:]

    def rows(self, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows, blocks * width), each block times its weight."""
        return (self._values[chosen] * (self._scales[chosen] * weights)[..., None]).reshape(len(chosen), -1)

    def columns(self, chosen: np.ndarray, block: int) -> Iterable[tuple[slice, np.ndarray]]:
        """One block of these rows, a few columns at a time."""
        step = max(CHUNK_VALUES // len(chosen), 256)
        for start in range(0, self.width, step):
            where = slice(start, start + step)
            yield where, self._values[chosen, block, where] * self._scales[chosen, block, None]

    def gram(self, chosen: np.ndarray, block: int) -> np.ndarray:
        """The products of these rows' block with one another, about their mean."""
        gram = np.zeros((len(chosen), len(chosen)), np.float32)
        for _, values in self.columns(chosen, block):
            values -= values.mean(0)
            gram += values @ values.T
        return gram
