"""Writes every message to a file or to standard output, a line each."""

import asyncio
import logging
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from io import FileIO
from pathlib import Path

from flstream.errors import FlstreamError
from flstream.outputs.hub import Hub, Subscription
from flstream.parallel import call_soon

log = logging.getLogger(__name__)


class JsonlWriter:
    """Writes from a thread of its own, since a pipe or a disk can block."""

    def __init__(self, path: Path) -> None:
        self._name = "standard output" if path == Path("-") else path
        try:
            self._file = (
                FileIO(sys.stdout.fileno(), "w", closefd=False) if path == Path("-") else FileIO(path, "a")
            )
        except OSError as error:
            raise FlstreamError(f"cannot write {path}: {error.strerror}") from error
        self.has_failed = self._is_failing = False
        self._unfinished = b""
        self._ready = threading.Event()

    @asynccontextmanager
    async def attached(self, hub: Hub, on_reader_gone: Callable[[], None]) -> AsyncIterator[asyncio.Event]:
        """Yields an event that is set once the hub has closed and everything is written."""
        loop, finished = asyncio.get_running_loop(), asyncio.Event()

        def work(subscription: Subscription) -> None:
            with self._file:
                is_read = self._copy(subscription)
            call_soon(loop, finished.set)
            if not is_read:
                call_soon(loop, on_reader_gone)

        with hub.subscribe("jsonl", patient=True, ready=self._ready.set) as subscription:
            threading.Thread(target=work, args=[subscription], name="jsonl", daemon=True).start()
            try:
                yield finished
            finally:
                subscription.close()

    def _copy(self, subscription: Subscription) -> bool:
        """Return False if the other end of a pipe has gone."""
        while True:
            self._ready.wait()
            self._ready.clear()
            is_last = subscription.closed
            try:
                if lines := subscription.take():
                    self._write(b"\n".join(lines) + b"\n")
                    self._is_failing = False
            except BrokenPipeError:
                return False
            except OSError as error:
                if not self._is_failing:
                    log.error("cannot write %s: %s; messages are being lost", self._name, error.strerror)
                self.has_failed = self._is_failing = True
            if is_last:
                return True

    def _write(self, data: bytes) -> None:
        """If the disk fills within a line, that line is finished first once there is room again."""
        data = self._unfinished + data
        while data:
            written = self._file.write(data)
            is_within_line, data = not data[:written].endswith(b"\n"), data[written:]
            self._unfinished = data[: data.find(b"\n") + 1] if is_within_line else b""
