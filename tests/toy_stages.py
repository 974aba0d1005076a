"""Stages for tests, loaded as `toy_stages:Class`."""

import random
import time

from flstream import Detections, Label, Settings, Stage


class Slow(Stage):
    class Options(Settings):
        seconds: float = 0.05
        only: str | None = None

    def process(self, frames):
        for frame in frames:
            if self.options.only in (None, frame.camera):
                time.sleep(self.options.seconds)


class Jittery(Stage):
    ordered = False

    def process(self, frames):
        time.sleep(random.uniform(0, 0.004))


class Recorder(Stage):
    """Notes the batches that it gets."""

    batch_size = 4

    def __init__(self, options, arrays):
        super().__init__(options, arrays)
        self.batches = []

    def process(self, frames):
        self.batches.append([(frame.camera, frame.number) for frame in frames])
        time.sleep(0.002)


class FailsOnCamera(Stage):
    batch_size = 4

    def process(self, frames):
        time.sleep(0.002)
        for frame in frames:
            frame.labels.append(Label(self.name, "seen", 1))
            if frame.camera == "bad" and frame.number % 2:
                raise ZeroDivisionError("odd frame")


class Pets(Stage):
    """A cat in every frame, and a dog in the even ones."""

    gives = ("detections",)

    class Options(Settings):
        padding: int = 0

    def process(self, frames):
        for frame in frames:
            frame.detections += Detections([[1, 2, 30, 40]], [0.6], ["cat"])
            if frame.number % 2 == 0:
                frame.detections += Detections([[5, 6, 70, 80]], [0.9], ["dog"])
            if self.options.padding:
                frame.labels.append(Label("padding", "x" * self.options.padding, 1))


class NotANumber(Stage):
    def process(self, frames):
        for frame in frames:
            if frame.number == 3:
                frame.labels.append(Label(self.name, "lost", float("nan")))


class NeedsChannels(Slow):
    needs = ("channels",)


class Announce(Stage):
    count = 0

    def process(self, frames):
        for frame in frames:
            self.count += 1
            frame.raise_event("tick", "odd" if self.count % 2 else "even", count=self.count)
