"""What distance between pictures means: the weight of each block, and within-class whitening."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky
from scipy.optimize import minimize

from flstream_plugins.classification.dataset import PRESENT

GP_ROUNDS = 15
LOG_WEIGHT_BOUNDS = (-6, 4)
# The prior's deviation on each log weight. It keeps them alike when there are few pictures.
LOG_WEIGHT_SPREAD = 1.0
LEAST_NOISE = 0.01


def gaussian_process_weights(grams: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The weights of (B, N, N) centred kernels, with mean 1, that make the targets likeliest.

    Each class is a Gaussian process with covariance K = sum of weight·gram, plus noise. The gradient of
    the negative log marginal likelihood in a kernel G is ½·sum((classes·K⁻¹ - aaᵀ)·G), with a = K⁻¹y.
    """
    (blocks, count, _), classes = grams.shape, targets.shape[1]
    centred = (targets - targets.mean(0)).astype(np.float32)
    unit = np.einsum("bnn", grams).sum() / count
    if blocks == 1 or unit < 1e-12 or not centred.any():
        return np.ones(blocks, np.float32)
    centred /= centred.std()
    flat, identity = grams.reshape(blocks, -1), np.eye(count, dtype=np.float32)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        weights, noise = np.exp(logs[:-1], dtype=np.float32) / unit, np.exp(logs[-1], dtype=np.float32)
        factor = cho_factor((weights @ flat).reshape(count, count) + (noise + LEAST_NOISE) * identity)
        inverse = cho_solve(factor, identity, check_finite=False)
        duals = inverse @ centred
        pull = classes * inverse - duals @ duals.T
        spread = np.r_[logs[:-1] - logs[:-1].mean(), 0] / LOG_WEIGHT_SPREAD
        value = (
            classes * np.log(factor[0].diagonal(), dtype=float).sum() + (duals * centred).sum(dtype=float) / 2
        )
        slope = np.r_[weights * (flat @ pull.ravel()), noise * pull.trace()] / 2
        return (value + spread @ spread / 2) / count / classes, (
            slope + spread / LOG_WEIGHT_SPREAD
        ) / count / classes

    start, bounds = np.r_[np.zeros(blocks), -3], [LOG_WEIGHT_BOUNDS] * (blocks + 1)
    logs = minimize(objective, start, jac=True, bounds=bounds, options={"maxfun": GP_ROUNDS}).x[:-1]
    return (np.exp(logs) / np.exp(logs).mean()).astype(np.float32)


def within_class_factor(points: np.ndarray, targets: np.ndarray, strength: float) -> np.ndarray:
    """Lower-triangular L, where LLᵀ is the within-class covariance, shrunk by `strength` from the identity.

    WCCN (Hatch, Kajarekar and Stolcke, 2006) maps points by L⁻¹, which plays down the ways in which
    pictures of one class differ.
    """
    members = [points[column == PRESENT] for column in targets.T if (column == PRESENT).any()]
    residuals = np.concatenate([own - own.mean(0) for own in members])
    scatter = residuals.T @ residuals
    scatter *= strength * min(residuals.shape) / max(scatter.trace(), 1e-12)
    return cholesky(scatter + (1 - strength) * np.eye(len(scatter), dtype=np.float32), lower=True)
