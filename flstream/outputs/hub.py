"""Fans messages out to a bounded queue for each subscriber.

A full queue loses its oldest message, and the subscriber is told how many. Only a patient
subscriber (the JSONL file, `flstream.stream`) makes a file wait, so that no frame of it is lost.
"""

from __future__ import annotations

import asyncio
import json
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager

from flstream.frame import Frame, Message, encode
from flstream.metrics import Metrics
from flstream.outputs.filters import Filter, with_labels
from flstream.parallel import call_soon

QUEUE_NAME = "subscribers"
TRANSPORTS = ("websocket", "sse", "tcp", "unix", "preview")


class Parcel:
    """A message, encoded once for everyone who wants the same labels."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self._whole = frame, frame.line()
        self._lines: dict[tuple[str, ...], bytes | None] = {(): self._whole}

    @property
    def message(self) -> Message:
        return json.loads(self._whole)

    def line(self, labels: tuple[str, ...] = ()) -> bytes | None:
        if labels not in self._lines:
            narrowed = with_labels(self.message, labels)
            self._lines[labels] = None if narrowed is None else encode(narrowed)
        return self._lines[labels]


class Subscription:
    """Filled by the workers. Read it with `async for`, or with `take` from one thread."""

    def __init__(
        self, metrics: Metrics, transport: str, size: int, patient: bool, ready: Callable[[], None] | None
    ):
        self.wanted, self.patient, self.closed = Filter(), patient, False
        self._size, self._dropped = size, metrics.messages_dropped.labels(transport)
        self._wait = metrics.queue_wait(QUEUE_NAME)
        self._event, self._lock = asyncio.Event(), threading.Lock()
        self.wake, self.is_on_loop = ready or self._event.set, ready is None
        self._lines: deque[bytes] = deque()
        self._held: list[tuple[bytes, Callable[[], None]]] = []
        self._missed, self._since = 0, 0.0

    def __len__(self) -> int:
        return len(self._lines) + len(self._held)

    def offer(self, line: bytes, taken: Callable[[], None] | None) -> bool:
        """Return whether the reader needs waking. A line with `taken` is never dropped."""
        with self._lock:
            if was_empty := not (self._lines or self._held):
                self._since = time.perf_counter()
            if taken:
                self._held.append((line, taken))
            else:
                if len(self._lines) >= self._size:
                    self._lines.popleft()
                    self._missed += 1
                    self._dropped.inc()
                self._lines.append(line)
        return was_empty

    def take(self) -> list[bytes]:
        """Every waiting message, without blocking."""
        with self._lock:
            lines = [encode({"type": "dropped", "count": self._missed})] if self._missed else []
            lines += self._lines
            held, self._held, self._missed = self._held, [], 0
            self._lines.clear()
        for line, taken in held:
            lines.append(line)
            taken()
        if lines:
            self._wait.observe(time.perf_counter() - self._since)
        return lines

    def close(self) -> None:
        self.closed = True
        self.wake()

    async def __aiter__(self) -> AsyncIterator[list[bytes]]:
        while True:
            self._event.clear()
            if lines := self.take():
                yield lines
            elif self.closed:
                return
            else:
                await self._event.wait()


class Hub:
    def __init__(self, metrics: Metrics, queue_size: int) -> None:
        self._metrics, self._queue_size, self._closed = metrics, queue_size, False
        self.subscriptions: tuple[Subscription, ...] = ()  # Replaced, never changed, since workers read it.
        self._loop: asyncio.AbstractEventLoop
        self.latest: dict[str, Parcel] = {}
        for transport in TRANSPORTS:
            metrics.subscribers.labels(transport)
        metrics.queue_depth.labels(QUEUE_NAME).set_function(lambda: sum(map(len, self.subscriptions)))

    @contextmanager
    def subscribe(
        self,
        transport: str,
        wanted: Filter | None = None,
        patient: bool = False,
        ready: Callable[[], None] | None = None,
    ) -> Iterator[Subscription]:
        """`ready` wakes a subscriber that reads from a thread."""
        subscription = Subscription(self._metrics, transport, self._queue_size, patient, ready)
        subscription.wanted, subscription.closed = wanted or Filter(), self._closed
        self._loop = asyncio.get_running_loop()
        self.subscriptions += (subscription,)
        try:
            with self._metrics.subscribers.labels(transport).track_inprogress():
                yield subscription
        finally:
            self.subscriptions = tuple(other for other in self.subscriptions if other is not subscription)
            subscription.take()

    def publish(self, parcel: Parcel, taken: Callable[[], None] | None) -> bool:
        """Called by one worker at a time. Return whether a patient subscriber will call `taken`."""
        camera, is_held, sleepers = parcel.frame.camera, False, []
        self.latest[camera] = parcel
        for subscription in self.subscriptions:
            wanted = subscription.wanted
            if wanted.admits(camera, "frame") and (line := parcel.line(tuple(wanted.label))):
                holds = taken is not None and subscription.patient and not is_held
                is_held |= holds
                if subscription.offer(line, taken if holds else None):
                    sleepers.append(subscription)
        self._wake(sleepers)
        return is_held

    def announce(self, frame: Frame, lossless: bool = False) -> None:
        """Send the frame's events. Called as `publish` is."""
        for label, line in frame.events:
            sleepers = []
            for subscription in self.subscriptions:
                wanted = subscription.wanted
                if wanted.admits(frame.camera, "event") and (not wanted.label or label in wanted.label):
                    taken = _no_one_waits if lossless and subscription.patient else None
                    sleepers += [subscription] * subscription.offer(line, taken)
            self._wake(sleepers)

    def _wake(self, sleepers: list[Subscription]) -> None:
        _wake([subscription for subscription in sleepers if not subscription.is_on_loop])
        if on_loop := [subscription for subscription in sleepers if subscription.is_on_loop]:
            call_soon(self._loop, _wake, on_loop)

    def close(self) -> None:
        """Subscribers get what is queued, and then the end."""
        self._closed = True
        for subscription in self.subscriptions:
            subscription.close()


def _no_one_waits() -> None:
    pass


def _wake(subscriptions: list[Subscription]) -> None:
    for subscription in subscriptions:
        subscription.wake()
