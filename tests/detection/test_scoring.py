from pathlib import Path

import numpy as np
import pytest

from flstream_plugins.detection.annotations.sample import Annotation, Protocol, Sample
from flstream_plugins.detection.scoring import FALSE_ALARM, HIT, IGNORED, Matches, curve, match


def test_matching():
    annotations = [
        Annotation("a", (0, 0, 10, 100)),
        Annotation("a", (200, 0, 400, 100), ignored=True),
        Annotation("a", (500, 0, 520, 45)),
        Annotation("b", (600, 0, 640, 100)),
    ]
    sample = Sample(Path(), annotations, protocol=Protocol(aspect=0.4, min_height=50))
    cases = [
        ((-30, 0, 40, 100), HIT),
        ((0, 0, 10, 100), FALSE_ALARM),
        ((220, 0, 260, 100), IGNORED),
        ((320, 0, 360, 100), IGNORED),
        ((500, 0, 520, 45), IGNORED),
        ((800, 0, 810, 39), IGNORED),
        ((600, 0, 640, 100), FALSE_ALARM),
    ]
    matches = match(sample, "a", np.array([box for box, _ in cases]), np.linspace(1, 0, len(cases)))
    assert (matches.outcomes.tolist(), matches.objects) == ([outcome for _, outcome in cases], 1)


def test_the_figures_of_a_worked_example():
    one = Matches(np.array([0.9, 0.8, 0.75, 0.7, 0.6]), np.array([HIT, FALSE_ALARM, IGNORED, HIT, HIT]), 4)
    empty = Matches(np.empty(0), np.empty(0, int), 0)
    # One false positive in five pictures lies past six of the nine sampled rates.
    assert curve([one, *[empty] * 4]).summary() == {
        "ap": 100 * (0.25 + 0.5 * 0.75),
        "miss_rate": pytest.approx(100 * (0.75**6 * 0.25**3) ** (1 / 9), abs=0.05),
        "recall_at_0.1_fppi": 25,
    }


def test_ties_earn_no_credit_for_their_order_and_nothing_found_scores_zero():
    assert curve([Matches(np.ones(2), np.array([HIT, FALSE_ALARM]), 1)]).summary()["ap"] == 50
    assert curve([Matches(np.empty(0), np.empty(0, int), 1)]).summary()["miss_rate"] == 100
