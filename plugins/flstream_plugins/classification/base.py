"""What the stages of a classifier have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from flstream.frame import Frame
from flstream.stage import Stage


class CropStage(Stage):
    """Turns the one thing that it needs into the one that it gives, for each of a frame's crops."""

    ordered = False

    def rehearse(self, blank: Frame) -> None:
        self.process([blank])

    def process(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            frame.data[self.gives[0]] = [self.apply(item) for item in frame.data.get(self.needs[0], ())]

    @abstractmethod
    def apply(self, item: Any) -> Any: ...
