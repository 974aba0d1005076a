"""Fits the linear weights to stored features, and scores held-out pictures on the way."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from flstream.errors import FlstreamError
from flstream_plugins.classification.training.metric import gaussian_process_weights, within_class_factor
from flstream_plugins.classification.training.recipe import Recipe
from flstream_plugins.classification.training.store import Store, memory_budget
from flstream_plugins.classification.training.svm import Linear, costs_of, fit_lbfgs, fit_sgd

MOST_SPANNED = 8192
"""L-BFGS needs this few pictures, or this few values for each."""
MOST_FOR_GP = 1500
GP_RUN = 30
MOST_GP_BYTES = 1 << 29
SPREAD_SAMPLE = 256
JITTER = 1e-4


def block_weights(
    store: Store, rows: np.ndarray, targets: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """From some of `rows`. Whole runs of a class are taken, since a lone picture says little."""
    most = min(MOST_FOR_GP, int((MOST_GP_BYTES / 4 / store.blocks) ** 0.5))
    shuffled = random.permutation(rows)
    classes, rank = targets[shuffled].argmax(1), np.empty(len(rows), int)
    for label in np.unique(classes):
        rank[classes == label] = np.arange((classes == label).sum())
    turn = random.permutation(targets.shape[1])[classes]
    chosen = np.sort(shuffled[np.lexsort((turn, rank // GP_RUN))[:most]])
    own = targets[chosen]
    grams = np.empty((store.blocks, len(chosen), len(chosen)), np.float32)
    for block in range(store.blocks):
        grams[block] = store.gram(chosen, block)
    return gaussian_process_weights(grams, own[:, own.min(0) < own.max(0)])


class Solver(ABC):
    """Works on points: the stored rows, centred, with blocks weighted, and about unit length."""

    def __init__(self, store: Store, targets: np.ndarray, weights: np.ndarray, recipe: Recipe) -> None:
        self._store, self._targets, self._weights, self._recipe = store, targets, weights, recipe

    def _costs(self, rows: np.ndarray) -> np.ndarray:
        return costs_of(
            self._targets[rows], self._recipe.multi_label, self._recipe.cost, self._recipe.universum
        )

    @abstractmethod
    def held_out_scores(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Fit to `rows`, and score `held`."""

    @abstractmethod
    def solve(self) -> Linear:
        """Fit to all rows. The weights are (blocks, C, width), for rows as they are stored."""


class _Lbfgs(Solver):
    _points: np.ndarray

    def _fit(self, rows: np.ndarray) -> Linear:
        points, targets = self._points[rows], self._targets[rows]
        if not self._recipe.wccn:
            return fit_lbfgs(points, targets, self._costs(rows))
        factor = within_class_factor(points, targets, self._recipe.wccn)
        whitened = solve_triangular(factor, points.T, lower=True).T
        weights, biases = fit_lbfgs(whitened, targets, self._costs(rows))
        return solve_triangular(factor, weights, lower=True, trans="T"), biases

    def held_out_scores(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        weights, biases = self._fit(rows)
        return self._points[held] @ weights + biases


class Spanned(_Lbfgs):
    """For fewer pictures than values. The best weights lie in the pictures' span, where a Cholesky
    factor of their Gram matrix gives them short coordinates."""

    def __init__(self, store: Store, targets: np.ndarray, weights: np.ndarray, recipe: Recipe) -> None:
        super().__init__(store, targets, weights, recipe)
        self._all = np.arange(store.count)
        gram = np.zeros((store.count, store.count), np.float32)
        for block, weight in enumerate(weights):
            gram += weight * store.gram(self._all, block)
        unit = max(gram.trace() / store.count, 1e-6)
        self._weights = weights / unit
        gram /= unit
        # float32's rounding grows with the largest eigenvalue, and so with the count.
        gram[np.diag_indices_from(gram)] += JITTER * max(1, store.count / 500)
        self._points = cholesky(gram, lower=True, overwrite_a=True)

    def solve(self) -> Linear:
        coordinates, biases = self._fit(self._all)
        duals = solve_triangular(self._points, coordinates, lower=True, trans="T").T
        weights = np.empty((self._store.blocks, len(biases), self._store.width), np.float32)
        for block, weight in enumerate(self._weights):
            for where, values in self._store.columns(self._all, block):
                mean = values.mean(0)
                values -= mean
                weights[block, :, where] = own = (weight * duals) @ values
                biases = biases - own @ mean
        return weights, biases


class _Explicit(Solver):
    def __init__(self, store: Store, targets: np.ndarray, weights: np.ndarray, recipe: Recipe) -> None:
        super().__init__(store, targets, weights, recipe)
        self._random, self._all = np.random.default_rng(recipe.seed), np.arange(store.count)
        self._gains, self._mean = np.sqrt(weights), np.zeros(store.blocks * store.width, np.float32)
        sample, squares = self._random.permutation(store.count)[:SPREAD_SAMPLE], 0.0
        for row in sample:
            (values,) = store.rows(row[None], self._gains)
            self._mean += values / len(sample)
            squares += float(values @ values) / len(sample)
        spread = max(squares - float(self._mean @ self._mean), 1e-6) ** 0.5
        self._gains, self._mean = self._gains / spread, self._mean / spread

    def _read(self, rows: np.ndarray) -> np.ndarray:
        points = self._store.rows(rows, self._gains)
        points -= self._mean
        return points

    def _as_stored(self, weights: np.ndarray, biases: np.ndarray) -> Linear:
        by_block = weights.T.reshape(len(biases), self._store.blocks, -1).swapaxes(0, 1)
        return by_block * self._gains[:, None, None], biases - self._mean @ weights


class Direct(_Explicit, _Lbfgs):
    """For fewer values than pictures."""

    def __init__(self, store: Store, targets: np.ndarray, weights: np.ndarray, recipe: Recipe) -> None:
        super().__init__(store, targets, weights, recipe)
        self._points = self._read(self._all)

    def solve(self) -> Linear:
        return self._as_stored(*self._fit(self._all))


class Streamed(_Explicit):
    """Holds one batch of rows at a time."""

    def _fit(self, rows: np.ndarray) -> Linear:
        return fit_sgd(self._read, rows, self._targets[rows], self._costs(rows), self._random)

    def held_out_scores(self, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        weights, biases = self._fit(rows)
        return np.concatenate(
            [self._read(part) @ weights + biases for part in np.array_split(held, len(held) // 64 + 1)]
        )

    def solve(self) -> Linear:
        return self._as_stored(*self._fit(self._all))


def choose_solver(recipe: Recipe, count: int, length: int) -> type[Solver]:
    """For `count` pictures of `length` values."""
    if recipe.solver != "sgd":
        # Each keeps its points, a fold's copy, and a matrix or two while it builds them.
        if count <= min(length, MOST_SPANNED) and 12 * count**2 <= memory_budget():
            return Spanned
        if length <= MOST_SPANNED and 9 * count * length <= memory_budget():
            return Direct
    if recipe.solver == "lbfgs" or recipe.wccn:
        what = "wccn" if recipe.wccn else "the lbfgs solver"
        why = (
            "with the sgd solver" if recipe.solver == "sgd" else f"on {count:,} pictures of {length:,} values"
        )
        raise FlstreamError(f"{what} cannot be used {why}")
    return Streamed
