"""Turns the nodes' scores into probabilities, on pictures that training has not seen (Platt, 1999)."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from flstream.images import read_image
from flstream.picture import ArrayPicture
from flstream_plugins.detection.annotations.sample import Sample
from flstream_plugins.detection.boxes import overlaps
from flstream_plugins.detection.cascade import Detector, find_objects
from flstream_plugins.detection.pyramid import build_pyramid, finest_step
from flstream_plugins.detection.scoring import FALSE_ALARM, HIT, IGNORED, Matches, curve, match
from flstream_plugins.detection.training.plan import Plan
from flstream_plugins.detection.training.trainer import SCAN, VERIFY

# Log-odds are divided by this before agreeing proposals pool them, so that weaker ones count too.
POOLING_TEMPERATURE = 3.0
# Small windows are many, and so give more false alarms. This is not fitted, since the fit would
# learn the sizes in the photos, and a camera's are different.
SIZE_WEIGHT = 0.5
# With few pictures the fit stays near its prior, which is what large sets give.
PRIOR_WEIGHTS, PRIOR_OFFSET = np.array([0.5, 1.5]), -4.0
WEIGHT_SPREAD, OFFSET_SPREAD = 0.3, 2.0


def _run(detector: Detector, plan: Plan, sample: Sample) -> tuple[np.ndarray, Matches]:
    picture = ArrayPicture(read_image(sample.path))
    found = find_objects(build_pyramid(picture, finest_step(plan.min_size, plan.extent[0])), 0, detector)
    found = found[np.argsort(-found[:, 4])]
    matches = match(sample, plan.label, found[:, :4], found[:, 4])
    if not sample.complete:
        elsewhere = overlaps(found[:, :4], sample.of(plan.label)[0]).max(1, initial=0) < 0.1
        matches.outcomes[elsewhere & (matches.outcomes == FALSE_ALARM)] = IGNORED
    return found[:, 5:], matches


def _fit(scores: np.ndarray, pictures: Sequence[Matches], expected: np.ndarray) -> np.ndarray:
    """Logistic regression on (N, K) scores: K positive weights near `expected`, then the offset."""
    outcomes = np.concatenate([matches.outcomes for matches in pictures])
    inputs, hits = (
        np.c_[scores, np.ones(len(scores))][outcomes != IGNORED],
        outcomes[outcomes != IGNORED] == HIT,
    )
    prior, spread = np.r_[expected, PRIOR_OFFSET], np.r_[expected * WEIGHT_SPREAD, OFFSET_SPREAD]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, surprise = inputs @ weights, (weights - prior) / spread
        value = (np.logaddexp(0, odds) - hits * odds).sum() + surprise @ surprise / 2
        return value, inputs.T @ (expit(odds) - hits) + surprise / spread

    return minimize(
        loss, prior, jac=True, bounds=[*((value / 20, None) for value in expected), (None, None)]
    ).x


def calibrated(
    detector: Detector, plan: Plan, samples: Sequence[Sample], pool: Executor
) -> tuple[Detector, dict[str, float]]:
    """Return the detector with its calibration, and its accuracy on `samples`."""

    # Mirrored trees double the second node's sum.
    units = np.array([SCAN.unit, VERIFY.unit / (1 + plan.flip)])

    def with_calibration(weights: np.ndarray, slope: float = 1, offset: float = 0) -> Detector:
        evidence = np.r_[weights * units, SIZE_WEIGHT] / POOLING_TEMPERATURE
        return detector._replace(calibration=np.r_[evidence, slope, offset].astype(np.float32))

    scores, pictures = zip(
        *pool.map(partial(_run, with_calibration(PRIOR_WEIGHTS), plan), samples), strict=True
    )
    weights = _fit(np.vstack(scores) * units, pictures, PRIOR_WEIGHTS)[:2]
    pictures = [matches for _, matches in pool.map(partial(_run, with_calibration(weights), plan), samples)]
    pooled = np.concatenate([matches.scores for matches in pictures])
    result = curve(pictures)
    accuracy = {**result.summary(), "pictures": len(samples), "objects": result.objects}
    return with_calibration(
        weights, *_fit(pooled[:, None], pictures, np.array([POOLING_TEMPERATURE]))
    ), accuracy
