from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import flstream
from flstream_plugins.detection.boxes import overlaps

# Model-labelled, by YOLOX-nano: the five clearest people in the demo clip's first frame.
PEOPLE = np.array(
    [
        [468, 106, 487, 163],
        [425, 178, 450, 247],
        [487, 106, 509, 164],
        [540, 109, 564, 170],
        [311, 153, 334, 217],
    ],
    float,
)


def found_share(detections, zoom=1):
    return (overlaps(PEOPLE * zoom, detections.boxes).max(1, initial=0) > 0.5).mean()


def test_it_finds_the_people_and_little_else(person, street):
    found = person(street)
    assert found_share(found) == 1
    assert len(found) <= len(PEOPLE) + 3
    assert found.labels == ["person"] * len(found)
    assert found.scores.tolist() == sorted(found.scores, reverse=True)
    assert 0.5 <= found.scores.min() <= found.scores.max() <= 1


def test_it_finds_them_in_dim_noisy_grey(person, street, rng):
    night = cv2.cvtColor(street, cv2.COLOR_BGR2GRAY) * 0.4 + rng.normal(20, 2, street.shape[:2])
    assert found_share(person(night.astype(np.uint8))) >= 0.75


def test_min_size_moves_the_search(person, street):
    small, large = (
        cv2.resize(street, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) for zoom in (0.5, 3)
    )
    assert (
        found_share(person(small), 0.5) < 0.5 < found_share(flstream.load("person", min_size=25)(small), 0.5)
    )
    assert found_share(flstream.load("person", min_size=150)(large), 3) == 1
    assert len(flstream.load("person", min_size=10000)(street)) == 0


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (7, 500), (500, 7), (31, 33), (3, 16384), (481, 641)])
def test_any_size_works_and_noise_holds_nobody(person, rng, shape):
    assert len(person(rng.integers(0, 256, (*shape, 3), np.uint8))) == 0
    assert person(np.zeros(shape, np.uint8)).boxes.shape == (0, 4)


def test_the_result_depends_on_the_pixels_alone(person, street, rng):
    expected = person(street).boxes
    person(rng.integers(0, 256, (900, 1100, 3), np.uint8))
    frozen = street.copy()
    frozen.flags.writeable = False
    forms = [
        frozen,
        np.asfortranarray(street),
        np.dstack([street, street[..., 0]]),
        street[::-1].copy()[::-1],
    ]
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(person, forms * 10):
            assert np.array_equal(found.boxes, expected)


@pytest.mark.parametrize(
    "picture",
    [
        None,
        "a.jpg",
        np.zeros((9, 9, 3)),
        np.zeros((3, 9, 9), np.uint8),
        np.zeros((0, 9, 3), np.uint8),
        np.zeros((1, 20000), np.uint8),
    ],
)
def test_what_is_not_a_picture_is_refused(person, picture):
    with pytest.raises(flstream.FlstreamError, match="picture"):
        person(picture)
