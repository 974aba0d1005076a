"""Opens the listening sockets, with errors that say what to do."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flstream.errors import FlstreamError

BACKLOG = 1024
# The kernel would otherwise grow it to megabytes, all of it old news for a slow subscriber.
SEND_BUFFER_BYTES = 1 << 17


def tcp_listener(host: str, port: int, flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, UnicodeError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise FlstreamError(
                f"port {port} is already in use on {host}; choose another with {flag}"
            ) from error
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise FlstreamError(f"cannot listen on {host} port {port}: {cause}") from error
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    return listener


@contextmanager
def unix_listener(path: Path) -> Iterator[socket.socket]:
    """A socket that only this user can open. One left behind by a crash is replaced."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as probe:
                    if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                        path.unlink()
            listener.bind(str(path))
        except OSError as error:
            cause = "it is already in use" if error.errno == errno.EADDRINUSE else error.strerror or error
            raise FlstreamError(f"cannot listen on {path}: {cause}") from error
        try:
            # Nobody can connect before `listen`.
            path.chmod(0o600)
            listener.listen(BACKLOG)
            yield listener
        finally:
            path.unlink(missing_ok=True)
