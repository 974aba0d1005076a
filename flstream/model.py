"""A model: a checked chain of stages, loaded by name or from a file."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from flstream.errors import FlstreamError, suggestion
from flstream.files import home_expanded
from flstream.frame import Detections, Frame
from flstream.modelfile import Header, read_model
from flstream.picture import ArrayPicture
from flstream.registry import DEFAULT_MODEL, MODELS, find, registered
from flstream.stage import Arrays, Stage, check_chain, create_stage, stage_class


class Model:
    """Call it with a picture. A call uses one thread, and several threads may call at once."""

    def __init__(self, header: Header, weights: Sequence[Arrays], **options: Any) -> None:
        """Each of `options` that is not None overrides that option in every stage that has it."""
        self.header = header
        overrides = {name: value for name, value in options.items() if value is not None}
        accepted = [stage_class(entry.stage).Options.model_fields for entry in header.stages]
        known = {name for fields in accepted for name in fields}
        for name in overrides.keys() - known:
            raise FlstreamError(f"unknown option {name!r}, {suggestion(name, known)}")
        self.stages: list[Stage] = [
            create_stage(
                entry.stage, entry.options | {k: v for k, v in overrides.items() if k in fields}, arrays
            )
            for entry, fields, arrays in zip(header.stages, accepted, weights, strict=True)
        ]
        check_chain(self.stages)

    @property
    def classes(self) -> list[str]:
        return self.header.classes

    def warm_up(self) -> None:
        """Load the kernels now, rather than in the first call."""
        for stage in self.stages:
            stage.warm_up()

    def process(self, frame: Frame) -> Frame:
        for stage in self.stages:
            stage.process([frame])
        frame.data.clear()
        return frame

    def __call__(self, bgr: np.ndarray) -> Detections:
        """Find the objects in a uint8 array, BGR (h, w, 3) or grey (h, w), best first."""
        return self.process(Frame(ArrayPicture(bgr))).detections


def load(model: str | PathLike[str] = DEFAULT_MODEL, **options: Any) -> Model:
    """Load a bundled model by name, or a trained file. A detector takes `min_score` and `min_size`."""
    bundled = registered(MODELS)
    if isinstance(model, str) and model in bundled:
        path = Path(find(MODELS, model))
    elif not (path := home_expanded(model)).is_file():
        raise FlstreamError(
            f"model {str(model)!r} is neither a file nor a bundled model ({', '.join(bundled)})"
        )
    header, weights = read_model(path)
    try:
        return Model(header, weights, **options)
    except FlstreamError as error:
        raise FlstreamError(f"model {model}: {error}") from error
