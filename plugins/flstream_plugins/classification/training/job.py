"""`flstream train classifier`, from labelled pictures to a model's header and weights."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from flstream.console import progress_bars
from flstream.errors import FlstreamError
from flstream.modelfile import MAX_BYTES, Header
from flstream.parallel import in_order
from flstream.stage import Arrays
from flstream_plugins.classification.accuracy import figures_by_class
from flstream_plugins.classification.dataset import ABSENT, PRESENT, Examples
from flstream_plugins.classification.linear import quantised
from flstream_plugins.classification.training.encoder import Chain, fit_encoder
from flstream_plugins.classification.training.pictures import Pictures
from flstream_plugins.classification.training.recipe import Recipe
from flstream_plugins.classification.training.solvers import Solver, Streamed, block_weights, choose_solver
from flstream_plugins.classification.training.store import Store
from flstream_plugins.classification.training.svm import Linear
from flstream_plugins.classification.training.validation import FOLDS, NEVER_HELD, assign_folds, calibrate

log = logging.getLogger(__name__)

CODEBOOK_PICTURES = 500
USUAL_MAX_SIDE, SMALLEST_SIDE = 320, 64
# Among this few pictures, cell weights that had seen a fold's labels would flatter its accuracy.
FEW_PICTURES = 200
WEAK_CLASS_PERCENT = 70
# The weight of what differs between twins, until the pictures say otherwise.
USUAL_DIFFERENCE = 0.4


def _check_classes(examples: Examples, multi_label: bool) -> None:
    classes, _, targets = examples
    if len(classes) < 2 - multi_label:
        found = f"only {classes[0]!r}" if classes else "none"
        raise FlstreamError(
            f"a classifier needs at least two classes, each a folder of pictures; there is {found}"
        )
    for name, column in zip(classes, targets.T, strict=True):
        if not (column == PRESENT).any():
            raise FlstreamError(f"class {name!r} has no usable pictures; add some, or remove its folder")
    for name, column in zip(classes, targets.T, strict=True):
        if not (column == ABSENT).any():
            raise FlstreamError(f"class {name!r} is in every picture; add some without it, in a folder none/")


def _evenly(targets: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Up to `count` pictures, with the classes taking turns."""
    classes = targets.argmax(1)
    turns = np.random.default_rng(seed).random(len(classes)) * np.bincount(classes)[classes]
    return np.argsort(turns)[:count]


def _encode(
    chain: Chain, pictures: Pictures, count: int, recipe: Recipe, readable: list[int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With `augment`, each cell gives two blocks: what a picture shares with its twin, and the rest.

    Their weights then say how much light, and left and right, matter. The blocks add up to the cell, so their
    linear weights can be added too.
    """

    def encode(index: int) -> tuple[np.ndarray, np.ndarray] | None:
        if (picture := pictures.get(index)) is None:
            return None
        pooled = chain.run(picture, "pooled")
        if not recipe.augment:
            return quantised(pooled)
        other = chain.run(picture.twin(np.random.default_rng([recipe.seed, index]), recipe.tilt), "pooled")
        values, scales = zip(quantised(pooled + other), quantised(pooled - other), strict=True)
        return np.concatenate(values), np.concatenate(scales) / 2

    for index, row in enumerate(in_order(encode, range(count))):
        if row is not None:
            readable.append(index)
            yield row


def _fit_linear(
    store: Store, examples: Examples, recipe: Recipe, kind: type[Solver], progress: Progress
) -> tuple[Arrays, dict[int, float]]:
    """The `linear` stage's arrays, and each class's cross-validated figure."""
    targets, random = examples.targets, np.random.default_rng(recipe.seed)
    folds = assign_folds(targets)
    if kind is Streamed:  # Each fit is many passes over the disk.
        folds[folds != FOLDS - 1] = NEVER_HELD
    used = np.unique(folds[folds != NEVER_HELD])
    task = progress.add_task("fitting", total=len(used) + 2)

    def prepare(rows: np.ndarray) -> Solver:
        weights = np.where(np.arange(store.blocks) < store.cells, 1, USUAL_DIFFERENCE).astype(np.float32)
        if recipe.cell_weights:
            weights = block_weights(store, rows, targets, weights, random)
            log.debug("block weights: %s", weights.round(2))
        return kind(store, targets, weights, recipe)

    def fit(solver: Solver, rows: np.ndarray) -> Linear:
        """Weights for a picture's own pooled values."""
        weights, biases = solver.solve(rows)
        progress.advance(task)
        return weights, biases - (weights @ store.by_cell(store.mean)[..., None]).sum(0).ravel()

    solver, scores = prepare(np.arange(store.count)), np.zeros(targets.shape, np.float32)
    progress.advance(task)
    for fold in used:
        rows, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        weights, biases = fit(
            prepare(rows) if recipe.cell_weights and store.count <= FEW_PICTURES else solver, rows
        )
        scores[held] = store.scores(held, weights) + biases
    weights, biases = fit(solver, np.arange(store.count))

    scores, held_targets = scores[folds != NEVER_HELD], targets[folds != NEVER_HELD]
    slopes, offsets = calibrate(scores, held_targets, (targets == PRESENT).sum(0), recipe.multi_label)
    values, scales = zip(*map(quantised, weights), strict=True)
    arrays = {
        "weights": np.array(values),
        "scales": (np.array(scales) * slopes).astype(np.float32),
        "biases": (biases * slopes + offsets).astype(np.float32),
    }
    return arrays, figures_by_class(scores * slopes + offsets, held_targets, recipe.multi_label)


def _report(examples: Examples, figures: dict[int, float], multi_label: bool) -> dict[str, Any]:
    accuracy: dict[str, Any] = {"pictures": len(examples.paths)}
    if lone := [name for label, name in enumerate(examples.classes) if label not in figures]:
        log.warning("too few pictures to measure the accuracy on %s", ", ".join(map(repr, lone[:10])))
    if figures:
        mean = round(float(np.mean(list(figures.values()))), 1)
        accuracy["cross_validated_" + ("ap" if multi_label else "accuracy")] = mean
        log.info("cross-validated %s: %s%% (mean of the classes)", "AP" if multi_label else "accuracy", mean)
        weak = sorted((figure, label) for label, figure in figures.items() if figure < WEAK_CLASS_PERCENT)[:5]
        if weak:
            log.info(
                "weakest: %s", ", ".join(f"{examples.classes[label]} {figure:.0f}%" for figure, label in weak)
            )
    return accuracy


def train(
    examples: Examples, recipe: Recipe, credits: Sequence[str], folder: Path
) -> tuple[Header, list[Arrays]]:
    """Features that outgrow memory go in a temporary file in `folder`."""
    _check_classes(examples, recipe.multi_label)
    count, classes, readable = len(examples.paths), examples.classes, list[int]()
    log.info("%d pictures of %d classes", count, len(classes))
    pictures = Pictures(examples, recipe.region, recipe.max_side or USUAL_MAX_SIDE)
    with progress_bars() as progress:
        chosen = _evenly(examples.targets, CODEBOOK_PICTURES, recipe.seed)
        if not (sample := list(progress.track(pictures.keep(chosen), len(chosen), description="reading"))):
            raise FlstreamError("none of the pictures can be read")
        # Later pictures are brought to the usual size of these, since features are not scale-free.
        usual = max(int(np.median([max(picture.width, picture.height) for picture in sample])), SMALLEST_SIDE)
        task = progress.add_task("codebook", total=1)
        chain = fit_encoder(recipe, sample, (usual, recipe.max_side or usual))
        progress.advance(task)

        cells, width = chain.stages[-1].shape(chain.stages[-2].basis)
        if len(classes) * cells * width > 0.9 * MAX_BYTES:
            raise FlstreamError(
                f"the model would be over {MAX_BYTES >> 20} MB; use fewer words or pyramid cells"
            )
        shape = count, cells * (1 + recipe.augment), width
        kind = choose_solver(recipe, count, cells * width)
        rows = _encode(chain, pictures, count, recipe, readable)
        store = Store(progress.track(rows, count, description="coding"), shape, cells, folder)
        examples = examples.only(np.array(readable))
        _check_classes(examples, recipe.multi_label)
        arrays, figures = _fit_linear(store, examples, recipe, kind, progress)

    chain.entries[0].options["region"] = recipe.region
    chain.add("linear", arrays, multi_label=recipe.multi_label)
    chain.add("label", name=recipe.name, classes=classes, multi_label=recipe.multi_label)
    accuracy = _report(examples, figures, recipe.multi_label)
    header = Header(
        kind="classifier", classes=classes, stages=chain.entries, credits=list(credits), accuracy=accuracy
    )
    return header, chain.weights
