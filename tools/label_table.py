"""Print the rows of the table in docs/classifiers.md. It takes 40 minutes on two cores.

    python tools/label_table.py DATA [WORD]

DATA has caltech101, scene15, parking and voc07, each with train/ and test/. WORD picks the rows that hold it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import flstream
from flstream.bench import cpu_ms
from flstream.images import IMAGE_SUFFIXES, files_under, read_image

SCENES, BOTH = ("scene15",), ("scene15", "caltech101")
VARIANTS = (
    "--features sift",
    "--features hog",
    "--no-root",
    "--position 0",
    "--clustering kmeans",
    "--clustering hierarchical",
    "--pyramid 1x1",
    "--pyramid 1-2-4",
    "--pooling average",
    "--pooling max",
    "--no-intra",
    "--power 0.5",
    "--no-augment",
    "--no-cell-weights",
    "--wccn 0",
    "--solver sgd",
)
ROWS = {
    "": (*BOTH, "parking"),
    "--preset best": BOTH,
    "--preset fast": BOTH,
    **{f"--coding {coding}": BOTH for coding in ("vq", "llc", "lcc", "sv", "fisher")},
    "--coding llc --exact": BOTH,
    "--coding fisher --exact": SCENES,
    **{f"--preset fast {variant}": SCENES for variant in VARIANTS},
    "--preset fast --multi-label": ("voc07",),
    "--preset fast --multi-label --universum 0": ("voc07",),
}
TIMED_PICTURES = 60


def measure(data: Path, flags: str, model: Path) -> dict[str, float]:
    command, started = [sys.executable, "-m", "flstream"], time.perf_counter()
    training = subprocess.Popen(
        [*command, "train", "classifier", data / "train", "-o", model, *flags.split()],
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(training.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        raise RuntimeError(f"training on {data} with {flags!r} failed")
    report = subprocess.run(
        [*command, "eval", model, data / "test", "--json"], capture_output=True, check=True
    )
    paths = list(files_under(data / "test", IMAGE_SUFFIXES))
    loaded = flstream.load(model)
    loaded.warm_up()
    times = [cpu_ms(loaded, read_image(path)) for path in paths[:: len(paths) // TIMED_PICTURES]]
    return {
        **json.loads(report.stdout)["(mean)"],
        "training_s": round(seconds),
        "training_gb": round(usage.ru_maxrss / 1e6, 1),
        "picture_ms": round(statistics.median(times), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("word", nargs="?", default="")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for flags, names in ROWS.items():
            for name in (name for name in names if arguments.word in f"{name} {flags}"):
                figures = measure(arguments.data / name, flags, Path(folder, "model.safetensors"))
                print(json.dumps({"flags": flags, "data": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
