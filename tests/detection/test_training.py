import json

import cv2
import numpy as np
import pytest

import flstream
import reference
from flstream_plugins.detection.node import REJECTED
from flstream_plugins.detection.training.fitting import with_floors
from flstream_plugins.detection.training.job import gather_samples, train
from support import cli

SIDE = 200


def clutter(rng):
    image = np.full((SIDE, SIDE, 3), rng.integers(60, 200, 3), np.uint8)
    for _ in range(14):
        cv2.line(
            image,
            *rng.integers(0, SIDE, (2, 2)).tolist(),
            rng.integers(0, 255, 3).tolist(),
            int(rng.integers(1, 9)),
        )
    return image


def draw_set(folder, count, rng):
    """Each picture has a round target in one half and a wide, striped flag in the other, in YOLO form."""
    folder.mkdir()
    (folder / "classes.txt").write_text("target\nflag\n")
    for number in range(count):
        image, radius, height = clutter(rng), int(rng.integers(17, 40)), int(rng.integers(11, 20))
        x, y, flag_x, flag_y = rng.integers([45, 45, 50, 125], [155, 55, 150, 175]).tolist()
        for ring in range(3):
            cv2.circle(image, (x, y), radius * (3 - ring) // 3, (255 * (ring % 2),) * 3, -1)
        for stripe in range(4):
            left = flag_x + (stripe - 2) * height
            cv2.rectangle(
                image,
                (left, flag_y - height),
                (left + height, flag_y + height),
                (255 * (stripe % 2),) * 3,
                -1,
            )
        cv2.imwrite(folder / f"{number}.jpg", image)
        rows = [(0, x, y, 2 * radius, 2 * radius), (1, flag_x, flag_y, 4 * height, 2 * height)]
        lines = (" ".join(map(str, [index, *(value / SIDE for value in box)])) for index, *box in rows)
        (folder / f"{number}.txt").write_text("\n".join(lines))
    return folder


def test_two_classes_are_learned_saved_and_scored_on_new_pictures(tmp_path, rng):
    training, unseen, model = (
        draw_set(tmp_path / "a", 30, rng),
        draw_set(tmp_path / "b", 20, rng),
        tmp_path / "m",
    )
    (training / "broken.jpg").write_text("not a picture")
    (backgrounds := tmp_path / "empty").mkdir()
    cv2.imwrite(backgrounds / "0.png", clutter(rng))
    result = cli(
        "train",
        "detector",
        training,
        "-o",
        model,
        "--backgrounds",
        backgrounds,
        "--effort",
        0.25,
        "--credit",
        "Drawn",
    )
    assert result.returncode == 0, result.stderr
    assert "broken.jpg" in result.stderr

    report = json.loads(cli("eval", model, unseen, "--json", "--plot", tmp_path / "curves.png").stdout)
    assert min(report["target"]["ap"], report["flag"]["ap"]) > 90
    assert cv2.imread(tmp_path / "curves.png").std() > 10

    loaded = flstream.load(model)
    assert (loaded.classes, loaded.header.credits) == (["flag", "target"], ["Drawn"])
    right = [sorted(loaded(cv2.imread(path)).labels) == ["flag", "target"] for path in unseen.glob("*.jpg")]
    assert np.mean(right) >= 0.8


def test_a_seed_gives_one_model_and_label_picks_the_class(tmp_path, rng):
    samples = gather_samples([draw_set(tmp_path / "a", 8, rng)], [], [])
    (header, first), (_, second) = (train(samples, ["flag"], effort=0.1) for _ in range(2))
    assert header.classes == ["flag"]
    assert all(np.array_equal(array, second[1][name]) for name, array in first[1].items())


@pytest.mark.parametrize(
    ("count", "label", "problem"), [(8, "flg", "did you mean 'flag'"), (3, "flag", "needs 5")]
)
def test_too_little_to_learn_from_is_an_error(tmp_path, rng, count, label, problem):
    with pytest.raises(flstream.FlstreamError, match=problem):
        train(gather_samples([draw_set(tmp_path / "a", count, rng)], [], []), [label])


def test_floors_reject_no_more_than_their_share(rng):
    node = reference.random_node(rng, 32)
    windows = rng.integers(0, 128, (400, 21, *node.window)).astype(np.uint8)

    def rejected(spared):
        floored = with_floors(node, 0, windows, 0.2, windows, spared)
        return np.mean([reference.window_score(floored, window) == REJECTED for window in windows])

    assert 0.17 <= rejected(spared=0) <= 0.2
    assert rejected(spared=1) == 0
