import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from flstream.colour import bgr_to_yuv


@pytest.mark.parametrize("shape", [(1, 1), (2, 31), (5, 32), (48, 64), (33, 101)])
def test_colour_conversion_agrees_with_opencv(rng, shape):
    half = [(side + 1) // 2 for side in shape]
    even = rng.integers(0, 256, (*half, 3), np.uint8).repeat(2, 0).repeat(2, 1)
    luma, chroma = np.split(cv2.cvtColor(even, cv2.COLOR_BGR2YUV_I420).astype(int), [len(even)])
    expected = luma[: shape[0], : shape[1]], *chroma.reshape(2, *half)
    for plane, exact in zip(bgr_to_yuv(even[: shape[0], : shape[1]]), expected, strict=True):
        assert plane.shape == exact.shape
        assert abs(plane - exact).max() <= 1


def test_a_cached_kernel_is_rebuilt_when_one_that_it_calls_changes(tmp_path):
    head = "from flstream.jit import kernel\n"
    (tmp_path / "outer.py").write_text(
        f"{head}from inner import value\n@kernel\ndef twice(): return 2 * value()"
    )
    runs = []
    for value in (1, 1, 200):
        (tmp_path / "inner.py").write_text(f"{head}@kernel\ndef value(): return {value}")
        script = "import outer; print(outer.twice(), len(outer.twice.stats.cache_hits))"
        runs.append(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split())
    assert runs == [["2", "0"], ["2", "1"], ["400", "0"]]


def test_a_cpu_with_only_its_baseline_instructions_finds_the_same(tmp_path, street, person):
    """This is also a first start, so it must say that it is compiling."""
    cv2.imwrite(tmp_path / "a.png", street)
    baseline = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "flstream", "predict", "person", tmp_path / "a.png"]
    result = subprocess.run(command, env=os.environ | baseline, capture_output=True, text=True, check=True)
    boxes = [found["box"] for found in json.loads(result.stdout)["detections"]]
    assert np.array(boxes) == pytest.approx(person(street).boxes, abs=0.06)
    assert result.stderr.count("compiling") == 1
