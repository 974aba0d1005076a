"""A frame on its way through the stages, and what they have found in it."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from flstream.picture import Picture

Message = dict[str, Any]

_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False)


def encode(message: Message) -> bytes:
    """One line of ASCII, without its line break."""
    return _encoder.encode(message).encode()


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays: `boxes` (N, 4) as x1, y1, x2, y2 in pixels, `scores` (N,) and `labels` (N,)."""

    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4), np.float32))
    scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    labels: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        object.__setattr__(self, "boxes", np.asarray(self.boxes, np.float32).reshape(-1, 4))
        object.__setattr__(self, "scores", np.asarray(self.scores, np.float32).reshape(-1))
        if not len(self.boxes) == len(self.scores) == len(self.labels):
            raise ValueError("boxes, scores and labels must have the same length")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Any) -> Detections:
        """Select by a mask, an array of indices or a slice."""
        indices = np.atleast_1d(np.arange(len(self))[chosen])
        return Detections(self.boxes[indices], self.scores[indices], [self.labels[i] for i in indices])

    def __add__(self, other: Detections) -> Detections:
        """Both sets together, best first."""
        if not self or not other:
            return self or other
        scores = np.concatenate([self.scores, other.scores])
        both = Detections(np.concatenate([self.boxes, other.boxes]), scores, [*self.labels, *other.labels])
        return both[np.argsort(-scores, kind="stable")]


NOTHING = Detections()


class Label(NamedTuple):
    """What a stage says of the frame as a whole."""

    stage: str
    label: str
    score: float


@dataclass(eq=False, slots=True)
class Frame:
    picture: Picture
    camera: str = ""
    source: str = ""
    number: int = 0
    time: float = field(default_factory=time.time)
    pts: float | None = None
    arrived: float = field(default_factory=lambda: time.perf_counter())
    detections: Detections = NOTHING
    labels: list[Label] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    """What stages give one another, under the names in their `gives`."""

    def message(self) -> Message:
        """The `frame` message, with the latency up to now."""
        found = self.detections
        # Rounding to a float32 would still print 17 digits.
        boxes, scores = found.boxes.astype(float).round(1), found.scores.astype(float).round(6)
        return {
            "type": "frame",
            "camera": self.camera,
            "source": self.source,
            "frame": self.number,
            "time": round(self.time, 3),
            "pts": None if self.pts is None else round(self.pts, 3),
            "width": self.picture.width,
            "height": self.picture.height,
            "latency_ms": round(1000 * (time.perf_counter() - self.arrived), 2),
            "detections": [
                {"label": label, "score": score, "box": box}
                for label, score, box in zip(found.labels, scores.tolist(), boxes.tolist(), strict=True)
            ],
            "labels": [
                {"stage": stage, "label": label, "score": round(float(score), 6)}
                for stage, label, score in sorted(self.labels, key=lambda entry: -entry.score)
            ],
        }
