"""`flstream eval` for detectors."""

import logging
from pathlib import Path

import numpy as np

from flstream.console import progress_bars
from flstream.errors import FlstreamError
from flstream.images import read_image
from flstream.model import Model
from flstream.parallel import in_order
from flstream_plugins.detection.annotations import SCORING, read_dataset
from flstream_plugins.detection.annotations.sample import Sample
from flstream_plugins.detection.scoring import Curve, Matches, curve, match
from flstream_plugins.figures import literal, save_figure

log = logging.getLogger(__name__)


def evaluate(model: Model, data: Path, plot: Path | None) -> dict[str, dict[str, float]]:
    """Return each class's figures, in percent."""
    samples = read_dataset(data, SCORING)
    present = sorted({annotation.label for sample in samples for annotation in sample.annotations})
    if not (labels := [label for label in model.classes if label in present]):
        raise FlstreamError(
            f"the model finds {model.classes}, but {data} has only {present[:20]}; names must match"
        )

    def run(sample: Sample) -> list[Matches] | None:
        try:
            found = model(read_image(sample.path))
        except FlstreamError as error:
            log.warning("%s; skipping it", error)
            return None
        of_class = (found[np.array([name == label for name in found.labels], bool)] for label in labels)
        return [
            match(sample, label, own.boxes, own.scores) for label, own in zip(labels, of_class, strict=True)
        ]

    model.warm_up()
    with progress_bars() as progress:
        results = progress.track(in_order(run, samples), len(samples), description="detecting")
        pictures = [matches for matches in results if matches]
    if not pictures:
        raise FlstreamError(f"none of the pictures in {data} can be read")
    curves = dict(zip(labels, map(curve, zip(*pictures, strict=True)), strict=True))
    if plot is not None:
        _draw(curves, plot)
    return {
        label: {**own.summary(), "objects": own.objects, "pictures": len(pictures)}
        for label, own in curves.items()
    }


def _draw(curves: dict[str, Curve], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 4.5), layout="constrained")
    precision, misses = figure.subplots(1, 2)
    for label, own in curves.items():
        name, figures = literal(label), own.summary()
        precision.plot(own.recall, own.precision, label=f"{name}: AP {figures['ap']}")
        misses.step(
            own.false_per_image,
            1 - own.recall,
            where="post",
            label=f"{name}: log-average {figures['miss_rate']}%",
        )
    precision.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01))
    misses.set(xlabel="False positives per image", ylabel="Miss rate", xlim=(0.003, 10), ylim=(0.01, 1))
    misses.set(xscale="log", yscale="log")
    for axes in (precision, misses):
        axes.grid(alpha=0.3, which="both")
        axes.legend(loc="lower left")
    save_figure(figure, path)
