"""Cross-validation, and probabilities fitted to its held-out scores (Platt, 1999)."""

import numpy as np
from scipy.optimize import minimize

from flstream_plugins.classification.dataset import DIFFICULT, PRESENT
from flstream_plugins.classification.linear import probabilities

FOLDS = 5
NEVER_HELD = -1
# With few pictures, the fit stays near what large sets give.
USUAL_SLOPE, LOG_SLOPE_SPREAD, OFFSET_SPREAD = 3.0, 1.0, 1.5


def assign_folds(targets: np.ndarray) -> np.ndarray:
    """Each picture's fold. Neighbours stay together, since pictures taken in a row are much alike.

    A picture goes by its rarest class, and is never held out if it is the only one there.
    """
    is_present = targets == PRESENT
    sizes = is_present.sum(0)
    strata = np.where(is_present.any(1), np.where(is_present, sizes, len(targets) + 1).argmin(1), -1)
    strata[~is_present.any(1) & (targets == DIFFICULT).any(1)] = -2
    folds = np.full(len(targets), NEVER_HELD)
    for stratum in np.unique(strata[strata >= -1]):
        if len(own := np.flatnonzero(strata == stratum)) > 1:
            folds[own] = (np.arange(len(own)) * FOLDS // len(own) + stratum) % FOLDS
    return folds


def _fit(
    scores: np.ndarray, cues: np.ndarray, wanted: np.ndarray, weights: np.ndarray, multi_label: bool
) -> tuple[float, float]:
    """The slope and shift for which `slope·scores + shift·cues` best gives the `wanted` probabilities."""

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope = USUAL_SLOPE * np.exp(values[0])
        chances = probabilities(slope * scores + values[1] * cues, multi_label)
        surprise = -wanted * np.log(chances + 1e-12) - multi_label * (1 - wanted) * np.log(
            1 - chances + 1e-12
        )
        pull, drift = weights * (chances - wanted), values / (LOG_SLOPE_SPREAD, OFFSET_SPREAD)
        slopes = np.array([slope * (pull * scores).sum(), (pull * cues).sum()])
        return (weights * surprise).sum() + drift @ drift / 2, slopes + drift / (
            LOG_SLOPE_SPREAD,
            OFFSET_SPREAD,
        )

    found = minimize(objective, np.zeros(2), jac=True, bounds=[(-6, 4), (-30, 30)]).x
    return USUAL_SLOPE * np.exp(found[0]), found[1]


def calibrate(
    scores: np.ndarray, targets: np.ndarray, sizes: np.ndarray, multi_label: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's slope and offset. `sizes` counts each class's training pictures.

    Single-label classes share a slope, and are taken to be equally likely beforehand. An SVM favours
    large classes, which an offset in proportion to the log of their size undoes.
    """
    scores, is_present = scores.astype(float), targets == PRESENT
    held = is_present.sum(0)
    if multi_label:
        # Platt's targets stop short of 0 and 1, so that a clean split does not claim certainty.
        wanted = np.where(is_present, (held + 1) / (held + 2), 1 / (len(targets) - held + 2))
        fits = [
            _fit(scores[:, n], np.ones(1), wanted[:, n], targets[:, n] != DIFFICULT, True)
            for n in range(len(sizes))
        ]
        slopes, offsets = np.array(fits).T
        return slopes, offsets
    doubt = 1 / (len(targets) + 2)
    wanted = np.where(is_present, 1 - doubt, doubt / (len(sizes) - 1))
    weights = (len(targets) / max((held > 0).sum(), 1) / np.maximum(held, 1))[targets.argmax(1), None]
    cues = np.log(sizes) - np.log(sizes).mean()
    slope, shift = _fit(scores, cues, wanted, weights, False)
    return np.full(len(sizes), slope), shift * cues
