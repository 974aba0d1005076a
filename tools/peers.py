"""Time the `person` model beside YOLOX-nano, on one thread, frame by frame in turn.

    python tools/peers.py yolox_nano.onnx VIDEO_OR_FOLDER

Needs the `peers` extra. Frames are scaled to 640x480 first. flstream is timed from the BGR frame
to its final boxes; the network only up to its raw output, so slow box decoding cannot flatter us.
"""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import onnx
import onnxruntime

import flstream
from flstream.bench import TILE, cpu_ms
from flstream.images import IMAGE_SUFFIXES, files_under, read_image
from flstream.picture import VideoPicture
from flstream.sources.source import Source
from flstream.sources.video import Video

INPUT_WIDTH, INPUT_HEIGHT = 320, 256
LETTERBOX_GREY = 114
# Each runs this many frames in a row, so that neither finds its caches emptied by the other.
TURN = 20


def yolox(path: Path) -> Callable[[np.ndarray], Any]:
    graph = onnx.load(path)
    (images,) = graph.graph.input
    _, _, height, width = images.type.tensor_type.shape.dim
    height.dim_value, width.dim_value = INPUT_HEIGHT, INPUT_WIDTH
    del graph.graph.value_info[:]
    graph.graph.output[0].type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
    tensor = np.full((1, 3, INPUT_HEIGHT, INPUT_WIDTH), LETTERBOX_GREY, np.float32)

    def run(frame: np.ndarray) -> Any:
        small = cv2.resize(frame, (INPUT_WIDTH, INPUT_WIDTH * TILE[1] // TILE[0]))
        tensor[0, :, : len(small)] = small.transpose(2, 0, 1)
        return session.run(None, {images.name: tensor})

    return run


def read_frames(path: Path) -> list[np.ndarray]:
    if path.is_dir():
        return [cv2.resize(read_image(file), TILE) for file in files_under(path, IMAGE_SUFFIXES)]
    with Video(Source.file(path)) as video:
        return [cv2.resize(VideoPicture(frame).bgr, TILE) for frame in video.frames()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("yolox", type=Path)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--model", default="person")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    frames = read_frames(arguments.frames)
    runners: dict[str, Callable[[np.ndarray], Any]] = {
        "flstream": flstream.load(arguments.model),
        "yolox_nano_320": yolox(arguments.yolox),
    }
    times: dict[str, list[float]] = {name: [] for name in runners}
    for start in range(0, len(frames), TURN):
        for name, run in runners.items():
            run(frames[start - 1])
            times[name] += [cpu_ms(run, frame) for frame in frames[start : start + TURN]]
    ours, theirs = (np.median(values) for values in times.values())
    report = {
        f"{name}_ms": np.percentile(values, [50, 99]).round(2).tolist() for name, values in times.items()
    }
    print(
        json.dumps(
            {"frames": len(frames), "percentiles": [50, 99], **report, "speed_up": round(theirs / ours, 2)}
        )
    )


if __name__ == "__main__":
    main()
