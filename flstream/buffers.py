"""Reused arrays for each frame's work: touching fresh pages would cost more than filling them."""

import math
import threading
import weakref

import numpy as np

from flstream.simd import SLACK

SMALLEST_KEPT = 1 << 16
CACHE_LINE = 64


class _Spares(threading.local):
    def __init__(self) -> None:
        self.memory: list[np.ndarray] = []


_spares = _Spares()


def _aligned(size: int) -> np.ndarray:
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


def lease(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An unfilled array with SLACK after it. Its memory is reused once it and every view of it are gone."""
    count = math.prod(shape)
    size = (count + SLACK) * np.dtype(dtype).itemsize
    if size < SMALLEST_KEPT:
        return np.empty(count + SLACK, dtype)[:count].reshape(shape)
    spares = _spares.memory
    # Other threads only append. If none fits, the largest is replaced, so their number never grows idly.
    costs = [(len(spare) < size, abs(len(spare) - size)) for spare in spares[:]]
    memory = spares.pop(costs.index(min(costs))) if costs else None
    if memory is None or len(memory) < size:
        memory = _aligned(size)
    # Through a memoryview, so that numpy makes views of `array` refer to it and not to `memory`.
    array: np.ndarray = np.frombuffer(memory.data, dtype, count)
    weakref.finalize(array, spares.append, memory)
    return array.reshape(shape)
