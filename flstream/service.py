"""An engine with its outputs, from opening the ports to a clean end."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from flstream.config import Config
from flstream.engine import Engine
from flstream.outputs.access import Access
from flstream.outputs.jsonl import JsonlWriter
from flstream.outputs.listeners import BACKLOG, tcp_listener, unix_listener
from flstream.outputs.sockets import LineServer
from flstream.outputs.web import WebServer

log = logging.getLogger(__name__)

# How long subscribers get to take their last messages.
FLUSH_SECONDS = 0.3


class Service:
    """Entering it opens the ports and files, so that a mistake shows before the slow warm-up."""

    def __init__(self, config: Config) -> None:
        self.engine = Engine(config)
        self.access = Access(config.server)
        self.line_listeners: list[socket.socket] = []
        self._config = config
        self._jsonl: JsonlWriter | None = None
        self._stopped = asyncio.Event()

    def __enter__(self) -> Self:
        server = self._config.server
        with ExitStack() as opened:
            self._http = opened.enter_context(tcp_listener(server.host, server.port, "--port"))
            if server.tcp_port is not None:
                self.line_listeners.append(
                    opened.enter_context(tcp_listener(server.host, server.tcp_port, "--tcp"))
                )
            if server.unix_socket is not None:
                self.line_listeners.append(opened.enter_context(unix_listener(server.unix_socket)))
            if self._config.jsonl is not None:
                self._jsonl = JsonlWriter(self._config.jsonl)
            self.engine.warm_up()
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @property
    def url(self) -> str:
        return f"http://{_address(self._http)}/"

    @property
    def has_failed(self) -> bool:
        return bool(self.engine.failures or (self._jsonl and self._jsonl.has_failed))

    def stop(self) -> None:
        self._stopped.set()
        self.engine.stop()

    async def run(self) -> None:
        async with AsyncExitStack() as outputs:
            await outputs.enter_async_context(self._web())
            await outputs.enter_async_context(self._lines())
            if self._jsonl:
                written = await outputs.enter_async_context(self._jsonl.attached(self.engine.hub, self.stop))
                outputs.push_async_callback(self._finish_writing, written)
            await self.engine.run()

    async def _finish_writing(self, written: asyncio.Event) -> None:
        """A run that ends by itself waits for a slow reader; one that is told to stop does not."""
        waits = [asyncio.create_task(event.wait()) for event in (written, self._stopped)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(waits[:1], timeout=FLUSH_SECONDS)
        for task in waits:
            task.cancel()

    @asynccontextmanager
    async def _web(self) -> AsyncIterator[None]:
        server = WebServer(self.engine, self.access, self._config.server.max_subscribers)
        # aiohttp logs a traceback for each malformed request, and would log tokens in URLs.
        logging.getLogger("aiohttp.server").addFilter(_is_server_fault)
        runner = web.AppRunner(
            server.app, access_log=None, handler_cancellation=True, shutdown_timeout=FLUSH_SECONDS / 2
        )
        await runner.setup()
        try:
            await web.SockSite(runner, self._http, backlog=BACKLOG).start()
            log.info(
                "live page: %s%s", self.url, f"?token={self.access.token}" * self.access.is_token_generated
            )
            yield
        finally:
            await runner.cleanup()

    @asynccontextmanager
    async def _lines(self) -> AsyncIterator[None]:
        lines = LineServer(self.engine, self.access, self._config.server.max_subscribers)
        servers = [await lines.listen(listener) for listener in self.line_listeners]
        for listener in self.line_listeners:
            log.info(
                "JSON lines: %s://%s",
                "unix" if listener.family == socket.AF_UNIX else "tcp",
                _address(listener),
            )
        try:
            yield
        finally:
            for server in servers:
                server.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*lines.connections), FLUSH_SECONDS)


def _address(listener: socket.socket) -> str:
    address = listener.getsockname()
    if listener.family == socket.AF_UNIX:
        return str(address)
    return (
        f"[{address[0]}]:{address[1]}" if listener.family == socket.AF_INET6 else f"{address[0]}:{address[1]}"
    )


def _is_server_fault(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
