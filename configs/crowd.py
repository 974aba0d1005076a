"""An example stage; plugin.yaml uses it."""

from collections.abc import Sequence

from flstream import Frame, Label, Settings, Stage


class Crowd(Stage):
    """Labels a frame `crowded` or `quiet`."""

    class Options(Settings):
        at_least: int = 5

    needs = ("detections",)
    gives = ("labels",)
    ordered = False

    def process(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            is_crowded = frame.detections.labels.count("person") >= self.options.at_least
            frame.labels.append(Label("crowd", "crowded" if is_crowded else "quiet", 1.0))
