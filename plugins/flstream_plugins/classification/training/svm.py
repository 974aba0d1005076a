"""One-against-rest linear SVMs with the squared hinge, by L-BFGS and by averaged SGD.

Each class minimises ½|w|² + sum of cost·loss over pictures. With score s, the loss is
max(0, 1 - y·s)², or for a difficult picture, the Universum loss max(0, |s| - TUBE)²: it is
drawn to the boundary (Weston, Collobert, Sinz, Bottou and Vapnik, 2006).
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from flstream_plugins.classification.dataset import DIFFICULT, PRESENT

TUBE = 0.1
LBFGS_ROUNDS = 100
BATCH = 64
SGD_VISITS, FEWEST_EPOCHS, MOST_EPOCHS = 40_000, 3, 60

Linear = tuple[np.ndarray, np.ndarray]
"""Weights (D, C) and biases (C,)."""


def costs_of(targets: np.ndarray, multi_label: bool, cost: float, universum: float) -> np.ndarray:
    """(N, C). A small class's pictures cost more, so that each class counts alike."""
    is_present = targets == PRESENT
    sizes = np.maximum(is_present.sum(0), 1)
    if multi_label:
        balance = np.where(is_present, np.sqrt(np.maximum(len(targets) - sizes, 1) / sizes), 1)
    else:
        balance = (sizes.mean() / sizes)[targets.argmax(1), None]
    is_difficult = targets == DIFFICULT
    if not multi_label:  # Its other classes should not learn from it any faster.
        is_difficult = is_difficult | is_difficult.any(1, keepdims=True)
    return (cost * balance * np.where(is_difficult, universum, 1)).astype(np.float32)


def excess(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How far each score is from those that would cost nothing. The loss is its square."""
    hinge = np.minimum(scores * targets - 1, 0) * targets
    return np.where(targets == DIFFICULT, scores - np.clip(scores, -TUBE, TUBE), hinge)


def fit_lbfgs(
    points: np.ndarray, targets: np.ndarray, costs: np.ndarray, start: Linear | None = None
) -> Linear:
    """`points` are float32 (N, D), centred, and about unit length."""
    shape = points.shape[1] + 1, targets.shape[1]
    # A bias moves every score at once, so it is scaled to be no stiffer than a weight.
    lever = 2 / np.sqrt(len(points))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        both = flat.reshape(shape).astype(np.float32)
        over = excess(points @ both[:-1] + lever * both[-1], targets)
        pull = (2 * costs * over).astype(np.float32)
        value = (np.square(both[:-1]).sum(dtype=float) + (pull * over).sum(dtype=float)) / 2
        return value, np.vstack([both[:-1] + points.T @ pull, lever * pull.sum(0)], dtype=float).ravel()

    weights, biases = start or (np.zeros((shape[0] - 1, shape[1])), targets.mean(0))
    options = {"maxiter": LBFGS_ROUNDS, "maxcor": 4, "ftol": 1e-4}
    found = minimize(
        objective, np.vstack([weights, biases / lever]).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    both = found.x.reshape(shape).astype(np.float32)
    return both[:-1], lever * both[-1]


def fit_sgd(
    read: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    random: np.random.Generator,
) -> Linear:
    """Averaged SGD (Lin et al., 2011) on the centred points that `read` gives for some of `rows` at a time.

    The step is constant, and as long as a batch's curvature allows. The second half's iterates are averaged.
    """
    epochs = int(np.clip(SGD_VISITS // len(rows), FEWEST_EPOCHS, MOST_EPOCHS))
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(random.permutation(len(rows)), -(-len(rows) // BATCH))
    ]
    weights = np.zeros((targets.shape[1], read(rows[:1]).shape[1]), np.float32)
    biases, lever = targets.mean(0, np.float32), 1 / BATCH
    mean_weights, mean_biases, averaged, curvature = np.zeros_like(weights), np.zeros_like(biases), 0, 1e-6
    for number, batch in enumerate(batches):
        points, own = read(rows[batch]), costs[batch]
        stiffness = np.sqrt(2 * own.mean(1))
        steepest = np.linalg.eigvalsh((points @ points.T + lever) * np.outer(stiffness, stiffness))[-1]
        curvature += (steepest - curvature) / (number + 1)
        step = np.float32(1 / (max(curvature, steepest / 1.5) + 1))
        pull = (2 * step * own * excess(points @ weights.T + biases, targets[batch])).astype(np.float32)
        weights *= 1 - step * len(batch) / len(rows)
        weights -= pull.T @ points
        biases -= lever * pull.sum(0)
        if 2 * number >= len(batches) - 1:
            mean_weights += weights
            mean_biases += biases
            averaged += 1
    return mean_weights.T / averaged, mean_biases / averaged
