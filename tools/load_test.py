"""Run many RTSP cameras through `flstream run`, and report drops, latency, CPU and memory.

    python tools/load_test.py VIDEO [--cameras 24] [--seconds 60]

Needs mediamtx, ffmpeg and the `peers` extra. Every camera has a publisher of its own, on loopback,
and they share the machine with the engine. One subscriber reads every message.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from flstream import client
from rtsp_server import RtspServer, free_port

SETTLE_SECONDS = 8
RUN = [sys.executable, "-m", "flstream", "run"]


def totals(url: str) -> Counter[str]:
    with urlopen(f"{url}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    sums: Counter[str] = Counter()
    for sample in (sample for family in families for sample in family.samples):
        sums[sample.name.removeprefix("flstream_")] += sample.value  # type: ignore[assignment]
    return sums


async def latencies(url: str, seconds: float) -> list[float]:
    found, deadline = [], time.monotonic() + seconds
    async with aclosing(client.messages(url, {}, None)) as lines:
        while time.monotonic() < deadline:
            found.append(json.loads(await anext(lines))["latency_ms"])
    return found


def measure(sources: Sequence[str], seconds: float) -> dict[str, float]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with psutil.Popen([*RUN, *sources, "--port", str(port)], stderr=subprocess.DEVNULL) as engine:
        try:
            time.sleep(SETTLE_SECONDS)
            before = totals(url)
            delays = asyncio.run(latencies(url, seconds))
            after, memory = totals(url), engine.memory_info().rss
        finally:
            engine.terminate()
    change = after - before
    figures = {
        "cameras_up": after["camera_up"],
        "frames_per_second": change["frames_total"] / seconds,
        "dropped_percent": 100 * change["frames_dropped_total"] / change["frames_total"],
        **{f"latency_p{rank}_ms": np.percentile(delays, rank) for rank in (50, 99)},
        "cpu_ms_per_frame": 1000 * change["process_cpu_seconds_total"] / change["frames_total"],
        "memory_mb": memory / 1e6,
    }
    return {name: round(float(value), 2) for name, value in figures.items()}


def seconds_to_first_detection(source: str) -> float:
    started = time.perf_counter()
    command = [*RUN, source, "--port", "0", "--jsonl", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as engine:
        next(line for line in engine.stdout or () if json.loads(line)["detections"])
        elapsed = time.perf_counter() - started
        engine.terminate()
    return round(elapsed, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path, help="H.264, with people in its first frame")
    parser.add_argument("--cameras", type=int, default=24)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    starts = sorted(seconds_to_first_detection(str(arguments.video)) for _ in range(5))
    paths = [f"camera{number}" for number in range(arguments.cameras)]
    with tempfile.TemporaryDirectory() as folder, RtspServer(Path(folder)) as server:
        for path in paths:
            server.publish(arguments.video, path)
        one = measure([server.url(paths[0])], arguments.seconds / 6)
        many = measure([server.url(path) for path in paths], arguments.seconds)
    added = round((many["memory_mb"] - one["memory_mb"]) / max(1, arguments.cameras - 1), 1)
    print(
        json.dumps(
            {"first_detection_s": starts[2], "one": one, "all": many, "mb_per_added_camera": added}, indent=2
        )
    )


if __name__ == "__main__":
    main()
