"""Exact integer dot products of int8 descriptors with a table's rows: the work of PCA and of search.

Sixteen descriptors are turned on their side, so that each is one lane. A row's values are then
broadcast two at a time. Rows need no special layout, and nothing is ever added across lanes.
"""

from typing import Any

import numpy as np

from flstream.jit import inlined, kernel
from flstream.simd import broadcast, cast, interleave, load, pair_products, splat, store, view

BLOCK = 16


def as_pairs(rows: np.ndarray) -> np.ndarray:
    """Integer (K, D) as int32 (K, D / 2), each holding two int16."""
    return np.ascontiguousarray(rows, np.int16).view(np.int32)


@inlined
def _two(values: np.ndarray, starts: np.ndarray, lane: int, at: int) -> Any:
    first, second = load(values, starts[lane] + at, 16), load(values, starts[lane + 8] + at, 16)
    return interleave(view(first, np.int16), view(second, np.int16))


@inlined
def _four(values: np.ndarray, starts: np.ndarray, lane: int, at: int) -> Any:
    return interleave(_two(values, starts, lane, at), _two(values, starts, lane + 4, at))


@kernel
def transpose(values: np.ndarray, starts: np.ndarray, block: np.ndarray) -> None:
    """Fill int16 `block` (D / 2, BLOCK, 2) with the descriptors at these flat offsets."""
    for at in range(0, values.shape[1], 16):
        even = interleave(_four(values, starts, 0, at), _four(values, starts, 2, at))
        odd = interleave(_four(values, starts, 1, at), _four(values, starts, 3, at))
        store(block, at * BLOCK, cast(view(interleave(even, odd), np.int8), np.int16))


@inlined
def _times(lanes: Any, table: np.ndarray, at: int) -> Any:
    return pair_products(lanes, view(broadcast(table, at, 16), np.int16))


@inlined
def four_products(block: np.ndarray, table: np.ndarray, a: int, b: int, c: int, d: int) -> Any:
    """The block's products with rows a, b, c and d of `table`, which is from `as_pairs`."""
    pairs = table.shape[1]
    first = second = third = fourth = splat(0, np.int32, 16)
    for pair in range(pairs):
        lanes = load(block, pair * 2 * BLOCK, 32)
        first += _times(lanes, table, a * pairs + pair)
        second += _times(lanes, table, b * pairs + pair)
        third += _times(lanes, table, c * pairs + pair)
        fourth += _times(lanes, table, d * pairs + pair)
    return first, second, third, fourth
