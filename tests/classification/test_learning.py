import numpy as np
import pytest
from scipy.optimize import minimize

from flstream_plugins.classification.linear import probabilities, quantised
from flstream_plugins.classification.training import solvers, store, svm
from flstream_plugins.classification.training.metric import gaussian_process_weights, within_class_factor
from flstream_plugins.classification.training.recipe import choose_recipe
from flstream_plugins.classification.training.validation import NEVER_HELD, assign_folds, calibrate


def one_hot(labels):
    return np.where(labels[:, None] == np.arange(labels.max() + 1), 1, -1).astype(np.int8)


def blobs(rng, count=150, length=12, spread=1.0):
    labels = np.arange(count) % 3
    points = rng.normal(size=(3, length))[labels] + spread * rng.normal(size=(count, length))
    points -= points.mean(0)
    return (points / np.sqrt((points**2).sum(1).mean())).astype(np.float32), one_hot(labels)


def objective(points, targets, costs, weights, biases):
    scores = points @ weights + biases
    losses = np.where(targets == 0, np.maximum(np.abs(scores) - 0.1, 0), np.maximum(1 - targets * scores, 0))
    return (weights**2).sum() / 2 + (costs * losses**2).sum()


def test_both_solvers_reach_the_minimum_with_difficult_examples(rng):
    points, targets = blobs(rng, spread=1.5)
    targets[:12:3, 0] = 0
    costs = svm.costs_of(targets, False, 2, 0.5)
    best = minimize(
        lambda flat: objective(points, targets, costs, flat[3:].reshape(12, 3), flat[:3]), np.zeros(39)
    ).fun
    assert objective(points, targets, costs, *svm.fit_lbfgs(points, targets, costs)) < 1.005 * best
    streamed = svm.fit_sgd(lambda rows: points[rows], np.arange(150), targets, costs, rng)
    assert objective(points, targets, costs, *streamed) < 1.03 * best


def test_difficult_examples_are_drawn_to_the_boundary(rng):
    points, targets = blobs(rng, length=200)
    targets[:15:3, 0] = 0
    without, weighted = (
        svm.fit_lbfgs(points, targets, svm.costs_of(targets, True, 10, universum)) for universum in (0, 3)
    )
    distances = [
        np.abs(points[:15:3] @ weights[:, 0] + biases[0]).mean() for weights, biases in (without, weighted)
    ]
    assert distances[1] < 0.2 and distances[0] > 0.6


def test_the_gaussian_process_favours_the_cell_that_tells_the_classes_apart(rng):
    telling, targets = blobs(rng, length=40)
    cells = [rng.normal(size=(150, 40)).astype(np.float32) / 40**0.5 for _ in range(3)]
    cells.insert(2, telling)
    weights = gaussian_process_weights(np.array([cell @ cell.T for cell in cells]), targets)
    assert weights[2] > 5 * np.delete(weights, 2).max()


def test_whitening_evens_out_the_spread_within_classes(rng):
    points, targets = blobs(rng, 3000, 4)
    points = points @ np.diag([1, 2, 3, 4]).astype(np.float32)
    whitened = np.linalg.solve(within_class_factor(points, targets, 0.99), points.T).T
    covariance = np.cov(whitened[targets[:, 0] == 1].T)
    assert np.allclose(covariance / covariance.diagonal().mean(), np.eye(4), atol=0.15)


@pytest.mark.parametrize("on_disk", [False, True])
def test_the_solvers_agree_on_stored_twins(on_disk, rng, tmp_path, monkeypatch):
    if on_disk:
        monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 10)
    points, targets = blobs(rng, 90, 64, spread=2)
    rows = np.concatenate([points + 0.5, 0.1 * rng.normal(size=points.shape)], 1).reshape(90, 4, 32)
    kept = store.Store((100, 4, 32), 2, tmp_path)
    for part in (rows[:50], rows[50:]):
        kept.add(map(quantised, part.astype(np.float32)))
    assert isinstance(kept._values, np.memmap) == on_disk and not list(tmp_path.iterdir())
    recipe, weights = (
        choose_recipe(None, {"name": "x", "wccn": 0, "cost": 1}, 90),
        np.float32([2, 1, 0.5, 0.1]),
    )
    spanned, direct, streamed = (
        kind(kept, targets, weights, recipe).solve(np.arange(70))[0].ravel()
        for kind in (solvers.Spanned, solvers.Direct, solvers.Streamed)
    )
    kept.close()
    assert np.linalg.norm(spanned - direct) < 0.03 * np.linalg.norm(direct)
    assert np.linalg.norm(streamed - direct) < 0.15 * np.linalg.norm(direct)


def test_folds_keep_neighbours_together_and_never_take_a_lone_picture():
    folds = assign_folds(one_hot(np.repeat([0, 1, 2], [20, 3, 1])))
    assert (np.diff(folds[:20]) >= 0).all() and np.bincount(folds[:20]).tolist() == [4] * 5
    assert len(set(folds[20:23])) == 3 and folds[23] == NEVER_HELD


@pytest.mark.parametrize("multi_label", [False, True])
def test_calibration_recovers_true_probabilities(multi_label, rng):
    scores = rng.normal(size=(6000, 3)) / 2
    truth = probabilities(6 * scores - multi_label, multi_label)
    drawn = (truth.cumsum(1) < rng.random((6000, 1))).sum(1)
    targets = np.where(rng.random(truth.shape) < truth, 1, -1) if multi_label else one_hot(drawn)
    slopes, offsets = calibrate(scores, targets, np.full(3, 2000), multi_label)
    assert np.abs(probabilities(scores * slopes + offsets, multi_label) - truth).max() < 0.06


def test_calibration_undoes_a_lean_towards_the_large_class(rng):
    labels = np.repeat([0, 1], [950, 50])
    lead = np.where(labels == 0, 0.9, 0.1) + rng.normal(0, 0.15, 1000)
    scores = np.c_[lead, -lead]
    slopes, offsets = calibrate(scores, one_hot(labels), np.array([950, 50]), False)
    assert np.mean((scores * slopes + offsets).argmax(1)[950:] == 1) > 0.9
