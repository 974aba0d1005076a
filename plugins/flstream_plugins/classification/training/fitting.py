"""From stored features to the `linear` stage's calibrated weights, cross-validated on the way."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flstream.stage import Arrays
from flstream_plugins.classification.accuracy import figures_by_class
from flstream_plugins.classification.dataset import PRESENT
from flstream_plugins.classification.linear import probabilities, quantised
from flstream_plugins.classification.training.recipe import Recipe
from flstream_plugins.classification.training.solvers import Solver, Streamed, block_weights, choose_solver
from flstream_plugins.classification.training.store import Store
from flstream_plugins.classification.training.svm import Linear
from flstream_plugins.classification.training.validation import FOLDS, NEVER_HELD, assign_folds, calibrate

log = logging.getLogger(__name__)

# Among this few pictures, cell weights that had seen a fold's labels would flatter its accuracy.
FEW_PICTURES = 200
ENOUGH_HELD_OUT = 3000
# The weight of what differs between twins, until the pictures say otherwise.
USUAL_DIFFERENCE = 0.4


class Fit(NamedTuple):
    arrays: Arrays
    figures: dict[int, float]
    """Each class's cross-validated accuracy or AP, if it has enough pictures."""
    doubt: float
    """The mean probability that held-out pictures' true labels were denied."""

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.figures.values()) or 0))


def fit_linear(
    store: Store,
    own_targets: np.ndarray,
    sources: np.ndarray,
    recipe: Recipe,
    advance: Callable[[float], None],
) -> Fit:
    """`sources` has each row's picture. The pictures' own rows come first, and only they are scored."""
    kind, random = (
        choose_solver(recipe, store.count, store.cells * store.width),
        np.random.default_rng(recipe.seed),
    )
    own_folds, targets, everything = assign_folds(own_targets), own_targets[sources], np.arange(store.count)
    # Large sets need fewer folds to be measured well, and each streamed fit is many passes over the disk.
    wanted = 1 if kind is Streamed else max(round(FOLDS * ENOUGH_HELD_OUT / len(own_targets)), 1)
    own_folds[own_folds >= wanted] = NEVER_HELD
    is_held = own_folds != NEVER_HELD
    used = np.unique(own_folds[is_held])

    def prepare(rows: np.ndarray) -> Solver:
        weights = np.where(np.arange(store.blocks) < store.cells, 1, USUAL_DIFFERENCE).astype(np.float32)
        if recipe.cell_weights:
            weights = block_weights(store, rows, targets, weights, random)
            log.debug("block weights: %s", weights.round(2))
        return kind(store, targets, weights, recipe)

    def solve(solver: Solver, rows: np.ndarray) -> Linear:
        weights, biases = solver.solve(rows)
        advance(1 / (len(used) + 1))
        return weights, biases - (weights @ store.by_cell(store.mean)[..., None]).sum(0).ravel()

    solver, scores = prepare(everything), np.zeros(own_targets.shape, np.float32)
    learns_afresh = recipe.cell_weights and len(own_targets) <= FEW_PICTURES
    for fold in used:
        rows, held = np.flatnonzero(own_folds[sources] != fold), np.flatnonzero(own_folds == fold)
        weights, biases = solve(prepare(rows) if learns_afresh else solver, rows)
        scores[held] = store.scores(held, weights) + biases
    weights, biases = solve(solver, everything)

    scores, truth = scores[is_held], own_targets[is_held]
    slopes, offsets = calibrate(scores, truth, (own_targets == PRESENT).sum(0), recipe.multi_label)
    beliefs = probabilities(scores * slopes + offsets, recipe.multi_label)
    values, scales = zip(*map(quantised, weights), strict=True)
    arrays = {
        "weights": np.array(values),
        "scales": (np.array(scales) * slopes).astype(np.float32),
        "biases": (biases * slopes + offsets).astype(np.float32),
    }
    doubt = 1 - float(beliefs[truth == PRESENT].mean()) if (truth == PRESENT).any() else 1.0
    return Fit(arrays, figures_by_class(beliefs, truth, recipe.multi_label), doubt)
