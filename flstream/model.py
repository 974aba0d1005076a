"""A model: a checked chain of stages, loaded by name or from a file."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from flstream.errors import FlstreamError, suggestion
from flstream.files import home_expanded
from flstream.frame import NOTHING, Detections, Frame
from flstream.modelfile import Header, read_model
from flstream.picture import ArrayPicture
from flstream.registry import DEFAULT_MODEL, MODELS, find, registered
from flstream.stage import Arrays, Stage, check_chain, create_stage, run_stages, stage_class, warm_up


class Model:
    """Call it with a picture. A call uses one thread, and several threads may call at once."""

    def __init__(self, header: Header, weights: Sequence[Arrays], **options: Any) -> None:
        """Each of `options` that is not None overrides that option in every stage that has it."""
        self.header = header
        overrides = {name: value for name, value in options.items() if value is not None}
        accepted = _options_by_stage(header)
        known = set().union(*accepted)
        for name in overrides.keys() - known:
            raise FlstreamError(f"unknown option {name!r}, {suggestion(name, known)}")
        self.stages: list[Stage] = [
            create_stage(
                entry.stage, entry.options | {k: v for k, v in overrides.items() if k in fields}, arrays
            )
            for entry, fields, arrays in zip(header.stages, accepted, weights, strict=True)
        ]
        check_chain(self.stages, at_hand=["detections"])  # Another model's may be on the frame.
        self.is_detector = any("detections" in stage.gives for stage in self.stages)

    @property
    def classes(self) -> list[str]:
        return self.header.classes

    def warm_up(self) -> None:
        """Load the kernels now, rather than in the first call."""
        warm_up(self.stages)

    def process(self, frame: Frame) -> Frame:
        run_stages(self.stages, frame)
        return frame

    def __call__(self, bgr: np.ndarray, detections: Detections = NOTHING) -> Detections:
        """What is in a uint8 array, BGR (h, w, 3) or grey (h, w): objects, or labels and where they apply.

        `detections` are for a classifier that labels `each` of them.
        """
        frame = self.process(Frame(ArrayPicture(bgr), detections=detections))
        if self.is_detector:
            return frame.detections
        whole = (0, 0, frame.picture.width, frame.picture.height)
        boxes, scores = (
            [found.box or whole for found in frame.labels],
            [found.score for found in frame.labels],
        )
        return Detections(np.array(boxes), np.array(scores), [found.label for found in frame.labels])


def _options_by_stage(header: Header) -> list[set[str]]:
    return [set(stage_class(entry.stage).Options.model_fields) for entry in header.stages]


def _locate(model: str | PathLike[str]) -> Path:
    bundled = registered(MODELS)
    if isinstance(model, str) and model in bundled:
        return Path(find(MODELS, model))
    if not (path := home_expanded(model)).is_file():
        raise FlstreamError(
            f"model {str(model)!r} is neither a file nor a bundled model ({', '.join(bundled)})"
        )
    return path


def options_of(model: str | PathLike[str]) -> set[str]:
    """The options that `load` takes for this model."""
    return set().union(*_options_by_stage(read_model(_locate(model))[0]))


def load(model: str | PathLike[str] = DEFAULT_MODEL, **options: Any) -> Model:
    """Load a bundled model by name, or a trained file, with options such as `min_score` for its stages."""
    header, weights = read_model(_locate(model))
    try:
        return Model(header, weights, **options)
    except FlstreamError as error:
        raise FlstreamError(f"model {model}: {error}") from error
