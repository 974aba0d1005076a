"""Every training picture's pooled values, as int8: in memory, or on disk when they outgrow it."""

import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import product
from pathlib import Path

import numpy as np

from flstream.errors import FlstreamError

MOST_BYTES_IN_MEMORY = 3 << 30
CHUNK_VALUES = 1 << 23


def memory_budget() -> int:
    return min(MOST_BYTES_IN_MEMORY, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 3)


class Store:
    """A row for each picture, of equally wide blocks: the pyramid's cells, or two for each with twins."""

    def __init__(
        self, rows: Iterable[tuple[np.ndarray, np.ndarray]], shape: tuple[int, ...], cells: int, folder: Path
    ) -> None:
        """`rows` are from `quantised`; there may be fewer than `shape[0]`."""
        self.cells = cells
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
        self.mean, squares = np.zeros(shape[1:], np.float32), np.zeros(self.blocks)
        for _, batch in self._batches(np.arange(self.count)):
            self.mean += batch.sum(0) / self.count
            squares += np.vecdot(batch, batch).sum(0) / self.count
        self.variances = np.maximum(squares - np.vecdot(self.mean, self.mean), 0).astype(np.float32)
        """Each block's mean squared distance from its mean."""

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        """float32 (rows, blocks, width)."""
        return self._values[chosen] * self._scales[chosen, :, None]

    def _batches(self, chosen: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(CHUNK_VALUES // (self.blocks * self.width), 1)
        for start in range(0, len(chosen), step):
            yield slice(start, start + step), self.rows(chosen[start : start + step])

    def _columns(self, count: int) -> Iterator[slice]:
        step = max(CHUNK_VALUES // count, 256)
        return (slice(start, start + step) for start in range(0, self.width, step))

    def by_cell(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Add up each cell's blocks."""
        return values if self.blocks == self.cells else np.add(*np.split(values, 2, axis))

    def gram(self, chosen: np.ndarray, gains: Mapping[int, float]) -> np.ndarray:
        """These rows' products with one another, about their mean, in a sum of blocks times gains."""
        gram = np.zeros((len(chosen), len(chosen)), np.float32)
        for where in self._columns(len(chosen)):
            terms = (
                self._values[chosen, block, where] * (self._scales[chosen, block, None] * gain)
                for block, gain in gains.items()
            )
            values = reduce(operator.iadd, terms)
            values -= values.mean(0)
            gram += values @ values.T
        return gram

    def mixtures(self, amounts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(cells, M, width): sums of all rows in each of (M, count) `amounts`, with the blocks weighted."""
        mixed = np.zeros((self.cells, len(amounts), self.width), np.float32)
        for block, where in product(range(self.blocks), self._columns(self.count)):
            values = self._values[:, block, where].astype(np.float32)
            mixed[block % self.cells, :, where] += (
                amounts * (self._scales[:, block] * weights[block])
            ) @ values
        return mixed

    def scores(self, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows, C), for (cells, C, width) weights."""
        scores = np.empty((len(chosen), weights.shape[1]), np.float32)
        for where, batch in self._batches(chosen):
            scores[where] = (self.by_cell(batch.swapaxes(0, 1)) @ weights.swapaxes(1, 2)).sum(0)
        return scores
