"""One open video, from opening to closing on one thread."""

import socket
import time
from collections.abc import Iterator
from typing import Self
from urllib.parse import urlsplit

import av
from av.video.frame import VideoFrame

from flstream.errors import FlstreamError
from flstream.parallel import usable_cores
from flstream.picture import MAX_PIXELS
from flstream.sources.source import Source

# One thread has the least delay and cost, but cannot keep up with larger pictures.
MOST_PIXELS_ON_ONE_THREAD = 2560 * 1440
DECODER_THREADS = 4
# A recording may end this much before its stated length, through edit lists or a long last frame.
LENGTH_TOLERANCE_SECONDS = 1.0


class LoginRefused(FlstreamError):
    pass


def timed_out(source: Source) -> FlstreamError:
    return FlstreamError(f"{source.name}: timed out: no video for {source.timeout or 0:g} s")


def explained(source: Source, error: av.FFmpegError) -> FlstreamError:
    """Word an error for the user. FFmpeg's own text holds the URL, password and all."""
    if isinstance(error, av.error.HTTPUnauthorizedError | av.error.HTTPForbiddenError):
        return LoginRefused(f"{source.name}: the camera refused the user name or password")
    if isinstance(error, av.error.ExitError | TimeoutError):
        return timed_out(source)
    if isinstance(error, av.error.HTTPNotFoundError):
        cause = "the server has no stream at this path"
    elif isinstance(error, av.error.InvalidDataError | av.error.EOFError):
        cause = (
            "not a video, or truncated or damaged"
            if source.kind == "file"
            else "the reply is not a video stream"
        )
    else:
        cause = _unknown_host(source) or str(error.strerror).lower()
    return FlstreamError(f"{source.name}: {cause}")


def _unknown_host(source: Source) -> str | None:
    """FFmpeg reports a failed look-up as a plain I/O error."""
    try:
        if source.kind == "network":
            socket.getaddrinfo(urlsplit(source.name).hostname or "", None)
    except (OSError, ValueError):
        return "the host name is not known"
    return None


class Video:
    def __init__(self, source: Source) -> None:
        self.source = source
        source.check_present()
        timeout, started = (source.timeout, None) if source.timeout else None, time.monotonic()
        try:
            self.container = av.open(
                source.target,
                "r",
                source.format,
                dict(source.options),
                metadata_errors="replace",
                timeout=timeout,
            )
        except av.FFmpegError as error:
            # RTSP reports an interrupted reply as invalid data.
            is_late = source.timeout and time.monotonic() - started >= source.timeout
            raise (timed_out(source) if is_late else explained(source, error)) from None
        stream = self.container.streams.best("video")
        # FFmpeg would draw a text file as ANSI art.
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None or self.format == "tty":
            self.container.close()
            raise FlstreamError(f"{source.name}: holds no video that can be decoded")
        self._stream, decoder = stream, stream.codec_context
        decoder.options = {"max_pixels": str(MAX_PIXELS)}
        is_large = decoder.width * decoder.height > MOST_PIXELS_ON_ONE_THREAD
        decoder.thread_count = min(DECODER_THREADS, usable_cores()) if is_large else 1
        decoder.thread_type = "AUTO"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    @property
    def format(self) -> str:
        return self.container.format.name

    @property
    def is_recording(self) -> bool:
        """Whether it has an end: a file, on disk or on a web server."""
        has_length = bool(self.container.duration) and not self.format.endswith(("_pipe", "image2"))
        return self.source.kind == "file" or (self.source.name.startswith("http") and has_length)

    @property
    def frame_interval(self) -> float:
        return 1 / float(self._stream.guessed_rate or 25)

    def packets(self) -> Iterator[av.Packet]:
        """The video's packets, then an empty one that drains the decoder."""
        first = last = None
        try:
            for packet in self.container.demux(self._stream):
                if packet.size:
                    first, last = first or packet, packet
                yield packet
        except av.FFmpegError as error:
            raise explained(self.source, error) from None
        if self.is_recording:
            self._check_whole(first, last)

    def _check_whole(self, first: av.Packet | None, last: av.Packet | None) -> None:
        stream, name = self._stream, self.source.name
        if first is None or last is None:
            raise FlstreamError(f"{name}: truncated: it holds no frames")
        if last.is_corrupt:
            raise FlstreamError(f"{name}: truncated: its last frame is incomplete")
        tick = float(stream.time_base or 0)
        if self.format == "avi":
            stated = stream.frames * tick  # For a short AVI, FFmpeg shortens `duration` to match.
        elif stream.duration:
            stated = stream.duration * tick
        else:
            stated = (self.container.duration or 0) / av.time_base * (len(self.container.streams) == 1)
        end = last.pts if last.pts is not None else last.dts
        if end is not None:
            length = (end + (last.duration or 0) - min(first.pts or 0, 0)) * tick
            if length < stated - LENGTH_TOLERANCE_SECONDS:
                raise FlstreamError(f"{name}: truncated: it ends after {length:.1f} of {stated:.1f} s")

    @staticmethod
    def decode(packet: av.Packet) -> list[VideoFrame] | None:
        """The frames that this packet completes, or None if it is damaged."""
        try:
            return packet.decode()
        except av.FFmpegError:
            return None

    def frames(self) -> Iterator[VideoFrame]:
        """Every frame that can be decoded, and then an error if any could not."""
        damaged = 0
        for packet in self.packets():
            decoded = self.decode(packet)
            damaged += decoded is None
            yield from decoded or ()
        if damaged:
            raise FlstreamError(f"{self.source.name}: damaged: {damaged} of its frames cannot be decoded")
