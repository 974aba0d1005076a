"""The `sift`, `hog` and `colour` stages: an int8 descriptor for each patch.

SIFT (Lowe, 2004) has 4x4 cells of eight signed orientations. Its Gaussian window is flat within each
cell, so that patches can share cells. HOG (Dalal and Triggs, 2005) has 3x3 cells of eight unsigned
ones. Both are clipped at a fifth of their length and normalised, softly: a patch with less than
`contrast` shrinks towards zero rather than having its noise enlarged.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap, zip_longest
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from flstream.buffers import lease
from flstream.errors import FlstreamError
from flstream.frame import Frame
from flstream.jit import kernel
from flstream.simd import (
    broadcast,
    cast,
    every,
    join,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    total,
    view,
)
from flstream.validation import Commas, Settings
from flstream_plugins.classification.base import CropStage
from flstream_plugins.classification.cells import LANES, VOTE_STEPS, Lattice, gradient_cells, moment_cells
from flstream_plugins.classification.crop import Crop
from flstream_plugins.classification.patches import SPAN, Descriptors, Grid, grid_of, padded_length

LENGTH = 255
"""A normalised descriptor's length."""
CLIP = 0.2
BINS_PER_SIGMA = 6

Step = Annotated[int, Field(ge=1, le=64)]
Bins = Annotated[tuple[Annotated[int, Field(ge=2, le=32)], ...], Field(min_length=1, max_length=8), Commas]


@lru_cache(maxsize=256)
def _layout(grid: Grid, size: int, across: int) -> tuple[Lattice, np.ndarray, np.ndarray]:
    """The cells that patches of `across` by `across` cells need; and each patch's columns and rows."""
    radius = round((SPAN + 1) * size / across)
    offsets = (SPAN * size - (across - 1) * radius) // 2 + radius * np.arange(across)
    (xs, columns), (ys, rows) = (
        np.unique(np.clip(corners[:, None] + offsets, 0, side - 1), return_inverse=True)
        for corners, side in zip(grid.corners(size), (grid.width, grid.height), strict=True)
    )
    return Lattice(xs, ys, radius), columns * LANES, rows * len(xs) * LANES


@kernel
def _normalise(
    cells: Any, columns: Any, rows: Any, window: Any, root: bool, floor: float, row: Any, out: Any, start: int
) -> None:
    """Write a descriptor for each patch, from column `start` of `out`.

    Clipping commutes with the square root, so a cell's root is taken once and not in every patch.
    A row of patches goes through each step together, which hides the latency of their divisions.
    """
    if root:
        for at in range(0, cells.size, LANES):
            store(cells, at, sqrt(load(cells, at, 8)))
    across, patches = columns.shape[1], len(columns)
    length, limits, scales = (
        across * across * LANES,
        np.empty(patches, np.float32),
        np.empty(patches, np.float32),
    )
    for y in range(len(rows)):
        for x in range(patches):
            energy, at = splat(0, np.float32, 8), 0
            for down in range(across):
                for along in range(across):
                    cell = load(cells, rows[y, down] + columns[x, along], 8) * broadcast(window, at >> 3, 8)
                    store(row, x * length + at, cell)
                    cell = cell * cell if root else cell
                    energy += cell * cell
                    at += LANES
            limits[x] = total(energy)
        for x in range(patches):
            scales[x] = LENGTH * np.sqrt(limits[x] / (limits[x] + np.float32(floor * floor)))
            limit = np.float32(CLIP) * np.sqrt(limits[x])
            limits[x] = np.sqrt(limit) if root else limit
        for x in range(patches):
            energy = splat(0, np.float32, 8)
            for at in range(x * length, (x + 1) * length, LANES):
                cell = minimum(load(row, at, 8), limits[x])
                store(row, at, cell)
                energy += cell * cell
            scales[x] /= np.sqrt(total(energy) + np.float32(1e-12))
        for x in range(patches):
            target = (y * patches + x) * out.shape[1] + start
            for at in range(0, length, 16):
                scaled = minimum(load(row, x * length + at, 16) * scales[x] + 0.5, 127)
                store(out, target + at, cast(cast(scaled, np.int32), np.int8))
            if length % 16:
                store(out, target + length, splat(0, np.int8, 8))


@kernel
def _colour_statistics(cells: Any, columns: Any, rows: Any, gains: Any, out: Any, start: int) -> None:
    for y in range(len(rows)):
        for x in range(len(columns)):
            at = (y * len(columns) + x) * out.shape[1] + start
            for cell in range(4):
                source = rows[y, cell >> 1] + columns[x, cell & 1]
                inside = broadcast(cells, source + 3, 4)
                mean, square = load(cells, source, 4) / inside, load(cells, source + 4, 4) / inside
                both = join(mean, sqrt(maximum(square - mean * mean, 0))) * load(gains, 0, 8)
                rounded = cast(minimum(maximum(both, -127), 127) + 128.5, np.int32) - 128
                store(out, at + cell * LANES, cast(rounded, np.int8))


class DenseFeatures(CropStage):
    """Several in a row add to the same descriptors."""

    class Options(Settings):
        step: Step = Field(4, description="pixels between patches")
        bins: Bins = Field((4, 6, 8), description="a patch is four of these wide, in pixels")

    needs = ("crops",)
    gives = ("descriptors",)
    across: ClassVar[int]

    def process(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            pairs = zip_longest(frame.data["crops"], frame.data.get("descriptors", ()))
            frame.data["descriptors"] = list(starmap(self.apply, pairs))

    def apply(self, item: Crop, earlier: Descriptors | None = None) -> Descriptors:
        grid = grid_of(item.width, item.height, self.options.step, self.options.bins)
        start = 0 if earlier is None else earlier.values.shape[1]
        values = lease((sum(grid.counts), start + padded_length(self.across**2 * LANES)), np.int8)
        if earlier is not None:
            if earlier.grid != grid:
                raise FlstreamError("features that are joined must have the same step and bins")
            values[:, :start] = earlier.values
        source, done = self._source(item), 0
        for size, count in zip(grid.bins, grid.counts, strict=True):
            self._fill(source, size, _layout(grid, size, self.across), values[done : done + count], start)
            done += count
        return Descriptors(values, grid)

    @abstractmethod
    def _source(self, crop: Crop) -> np.ndarray: ...

    @abstractmethod
    def _fill(self, source: np.ndarray, size: int, layout: Any, out: np.ndarray, start: int) -> None: ...


class _Gradients(DenseFeatures):
    class Options(DenseFeatures.Options):
        root: bool = Field(True, description="take square roots, which compares histograms better")
        contrast: float = Field(
            2, ge=0.001, le=100, description="the gradient, in grey levels a pixel, below which patches fade"
        )

    signed: ClassVar[bool]
    window: ClassVar[np.ndarray]

    def _source(self, crop: Crop) -> np.ndarray:
        return crop.plane(0)

    def _fill(self, source: np.ndarray, size: int, layout: Any, out: np.ndarray, start: int) -> None:
        lattice, columns, rows = layout
        cells = gradient_cells(source, size / BINS_PER_SIGMA, self.signed, lattice)
        window = np.sqrt(self.window) if self.options.root else self.window
        # The length of a patch whose gradients are that strong, and spread evenly over orientations.
        floor = self.options.contrast * VOTE_STEPS * self.across / LANES**0.5
        row = lease((len(columns), self.across**2 * LANES), np.float32)
        _normalise(cells, columns, rows, window, self.options.root, floor, row, out, start)


def _gaussian_window(across: int) -> np.ndarray:
    """Each cell's weight, with a deviation of half the patch; their mean square is 1."""
    side = np.exp(-2 * ((np.arange(across) + 0.5) / across - 0.5) ** 2)
    return (np.outer(side, side) / np.mean(side**2)).astype(np.float32)


class Sift(_Gradients):
    """Dense multi-scale SIFT with a flat window: 128 values a patch."""

    across, signed, window = 4, True, _gaussian_window(4)


class Hog(_Gradients):
    """Dense multi-scale HOG, blind to whether an edge is dark on light: 72 values a patch."""

    across, signed, window = 3, False, _gaussian_window(3)


class Colour(DenseFeatures):
    """The mean and deviation of Y, U and V in each quarter of a patch: 24 values."""

    class Options(DenseFeatures.Options):
        weight: float = Field(0.5, gt=0, le=8, description="how much colour counts beside other features")

    across = 2
    # Brightness changes most with the light, so it counts least.
    GAINS = np.array([0.25, 1.5, 1.5, 0, 0.5, 3, 3, 0], np.float32)

    def _source(self, crop: Crop) -> np.ndarray:
        centred = [(crop.plane(index) ^ 128).view(np.int8) for index in range(3)]
        return np.stack([*centred, np.ones_like(centred[0])], 2)

    def _fill(self, source: np.ndarray, size: int, layout: Any, out: np.ndarray, start: int) -> None:
        lattice, columns, rows = layout
        gains = self.GAINS * self.options.weight
        _colour_statistics(moment_cells(source, lattice), columns, rows, gains, out, start)
