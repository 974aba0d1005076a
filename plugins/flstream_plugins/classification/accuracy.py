"""A classifier's accuracy, by class."""

import numpy as np

from flstream_plugins.classification.dataset import DIFFICULT, PRESENT
from flstream_plugins.detection.scoring import FALSE_ALARM, HIT, IGNORED, Curve, Matches, curve


def precision_curve(scores: np.ndarray, targets: np.ndarray) -> Curve:
    """For one class. Difficult pictures count neither way."""
    outcomes = np.select([targets == PRESENT, targets == DIFFICULT], [HIT, IGNORED], FALSE_ALARM)
    return curve([Matches(scores, outcomes, int((targets == PRESENT).sum()))])


def figures_by_class(scores: np.ndarray, targets: np.ndarray, multi_label: bool) -> dict[int, float]:
    """In percent, for each class that has pictures: its average precision, or the share labelled rightly."""
    is_present = targets == PRESENT
    return {
        label: precision_curve(scores[:, label], targets[:, label]).summary()["ap"]
        if multi_label
        else 100 * float(np.mean(scores[is_present[:, label]].argmax(1) == label))
        for label in np.flatnonzero(is_present.any(0)).tolist()
    }
