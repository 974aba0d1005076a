"""Small cameras on loopback that misbehave in ways that a real server will not."""

import asyncio
import re
import struct
from contextlib import asynccontextmanager, suppress

import cv2
import numpy as np

SDP = (
    b"v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=x\r\nt=0 0\r\n"
    b"m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:t\r\n"
)


@asynccontextmanager
async def camera(behaviour):
    """Yields the server, with its `port` and the number of `connections` so far."""
    tasks = set()

    async def serve(reader, writer):
        server.connections += 1
        tasks.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await behaviour(reader, writer)
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    server.connections, server.port = 0, server.sockets[0].getsockname()[1]
    try:
        yield server
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)


async def silent(reader, writer):
    await reader.read()


def rtsp(units):
    """Sends these H.264 units once playing, and then only RTCP reports: a frozen encoder."""

    async def behaviour(reader, writer):
        method = b""
        while method != b"PLAY":
            request = await reader.readuntil(b"\r\n\r\n")
            method, body = request.split()[0], SDP * request.startswith(b"DESCRIBE")
            sequence = re.search(rb"CSeq: (\d+)", request)[1]
            headers = (
                b"Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\nContent-Length: %d"
                % len(body)
            )
            writer.write(b"RTSP/1.0 200 OK\r\nCSeq: %s\r\n%s\r\n\r\n%s" % (sequence, headers, body))
        stamp = 0
        for number, unit in enumerate(units):
            packet = struct.pack(">BBHII", 0x80, 96, number, stamp, 1) + unit
            writer.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            if unit[0] & 31 in (1, 5):
                stamp += 3000
                await asyncio.sleep(0.005)
        while True:
            writer.write(struct.pack(">cBHBBHI20x", b"$", 1, 28, 0x80, 200, 6, 1))
            await writer.drain()
            await asyncio.sleep(0.02)

    return behaviour


def mjpeg(login=None):
    async def behaviour(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        if login and login not in request:
            writer.write(b'HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm="c"\r\nContent-Length: 0\r\n\r\n')
            return
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=cut\r\n\r\n")
        jpeg = cv2.imencode(".jpg", np.zeros((120, 160, 3), np.uint8))[1].tobytes()
        while True:
            writer.write(
                b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
            )
            await writer.drain()
            await asyncio.sleep(0.03)

    return behaviour
