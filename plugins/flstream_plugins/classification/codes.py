"""Sparse codes, and their sums over sets of patches.

A patch's code has a row for each word, and only a few rows are not zero. With z the patch's
descriptor less the word's mean, over its deviation, a row is its weight times:

    order 0:  1
    order 1:  z, 1
    order 2:  z, z² - 1, 1

Rows are never stored: they are formed as they are added up.
"""

from typing import Any, NamedTuple

import numpy as np

from flstream.jit import inlined, kernel
from flstream.simd import broadcast, cast, load, maximum, store
from flstream_plugins.classification.patches import Descriptors


class Basis(NamedTuple):
    """What a coder's words mean to pooling."""

    order: int
    partition: int
    """Words in a row that share one mass in density-weighted pooling."""
    means: np.ndarray  # float32 (K, D); D is 0 at order 0
    scales: np.ndarray  # float32 (K, D): one over the deviations
    gains: np.ndarray  # float32 (K * order * D + K,): multiplies the pooled values

    @property
    def words(self) -> int:
        return len(self.means)


class Codes(NamedTuple):
    descriptors: Descriptors
    words: np.ndarray  # int32 (N, k)
    weights: np.ndarray  # float32 (N, k)
    basis: Basis


@inlined
def standardised(values: np.ndarray, n: int, basis: Basis, word: int, at: int) -> Any:
    """Sixteen values of z, from `at`."""
    length = values.shape[1]
    own = cast(cast(load(values, n * length + at, 16), np.int32), np.float32)
    return (own - load(basis.means, word * length + at, 16)) * load(basis.scales, word * length + at, 16)


@inlined
def merged(first: Any, second: Any, take_max: bool) -> Any:
    return maximum(first, second) if take_max else first + second


@kernel
def _accumulate(
    values: Any, words: Any, weights: Any, basis: Basis, patches: Any, take_max: bool, sums: Any, masses: Any
) -> None:
    order, length = basis.order, basis.means.shape[1]
    constants = len(basis.means) * order * length
    for n in patches:
        for rank in range(words.shape[1]):
            word, weight = words[n, rank], broadcast(weights, n * words.shape[1] + rank, 1)
            if weights[n, rank] == 0:
                continue
            masses[word] += abs(weights[n, rank])
            store(sums, constants + word, merged(load(sums, constants + word, 1), weight, take_max))
            for at in range(0, length, 16):
                z, target = standardised(values, n, basis, word, at), word * order * length + at
                store(sums, target, merged(load(sums, target, 16), z * weights[n, rank], take_max))
                if order == 2:
                    second = (z * z - 1) * weights[n, rank]
                    store(sums, target + length, merged(load(sums, target + length, 16), second, take_max))


def accumulate(
    codes: Codes, patches: np.ndarray, take_max: bool, sums: np.ndarray, masses: np.ndarray
) -> None:
    """Add these patches' rows to `sums`, or keep the largest, and their absolute weights to `masses`.

    `sums` has each word's terms in z, word by word, and then every word's constant term.
    """
    _accumulate(
        codes.descriptors.values, codes.words, codes.weights, codes.basis, patches, take_max, sums, masses
    )
