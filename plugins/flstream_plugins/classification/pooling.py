"""The `pyramid` stage: pools codes over the cells of a spatial pyramid (Lazebnik et al., 2006).

The cells' borders cut the picture into pieces. Each piece is summed once, into a buffer that stays
in cache, and then added to every cell that holds it.
"""

import re
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from flstream.buffers import lease
from flstream.errors import FlstreamError
from flstream.jit import inlined, kernel
from flstream.simd import absolute, load, splat, sqrt, store, total, where
from flstream.stage import Arrays
from flstream.validation import Settings
from flstream_plugins.classification.base import CropStage
from flstream_plugins.classification.codes import Basis, Codes, accumulate, merged
from flstream_plugins.classification.patches import Grid

MOST_CELLS = 256
MOST_VALUES = 1 << 24
# Of the mean energy. It keeps a word that few patches chose from counting as much as the rest.
INTRA_FLOOR = 0.1

Levels = tuple[tuple[int, int], ...]
Pooling = Literal["average", "max", "density"]


def parse_pyramid(text: str) -> Levels:
    """Each level's rows and columns, from `1x1,2x2,3x1` or `1-2-4`."""
    parts = [
        re.fullmatch(r"\s*([1-9]\d?)\s*(?:[x\u00d7]\s*([1-9]\d?)\s*)?", part)
        for part in re.split("[-,+]", text.lower())
    ]
    levels = tuple((int(part[1]), int(part[2] or part[1])) for part in parts if part)
    if len(levels) < len(parts) or count_cells(levels) > MOST_CELLS:
        raise ValueError(
            f"must be levels such as 1x1,2x2,3x1 or 1-2-4, with at most {MOST_CELLS} cells in all"
        )
    return levels


def count_cells(levels: Levels) -> int:
    return sum(rows * columns for rows, columns in levels)


PyramidText = Annotated[
    str, AfterValidator(lambda text: ",".join(f"{r}x{c}" for r, c in parse_pyramid(text)))
]


class Piece(NamedTuple):
    patches: np.ndarray
    cells: np.ndarray
    """The one cell of each level that holds them."""


@lru_cache(maxsize=32)
def pieces_of(grid: Grid, levels: Levels) -> list[Piece]:
    x, y = grid.centres.T
    cells, changes, first = [], np.zeros((2, len(x)), np.int32), 0
    for rows, columns in levels:
        row, column = (y * rows).astype(np.int32), (x * columns).astype(np.int32)
        cells.append(first + row * columns + column)
        changes += row, column  # Each sum rises at every border, and so tells the strips apart.
        first += rows * columns
    piece = changes[0] << 16 | changes[1]
    order = np.argsort(piece, kind="stable").astype(np.int32)
    groups = np.split(order, np.flatnonzero(np.diff(piece[order])) + 1)
    return [Piece(patches, np.array([level[patches[0]] for level in cells], np.int64)) for patches in groups]


@kernel
def _hand_out(sums: Any, cells: Any, is_used: Any, take_max: bool, pooled: Any) -> None:
    """Merge a piece's sums into its cells, and clear them."""
    length = pooled.shape[1]
    for cell in cells:
        for at in range(0, length, 16):
            value, target = load(sums, at, 16), cell * length + at
            store(
                pooled, target, merged(load(pooled, target, 16), value, take_max) if is_used[cell] else value
            )
        is_used[cell] = True
    for at in range(0, length, 16):
        store(sums, at, splat(0, np.float32, 16))


@kernel
def _weigh(pooled: Any, basis: Basis, factors: Any) -> None:
    """Scale each word's terms by its factor in that cell, and by the gains."""
    (words, length), gains = basis.means.shape, basis.gains
    terms = basis.order * length
    for cell in range(len(pooled)):
        start = cell * pooled.shape[1]
        for word in range(words):
            factor = factors[cell, word]
            pooled[cell, words * terms + word] *= factor * gains[words * terms + word]
            for at in range(word * terms, (word + 1) * terms, 16):
                store(pooled, start + at, load(pooled, start + at, 16) * load(gains, at, 16) * factor)


@inlined
def _energy(values: np.ndarray, start: int, stop: int) -> Any:
    energy = splat(0, np.float32, 16)
    for at in range(start, stop, 16):
        energy += load(values, at, 16) * load(values, at, 16)
    return total(energy)


@inlined
def _divide_by_root(values: np.ndarray, start: int, stop: int, energy: float) -> None:
    scale = np.float32(1 / np.sqrt(energy + 1e-20))
    for at in range(start, stop, 16):
        store(values, at, load(values, at, 16) * scale)


@kernel
def _normalise(pooled: Any, root: bool, runs: int, run: int) -> None:
    """Take signed roots; even out the first `runs` runs of `run` values; make each cell unit length."""
    for start in range(0, pooled.size, pooled.shape[1]):
        stop, rest = start + pooled.shape[1], start + runs * run
        if root:
            for at in range(start, stop, 16):
                value = load(pooled, at, 16)
                size = sqrt(absolute(value))
                store(pooled, at, where(value > 0, size, size * -1))
        if runs:
            mean = _energy(pooled, start, stop) / runs
            for at in range(start, rest, run):
                _divide_by_root(pooled, at, at + run, _energy(pooled, at, at + run) + INTRA_FLOOR * mean)
            _divide_by_root(pooled, rest, stop, (1 + INTRA_FLOOR) * mean)
        _divide_by_root(pooled, start, stop, _energy(pooled, start, stop))


class Pyramid(CropStage):
    """Pools codes in each cell of a spatial pyramid, and normalises each cell to unit length."""

    class Options(Settings):
        pyramid: PyramidText = Field("1x1,2x2,3x1", description="each level's rows and columns")
        pooling: Pooling = Field("average", description="average, max, or density (weighted)")
        power: float = Field(
            0.5, gt=0, le=1, description="pooled values are raised to this, keeping their sign"
        )
        intra: bool = Field(False, description="first even out the lengths of the words' moments")

    needs = ("codes",)
    gives = ("pooled",)

    def __init__(self, options: Options, arrays: Arrays) -> None:
        super().__init__(options, arrays)
        self.levels = parse_pyramid(options.pyramid)
        self.take_max = options.pooling == "max"

    def shape(self, basis: Basis) -> tuple[int, int]:
        """The cells, and the values in each."""
        cells, width = count_cells(self.levels), -(-len(basis.gains) // 16) * 16
        if cells * width > MOST_VALUES:
            raise FlstreamError(
                f"{cells * width:,} pooled values are over the limit of {MOST_VALUES:,}; "
                "use fewer words or pyramid cells"
            )
        return cells, width

    def sums(self, codes: Codes) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's sums or maxima (cells, width), and each word's mass in it (cells, K)."""
        cells, width = self.shape(codes.basis)
        pooled, sums, is_used = (
            lease((cells, width), np.float32),
            lease((width,), np.float32),
            np.zeros(cells, bool),
        )
        masses = np.zeros((cells, codes.basis.words), np.float32)
        sums.fill(0)
        for piece in pieces_of(codes.descriptors.grid, self.levels):
            own = np.zeros(codes.basis.words, np.float32)
            accumulate(codes, piece.patches, self.take_max, sums, own)
            _hand_out(sums, piece.cells, is_used, self.take_max, pooled)
            masses[piece.cells] += own
        pooled[~is_used] = 0
        return pooled, masses

    def apply(self, item: Codes) -> np.ndarray:
        """(cells, width). Dividing by the number of patches is left out, since unit length undoes it."""
        (pooled, masses), power, size = self.sums(item), self.options.power, item.basis.partition
        if self.options.pooling == "density":
            shared = np.add.reduceat(masses, np.arange(0, masses.shape[1], size), 1)
            factors = np.repeat((shared + 1) ** -0.5, size, 1)
        else:
            factors = np.ones_like(masses)
        _weigh(pooled, item.basis, factors)
        if power not in (0.5, 1):
            np.copysign(np.abs(pooled) ** power, pooled, out=pooled)
        run = item.basis.means.shape[1] * self.options.intra
        _normalise(pooled, power == 0.5, item.basis.order * item.basis.words * bool(run), run)
        return pooled
