"""Every training picture's pooled values, as int8: in memory, or on disk when they outgrow it."""

import math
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

    def __init__(self, shape: tuple[int, int, int], cells: int, folder: Path) -> None:
        """`shape[0]` is the most rows that may be added."""
        self.count, self.blocks, self.width, self.cells, self._folder = 0, shape[1], shape[2], cells, folder
        self._scales = np.empty(shape[:2], np.float32)
        self._sum, self._squares = np.zeros(shape[1:]), np.zeros(self.blocks)
        is_on_disk = math.prod(shape) > memory_budget()
        # Not in the usual temporary folder, which is often itself in memory. It has no name to leave behind.
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0) if is_on_disk else None  # noqa: SIM115
        self._values: np.ndarray = np.empty((0, 0, 0) if is_on_disk else shape, np.int8)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def add(self, rows: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """`rows` are from `quantised`."""
        first = self.count
        for values, scales in rows:
            if self._file is None:
                self._values[self.count] = values
            else:
                try:
                    values.tofile(self._file)
                except OSError as error:
                    raise FlstreamError(f"cannot keep the features in {self._folder}; is it full?") from error
            self._scales[self.count] = scales
            self.count += 1
        if self._file:
            self._values = np.memmap(self._file, np.int8, "r", shape=(self.count, self.blocks, self.width))
        for _, batch in self._batches(np.arange(first, self.count)):
            self._sum += batch.sum(0)
            self._squares += np.vecdot(batch, batch).sum(0)
        self.mean = (self._sum / self.count).astype(np.float32)
        spreads = self._squares / self.count - np.vecdot(self.mean, self.mean)
        self.variances = np.maximum(spreads, 0).astype(np.float32)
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

    def mixtures(self, amounts: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """(cells, M, width): sums of all rows in each of (M, count) `amounts`, with blocks times `gains`."""
        mixed = np.zeros((self.cells, len(amounts), self.width), np.float32)
        for block, where in product(range(self.blocks), self._columns(self.count)):
            values = self._values[: self.count, block, where].astype(np.float32)
            mixed[block % self.cells, :, where] += (
                amounts * (self._scales[: self.count, block] * gains[block])
            ) @ values
        return mixed

    def scores(self, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows, C), for (cells, C, width) weights."""
        scores = np.empty((len(chosen), weights.shape[1]), np.float32)
        for where, batch in self._batches(chosen):
            scores[where] = (self.by_cell(batch.swapaxes(0, 1)) @ weights.swapaxes(1, 2)).sum(0)
        return scores
