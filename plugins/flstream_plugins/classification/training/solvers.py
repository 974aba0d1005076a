"""Fits the linear weights to stored features, and scores held-out pictures on the way."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from flstream.errors import FlstreamError
from flstream_plugins.classification.training.metric import gaussian_process_weights, within_class_factor
from flstream_plugins.classification.training.recipe import USUAL_WCCN, Recipe
from flstream_plugins.classification.training.store import Store, memory_budget
from flstream_plugins.classification.training.svm import Linear, costs_of, fit_lbfgs, fit_sgd

MOST_SPANNED = 8192
"""L-BFGS needs this few pictures, or this few values for each."""
MOST_FOR_GP = 1500
GP_RUN = 30
MOST_GP_BYTES = 1 << 29
JITTER = 1e-4


def block_weights(
    store: Store, rows: np.ndarray, targets: np.ndarray, prior: np.ndarray, random: np.random.Generator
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
        grams[block] = store.gram(chosen, {block: prior[block] ** 0.5})
    return prior * gaussian_process_weights(grams, own[:, own.min(0) < own.max(0)])


class Solver(ABC):
    """Works on points: the stored rows, centred, weighted, added by cell, and about unit length."""

    def __init__(self, store: Store, targets: np.ndarray, weights: np.ndarray, recipe: Recipe) -> None:
        self._store, self._targets, self._recipe = store, targets, recipe
        self._gains = np.sqrt(weights / max(weights @ store.variances, 1e-6))

    @abstractmethod
    def solve(self, rows: np.ndarray) -> Linear:
        """Fit to these rows. The weights are (cells, C, width), for pooled values less their mean."""

    def _costs(self, rows: np.ndarray) -> np.ndarray:
        recipe = self._recipe
        return costs_of(self._targets[rows], recipe.multi_label, recipe.cost, recipe.universum)

    def _fit_lbfgs(self, points: np.ndarray, rows: np.ndarray) -> Linear:
        targets = self._targets[rows]
        if not (strength := USUAL_WCCN if self._recipe.wccn is None else self._recipe.wccn):
            return fit_lbfgs(points, targets, self._costs(rows))
        factor = within_class_factor(points, targets, strength)
        whitened = solve_triangular(factor, points.T, lower=True).T
        weights, biases = fit_lbfgs(whitened, targets, self._costs(rows))
        return solve_triangular(factor, weights, lower=True, trans="T"), biases

    def _points(self, rows: np.ndarray) -> np.ndarray:
        points = self._store.rows(rows)
        points -= self._store.mean
        points *= self._gains[:, None]
        return self._store.by_cell(points, 1).reshape(len(rows), -1)

    def _by_cell(self, weights: np.ndarray, biases: np.ndarray) -> Linear:
        return self._for_pooled(weights.T.reshape(len(biases), self._store.cells, -1).swapaxes(0, 1)), biases

    def _for_pooled(self, weights: np.ndarray) -> np.ndarray:
        """A lone picture has no twin, so all of each cell gets the gain of the part that twins share."""
        return weights * self._gains[: self._store.cells, None, None]


class Spanned(Solver):
    """For fewer pictures than values.

    The best weights lie in the pictures' span, where the Cholesky factor of their Gram matrix gives
    them short coordinates.
    """

    def __init__(self, store: Store, targets: np.ndarray, weights: np.ndarray, recipe: Recipe) -> None:
        super().__init__(store, targets, weights, recipe)
        gram = np.zeros((store.count, store.count), np.float32)
        for cell in range(store.cells):
            gains = {block: self._gains[block] for block in range(cell, store.blocks, store.cells)}
            gram += store.gram(np.arange(store.count), gains)
        # float32's rounding grows with the largest eigenvalue, and so with the count.
        gram[np.diag_indices_from(gram)] += JITTER * max(1, store.count / 500)
        self._factor = cholesky(gram, lower=True, overwrite_a=True)

    def solve(self, rows: np.ndarray) -> Linear:
        coordinates, biases = self._fit_lbfgs(self._factor[rows], rows)
        duals = solve_triangular(self._factor, coordinates, lower=True, trans="T").T
        weights = self._store.mixtures(duals - duals.mean(1, keepdims=True), self._gains)
        return self._for_pooled(weights), biases


class Direct(Solver):
    """For fewer values than pictures."""

    def solve(self, rows: np.ndarray) -> Linear:
        return self._by_cell(*self._fit_lbfgs(self._points(rows), rows))


class Streamed(Solver):
    """Holds one batch of rows at a time."""

    def solve(self, rows: np.ndarray) -> Linear:
        random = np.random.default_rng(self._recipe.seed)
        return self._by_cell(*fit_sgd(self._points, rows, self._targets[rows], self._costs(rows), random))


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
