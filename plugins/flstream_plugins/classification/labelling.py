"""The `label` stage: from probabilities to labels, which in a stream are steady and raise events."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from flstream.errors import FlstreamError
from flstream.frame import Box, Frame, Label
from flstream.stage import Arrays, Stage
from flstream.validation import Name, Settings
from flstream_plugins.detection.boxes import overlaps

UNKNOWN = "unknown"
ABOVE_CHANCE = 0.05
HOLDS_PER_MEMORY = 0.25
"""The running mean's time constant, as a share of `hold`."""
INCUMBENCY = 1.5
"""The odds of a label that is being shown count this many times over."""
SAME_SUBJECT_OVERLAP = 0.3
FORGET_SECONDS = 1.0


@dataclass
class Subject:
    """The frame, the region or one detected object, over time."""

    box: Box | None
    seen: float
    judged: float
    belief: np.ndarray
    shown: np.ndarray
    """Which classes its labels name."""
    doubted: np.ndarray
    """For each class, since when the evidence has gone against `shown`; infinite if it has not."""
    announce_at: float
    """When its first labels have stood long enough for an event; infinite once they have."""


class Labeller(Stage):
    """Names the likeliest classes, or `unknown`. In a stream, a label changes once and raises one event."""

    class Options(Settings):
        name: Name = Field("classifier", description="the `stage` in its labels and events")
        classes: list[Name] = Field([], description="the classes' names")
        multi_label: bool = Field(False, description="whether several classes can hold at once")
        min_score: float | None = Field(
            None, ge=0, le=1, description="lowest probability that is not unknown"
        )
        top: int | None = Field(None, ge=1, description="most labels for a crop: one, or all if multi-label")
        hold: float = Field(1, ge=0, le=3600, description="seconds that a change must last in a stream")

    needs = ("probabilities",)
    gives = ("labels",)
    ordered_alone = False

    def __init__(self, options: Options, arrays: Arrays) -> None:
        super().__init__(options, arrays)
        count = max(len(options.classes), 1)
        usual = 0.5 if options.multi_label else 1 / count + ABOVE_CHANCE
        self._min_score = usual if options.min_score is None else options.min_score
        self._top = options.top or (count if options.multi_label else 1)
        self._subjects: dict[str, list[Subject]] = {}

    def rehearse(self, blank: Frame) -> None:
        for belief in blank.data.get("probabilities", ()):
            if len(belief) != len(self.options.classes):
                raise FlstreamError(f"`classes` must have {len(belief)} names")

    def process(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            boxes, beliefs = frame.data["subjects"], frame.data["probabilities"]
            if frame.clock is None:
                for box, belief in zip(boxes, beliefs, strict=True):
                    frame.labels += self._labels(box, belief, self._chosen(belief))
            else:
                self._follow(frame, frame.clock, boxes, beliefs)

    def _chosen(self, belief: np.ndarray) -> np.ndarray:
        is_likely = belief >= self._min_score
        return (
            is_likely if self.options.multi_label else is_likely & (np.arange(len(belief)) == belief.argmax())
        )

    def _labels(self, box: Box | None, belief: np.ndarray, chosen: np.ndarray) -> list[Label]:
        if not chosen.any():
            return [Label(self.options.name, UNKNOWN, float(1 - belief.max()), box)]
        # Runners-up, if asked for, are those behind the chosen class.
        is_behind = (
            (belief >= self._min_score) & (belief <= belief[chosen].max()) & (not self.options.multi_label)
        )
        order = [
            index
            for index in np.lexsort((-belief, ~chosen))[: self._top]
            if chosen[index] or is_behind[index]
        ]
        return [Label(self.options.name, self.options.classes[n], float(belief[n]), box) for n in order]

    def _follow(self, frame: Frame, now: float, boxes: list[Box | None], beliefs: list[np.ndarray]) -> None:
        """Between looks `beliefs` is empty, and each subject keeps its labels."""
        known = self._subjects.get(frame.camera, [])
        for index, subject in enumerate(_matched(boxes, known)):
            if subject is None and beliefs:
                belief, never = beliefs[index], np.full(len(beliefs[index]), math.inf)
                subject = Subject(
                    None, now, now, belief, self._chosen(belief), never, now + self.options.hold
                )
                known.append(subject)
            if subject is not None:
                subject.box, subject.seen = boxes[index], now
                if beliefs:
                    self._reconsider(frame, now, subject, beliefs[index])
                frame.labels += self._labels(subject.box, subject.belief, subject.shown)
        self._subjects[frame.camera] = [subject for subject in known if now - subject.seen <= FORGET_SECONDS]

    def _reconsider(self, frame: Frame, now: float, subject: Subject, evidence: np.ndarray) -> None:
        hold, before = self.options.hold, subject.shown
        kept = math.exp((subject.judged - now) / (HOLDS_PER_MEMORY * hold)) if hold else 0
        subject.judged, subject.belief = now, kept * subject.belief + (1 - kept) * evidence
        favoured = subject.belief * np.where(before, INCUMBENCY if hold else 1, 1)
        rest = 1 - subject.belief if self.options.multi_label else favoured.sum() - favoured
        wanted = self._chosen(favoured / (favoured + rest))
        differs = wanted != before
        if not self.options.multi_label:
            differs[:] = differs.any()
        subject.doubted = np.where(differs, np.minimum(subject.doubted, now), math.inf)
        changes = now - subject.doubted >= hold
        subject.shown, subject.doubted[changes] = np.where(changes, wanted, before), math.inf
        if subject.announce_at == math.inf:
            self._announce(frame, subject, before)
        elif now >= subject.announce_at and not (differs & ~changes).all():
            subject.announce_at = math.inf
            self._announce(frame, subject, None)

    def _announce(self, frame: Frame, subject: Subject, before: np.ndarray | None) -> None:
        box = {} if subject.box is None else {"box": [round(side, 1) for side in subject.box]}

        def send(label: str, score: float, **more: object) -> None:
            frame.raise_event("label", label, stage=self.options.name, score=round(score, 6), **more, **box)

        if self.options.multi_label:
            for index in np.flatnonzero(subject.shown if before is None else subject.shown != before):
                send(self.options.classes[index], subject.belief[index], present=bool(subject.shown[index]))
        elif before is None or (subject.shown != before).any():
            previous = None if before is None else self._labels(None, subject.belief, before)[0].label
            current = self._labels(None, subject.belief, subject.shown)[0]
            send(current.label, current.score, previous=previous)


def _matched(boxes: list[Box | None], known: list[Subject]) -> list[Subject | None]:
    """For each box, the subject that was last there, best overlap first."""
    if not (boxes and known):
        return [None] * len(boxes)
    if boxes[0] is None:
        return [known[0]]
    overlap = overlaps(np.array(boxes, float), np.array([subject.box for subject in known], float))
    found: list[Subject | None] = [None] * len(boxes)
    while overlap.max() >= SAME_SUBJECT_OVERLAP:
        new, old = np.unravel_index(overlap.argmax(), overlap.shape)
        found[new], overlap[new], overlap[:, old] = known[old], 0, 0
    return found
