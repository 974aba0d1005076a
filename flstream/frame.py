"""A frame on its way through the stages, and what they have found in it."""

from __future__ import annotations

import json
import math
import time
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, NamedTuple

import numpy as np

from flstream.picture import Picture

Message = dict[str, Any]
Box = tuple[float, float, float, float]


def encode(message: Message) -> bytes:
    """One line of ASCII, without its line break."""
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode()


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
    """What a stage says of the whole frame, or of the part in `box`."""

    stage: str
    label: str
    score: float
    box: Box | None = None


def _box_field(box: Box | None) -> str:
    return "" if box is None else ',"box":[{:.1f},{:.1f},{:.1f},{:.1f}]'.format(*box)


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
    clock: float | None = None
    """Seconds that only run forwards, at the footage's own pace. None if the frame stands alone."""
    events: list[tuple[str | None, bytes]] = field(default_factory=list)
    """The label and the line of each `event` message."""

    def raise_event(self, event: str, label: str | None = None, **fields: Any) -> None:
        """Send an `event` message after this frame's own. It is sent even if the frame is then dropped."""
        head = {"type": "event", "camera": self.camera, "event": event, "label": label}
        self.events.append(
            (label, encode(head | fields | {"frame": self.number, "time": round(self.time, 3)}))
        )

    def line(self) -> bytes:
        """The `frame` message, with the latency up to now.

        Formatted directly: building dicts, rounding and encoding them costs several times as much.
        """
        found = self.detections
        boxes, scores = found.boxes.tolist(), found.scores.tolist()
        of_labels = sum(entry.score + sum(entry.box or ()) for entry in self.labels)
        if not math.isfinite(sum(scores) + sum(map(sum, boxes)) + of_labels):
            raise ValueError("a box or a score is not a finite number")
        detections = [
            f'{{"label":{_quoted(label)},"score":{score:.6f},"box":[{x1:.1f},{y1:.1f},{x2:.1f},{y2:.1f}]}}'
            for label, score, (x1, y1, x2, y2) in zip(found.labels, scores, boxes, strict=True)
        ]
        labels = [
            f'{{"stage":{_quoted(stage)},"label":{_quoted(label)},"score":{score:.6f}{_box_field(box)}}}'
            for stage, label, score, box in sorted(self.labels, key=lambda entry: -entry.score)
        ]
        pts = "null" if self.pts is None else f"{self.pts:.3f}"
        return (
            f'{{"type":"frame","camera":{_quoted(self.camera)},"source":{_quoted(self.source)},'
            f'"frame":{self.number},"time":{self.time:.3f},"pts":{pts},'
            f'"width":{self.picture.width},"height":{self.picture.height},'
            f'"latency_ms":{1000 * (time.perf_counter() - self.arrived):.2f},'
            f'"detections":[{",".join(detections)}],"labels":[{",".join(labels)}]}}'
        ).encode()
