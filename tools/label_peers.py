"""Time classifiers beside VLFeat and BLAS, on one thread, at 640x480.

    python tools/label_peers.py CLASS_FOLDERS FRAMES

Each coder is trained on CLASS_FOLDERS, with SIFT at step 4 and bins 4, 6, 8, and timed from the BGR frame
to its label. The peers are timed only to their sums over the whole picture, with no pyramid or scoring.
FRAMES is a folder of pictures or a video.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import vlfeat_peer
from flstream.bench import TILE
from flstream.model import Model
from flstream_plugins.classification.dataset import read_examples
from flstream_plugins.classification.training.job import train
from flstream_plugins.classification.training.recipe import choose_recipe
from timing import read_frames, time_in_turn

FRAMES = 15
CODERS: dict[str, dict[str, Any]] = {
    "vq": {"coding": "vq", "codebook": 1024},
    "llc": {"coding": "llc", "codebook": 1024},
    "llc, no pca": {"coding": "llc", "codebook": 1024, "pca": 0},
    "lcc": {"coding": "lcc"},
    "lcc 1024x256": {"coding": "lcc", "codebook": "1024x256", "pyramid": "1x1,2x2,3x1"},
    "sv": {"coding": "sv", "codebook": 256},
    "fisher": {"coding": "fisher", "codebook": 256},
    "fisher, pca 80": {"coding": "fisher", "codebook": 256, "pca": 80},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("classes", type=Path)
    parser.add_argument("frames", type=Path)
    arguments = parser.parse_args()
    examples, sift = read_examples(arguments.classes, False, ()), vlfeat_peer.DenseSift(*TILE)
    runners: dict[str, Callable[[np.ndarray], Any]] = {
        "peer llc": vlfeat_peer.Llc(sift),
        "peer fisher": vlfeat_peer.Fisher(sift),
    }
    for name, flags in CODERS.items():
        recipe = choose_recipe(None, {"name": name, "max_side": TILE[0], "harden": False, **flags}, 0)
        runners[name] = Model(*train(examples, recipe, [], Path()))
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        times = time_in_turn(runners, read_frames(arguments.frames, FRAMES), turn=5)
    print(json.dumps({"blas": sorted({str(pool.get("architecture")) for pool in threadpool_info()})}))
    medians = {name: float(np.median(own)) for name, own in times.items()}
    for name, ms in medians.items():
        peer = medians["peer fisher" if "fisher" in name else "peer llc"]
        print(json.dumps({"name": name, "ms": round(ms, 1), "speed_up": round(peer / ms, 1)}))


if __name__ == "__main__":
    main()
