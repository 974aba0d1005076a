"""Average precision, and the log-average miss rate of Dollár et al. (PAMI 2012)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flstream_plugins.detection.annotations.sample import Sample
from flstream_plugins.detection.boxes import areas, intersections, overlaps, sized_about_centres

HIT, FALSE_ALARM, IGNORED = 1, 0, -1
MISS_RATE_POINTS = np.logspace(-2, 0, 9)
# A detection a little under the smallest labelled height may still be of a labelled object.
HEIGHT_TOLERANCE = 1.25


class Matches(NamedTuple):
    scores: np.ndarray
    outcomes: np.ndarray
    objects: int


class Curve(NamedTuple):
    """One point for each distinct score, from the highest down."""

    recall: np.ndarray
    precision: np.ndarray
    false_per_image: np.ndarray
    objects: int

    def summary(self) -> dict[str, float]:
        recall = np.r_[0, self.recall]
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        sampled = recall[self.false_per_image.searchsorted(MISS_RATE_POINTS, side="right")]
        figures = {
            "ap": np.diff(recall) @ envelope,
            "miss_rate": np.exp(np.log(np.maximum(1 - sampled, 1e-4)).mean()),
            "recall_at_0.1_fppi": sampled[4],
        }
        return {name: round(100 * float(value), 1) for name, value in figures.items()}


def with_aspect(boxes: np.ndarray, aspect: float | None) -> np.ndarray:
    heights = boxes[:, 3] - boxes[:, 1]
    return sized_about_centres(boxes, heights * aspect, heights) if aspect else boxes[:, :4]


def match(sample: Sample, label: str, boxes: np.ndarray, scores: np.ndarray) -> Matches:
    """Match detections, sorted best first, to a picture's objects. Ignored boxes absorb any number."""
    rules = sample.protocol
    truth, ignored = sample.of(label)
    ignored |= truth[:, 3] - truth[:, 1] < rules.min_height
    boxes = with_aspect(boxes.astype(float), rules.aspect)
    overlap = overlaps(boxes, with_aspect(truth[~ignored], rules.aspect))
    absorbed = (intersections(boxes, truth[ignored]) >= 0.5 * areas(boxes)[:, None]).any(1)
    too_small = boxes[:, 3] - boxes[:, 1] < rules.min_height / HEIGHT_TOLERANCE
    outcomes = np.where(absorbed | too_small, IGNORED, FALSE_ALARM)
    for index in np.flatnonzero(~too_small):
        if overlap[index].max(initial=0) >= rules.iou:
            overlap[:, overlap[index].argmax()] = 0
            outcomes[index] = HIT
    return Matches(scores, outcomes, overlap.shape[1])


def curve(pictures: Sequence[Matches]) -> Curve:
    scores, outcomes = (
        np.concatenate([m.scores for m in pictures]),
        np.concatenate([m.outcomes for m in pictures]),
    )
    order = np.argsort(-scores, kind="stable")
    order = order[outcomes[order] != IGNORED]
    last_of_tie = np.diff(scores[order], append=-np.inf) != 0
    hits, false = (np.cumsum(outcomes[order] == kind)[last_of_tie] for kind in (HIT, FALSE_ALARM))
    objects = sum(m.objects for m in pictures)
    return Curve(hits / max(objects, 1), hits / (hits + false), false / len(pictures), objects)
