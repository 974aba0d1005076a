import asyncio
import base64
import json
import logging
import re
import signal
import subprocess
import threading

import psutil
import pytest
from aiohttp import test_utils, web
from prometheus_client import generate_latest

import fake_cameras
import flstream
from flstream.demo import CLIP
from rtsp_server import RtspServer, free_port
from support import (
    assert_every_frame_is_accounted_for,
    frames_arrive,
    make_clip,
    metric,
    require,
    serving,
    until,
)

PASSWORD = "p@ss:w#rd/50%+"


@pytest.fixture
def units(tmp_path):
    """The NAL units of 30 small frames, with a keyframe in every ten."""
    data = make_clip(tmp_path / "raw.h264", 30, (32, 32)).read_bytes()
    return [unit for unit in re.split(b"\0?\0\0\1", data) if unit]


def camera_of(service, name="a"):
    return service.engine.cameras[name]


async def test_people_are_found_in_an_rtsp_stream(rtsp, person):
    rtsp.publish(CLIP, "street")
    messages = flstream.stream(rtsp.url("street"), models=["person"])
    message = await anext(messages)
    await messages.aclose()
    assert (message["camera"], message["source"]) == ("127.0.0.1-street", rtsp.url("street"))
    assert len(message["detections"]) >= 2


async def test_rtmp_and_h265(rtsp, clip, tmp_path):
    rtsp.publish(clip, "h264")
    rtsp.publish(make_clip(tmp_path / "hevc.mp4", codec="libx265"), "h265")
    async with serving({"a": f"rtmp://127.0.0.1:{rtsp.rtmp_port}/h264", "b": rtsp.url("h265")}) as service:
        await frames_arrive(service, "a")
        await frames_arrive(service, "b")


async def test_rtsps(tmp_path, clip):
    require("mediamtx", "ffmpeg", "openssl")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=camera"]
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"rtspServerKey": str(key), "rtspServerCert": str(certificate), "rtspsAddress": f"127.0.0.1:{port}"}
    with RtspServer(tmp_path, rtspEncryption="optional", **tls) as server:
        server.publish(clip, "a")
        url = f"rtsps://127.0.0.1:{port}/a"
        async with serving({"a": url, "strict": {"source": url, "ffmpeg": {"tls_verify": 1}}}) as service:
            await frames_arrive(service, "a")
            await until(lambda: camera_of(service, "strict").state == "down")


async def test_cameras_that_are_down_or_die_come_back_while_another_carries_on(rtsp, clip, tmp_path):
    rtsp.publish(clip, "steady")
    dying = rtsp.publish(clip, "dying")
    async with serving({name: rtsp.url(name) for name in ("steady", "dying", "late")}) as service:
        await frames_arrive(service, "dying")
        await until(lambda: "no stream at this path" in (camera_of(service, "late").error or ""))
        dying.kill()
        await until(lambda: metric(service, "camera_up", camera="dying") == 0)
        await frames_arrive(service, "steady")
        larger = make_clip(tmp_path / "larger.mp4", size=(320, 240))
        for name in ("dying", "late"):
            await asyncio.to_thread(rtsp.publish, larger, name)
            await frames_arrive(service, name)
        assert service.engine.hub.latest["dying"].message["width"] == 320
        assert service.engine.health()["status"] == "ok"
    assert metric(service, "reconnects_total", camera="steady") == 0
    assert metric(service, "reconnects_total", camera="dying") >= 1
    assert_every_frame_is_accounted_for(service)


async def test_a_camera_that_falls_silent_times_out_and_returns(rtsp, clip):
    publisher = rtsp.publish(clip, "a")
    async with serving({"a": {"source": rtsp.url("a"), "timeout": 1}}) as service:
        await frames_arrive(service, "a")
        publisher.send_signal(signal.SIGSTOP)
        await until(lambda: "timed out" in (camera_of(service).error or ""))
        publisher.send_signal(signal.SIGCONT)
        await frames_arrive(service, "a")


@pytest.mark.parametrize("scheme", ["rtsp", "http", "rtmp"])
async def test_a_camera_that_never_answers_is_retried_and_reported_once(scheme, caplog):
    async with fake_cameras.camera(fake_cameras.silent) as server:
        async with serving({"a": {"source": f"{scheme}://127.0.0.1:{server.port}/a/b", "timeout": 0.3}}):
            await until(lambda: server.connections >= 3)
    assert caplog.text.count("timed out: no video for 0.3 s") == 1


async def test_a_frozen_camera_that_still_sends_reports_times_out(units):
    async with fake_cameras.camera(fake_cameras.rtsp(units)) as server:
        async with serving({"a": {"source": f"rtsp://127.0.0.1:{server.port}/", "timeout": 0.5}}) as service:
            await until(lambda: server.connections >= 3)
            assert metric(service, "frames_processed_total") > 10


async def test_stopping_during_a_blocked_read_leaks_nothing(units):
    async def start_and_stop():
        async with serving({"a": {"source": f"rtsp://127.0.0.1:{server.port}/", "timeout": 600}}) as service:
            await frames_arrive(service, "a", 1)
            await asyncio.sleep(0.03)

    async with fake_cameras.camera(fake_cameras.rtsp(units[:8])) as server:
        await start_and_stop()
        descriptors = psutil.Process().num_fds()
        for _ in range(100):
            await start_and_stop()
    await until(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("camera")])
    assert psutil.Process().num_fds() <= descriptors


async def test_frames_after_damage_are_dropped_until_the_next_keyframe(units):
    pictures = [at for at, unit in enumerate(units) if unit[0] & 31 in (1, 5)]
    units[pictures[10]] = units[pictures[10]][:200]
    async with fake_cameras.camera(fake_cameras.rtsp(units)) as server:
        camera = {"source": f"rtsp://127.0.0.1:{server.port}/", "queue": {"size": 100}}
        async with serving({"a": camera}) as service:
            await until(lambda: metric(service, "frames_total") >= 28)
    assert metric(service, "frames_dropped_total", reason="corrupt") == 10


@pytest.mark.parametrize(
    ("login", "keys"),
    [
        (f"first.last:{PASSWORD}@", {}),
        ("first.last:p%40ss%3Aw%23rd%2F50%25%2B@", {}),
        ("", {"username": "first.last", "password": PASSWORD}),
    ],
)
async def test_an_awkward_password_logs_in_and_is_shown_nowhere(login, keys, caplog):
    caplog.set_level(logging.DEBUG)
    expected = base64.b64encode(f"first.last:{PASSWORD}".encode())
    async with fake_cameras.camera(fake_cameras.mjpeg(expected)) as server:
        cameras = {
            "a": {"source": f"http://{login}127.0.0.1:{server.port}/video", **keys},
            "down": {"source": f"rtsp://{login}127.0.0.1:{free_port()}/?user=first.last&pwd=hunter2", **keys},
        }
        async with serving(cameras) as service:
            await frames_arrive(service, "a")
            await until(lambda: "connection refused" in (camera_of(service, "down").error or ""))
            engine = service.engine
            shown = json.dumps([engine.health(), engine.hub.latest["a"].message])
    shown += caplog.text + generate_latest(engine.metrics.registry).decode()
    assert not re.search("first.last|p@ss|p%40ss|rd/50|hunter2", shown)


async def test_rtsp_login_and_a_wrong_password(tmp_path, clip, caplog):
    require("mediamtx", "ffmpeg")
    with RtspServer(tmp_path, {"a.b": "p@ss#+"}) as server:
        server.publish(clip, "a")
        async with serving(
            {"a": server.url("a", "a.b:p@ss#+"), "wrong": server.url("a", "a.b:nope")}
        ) as service:
            await until(lambda: camera_of(service, "wrong").state == "down")
            await frames_arrive(service, "a", 45)
    assert "refused the user name or password" in caplog.text
    assert metric(service, "reconnects_total") == 0


async def test_a_recording_on_a_web_server_is_read_like_a_file(clip):
    app = web.Application()
    app.router.add_static("/", clip.parent)
    async with test_utils.TestServer(app) as server:
        url = str(server.make_url(f"/{clip.name}"))
        assert [message["frame"] async for message in flstream.stream(url, models=[])] == list(range(60))


async def test_fragmented_mp4_with_no_length_is_live_and_its_flapping_is_logged_once(tmp_path, caplog):
    data = make_clip(tmp_path / "a.mp4", movflags="frag_keyframe+empty_moov").read_bytes()

    async def behaviour(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + data)
        await writer.drain()

    async with fake_cameras.camera(behaviour) as server:
        async with serving({"a": f"http://127.0.0.1:{server.port}/a.mp4"}) as service:
            await until(lambda: metric(service, "reconnects_total") >= 3)
    assert metric(service, "frames_total") >= 120
    assert caplog.text.count("retrying") == 1
