"""Real RTSP and RTMP cameras on loopback, for tests and benchmarks: MediaMTX, fed by ffmpeg."""

import json
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Self

START_SECONDS = 15


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class RtspServer:
    def __init__(self, folder: Path, readers: dict[str, str] | None = None, **settings: Any) -> None:
        """`readers` maps user names to passwords; without it, anyone may read."""
        self.rtsp_port, self.rtmp_port = free_port(), free_port()
        self.log = folder / "mediamtx.log"
        self._config = folder / "mediamtx.yml"
        self._processes: list[subprocess.Popen[bytes]] = []
        users = [
            {"user": user, "pass": password, "permissions": [{"action": "read"}]}
            for user, password in (readers or {"any": ""}).items()
        ]
        config = {
            "rtspAddress": f"127.0.0.1:{self.rtsp_port}",
            "rtspTransports": ["tcp"],
            "rtmpAddress": f"127.0.0.1:{self.rtmp_port}",
            **dict.fromkeys(("hls", "webrtc", "srt"), False),
            "authInternalUsers": [{"user": "any", "permissions": [{"action": "publish"}]}, *users],
            "paths": {"all_others": None},
        }
        self._config.write_text(json.dumps(config | settings))

    def __enter__(self) -> Self:
        with self.log.open("w") as log:
            self._processes.append(subprocess.Popen(["mediamtx", self._config], stdout=log, stderr=log))
        self._wait_for("[RTMP]", 1)
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def url(self, path: str, login: str = "") -> str:
        return f"rtsp://{login + '@' if login else ''}127.0.0.1:{self.rtsp_port}/{path}"

    def publish(self, video: Path, path: str) -> subprocess.Popen[bytes]:
        """Play `video` in a loop at `path`. Kill the returned process to take that camera away."""
        notice = f"is publishing to path '{path}'"
        earlier = self.log.read_text().count(notice)
        play = ["-v", "fatal", "-nostdin", "-re", "-stream_loop", "-1", "-i", str(video), "-c", "copy"]
        process = subprocess.Popen(["ffmpeg", *play, "-rtsp_transport", "tcp", "-f", "rtsp", self.url(path)])
        self._processes.append(process)
        self._wait_for(notice, earlier + 1)
        return process

    def _wait_for(self, text: str, times: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.log.read_text().count(text) < times:
            if time.monotonic() > deadline:
                self.__exit__()
                raise TimeoutError(f"MediaMTX never logged {text!r}:\n{self.log.read_text()}")
            time.sleep(0.02)
