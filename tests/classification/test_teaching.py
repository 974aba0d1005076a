import json
import os
import shutil
import signal
import subprocess
import unicodedata
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import flstream
from flstream.images import read_image
from flstream.modelfile import read_model, write_model
from flstream_plugins.classification.dataset import read_examples
from plain import drawing, write_classes
from support import COMMAND, cli, messages_in

NAMES = ("bars", "dots", "rings")


def accuracy(model, rng, names=NAMES):
    return np.mean([model(drawing(name, rng)).labels == [name] for name in names for _ in range(8)])


@pytest.mark.parametrize(
    "flags",
    [
        {"coding": "vq", "codebook": 128, "clustering": "hierarchical", "features": "hog", "pca": 0},
        {"coding": "llc", "codebook": 128, "root": False, "augment": False, "wccn": 0},
        {"coding": "lcc", "codebook": "6x20", "solver": "sgd", "pyramid": "1x3"},
        {"coding": "sv", "clustering": "em", "pooling": "max", "cell_weights": False},
        {
            "coding": "fisher",
            "clustering": "kmeans",
            "exact": True,
            "features": "SIFT + color",
            "harden": True,
        },
    ],
    ids=lambda flags: flags["coding"],
)
def test_the_stages_combine_freely(flags, shapes, teach, rng):
    model = teach(shapes, **flags)
    assert model.header.accuracy["cross_validated_accuracy"] > 90 and accuracy(model, rng) > 0.9


def test_train_predict_explain_and_eval_from_the_command_line(shapes, tmp_path, rng):
    trained = cli("train", "classifier", shapes, "-o", tmp_path / "door.st", "--credit", "Drawn by a test")
    assert trained.returncode == 0 and "cross-validated accuracy: 100.0%" in trained.stderr
    assert flstream.load(tmp_path / "door.st").header.credits == ["Drawn by a test"]
    test = write_classes(tmp_path / "test", dict.fromkeys(NAMES, 3), rng)
    cv2.imwrite(str(test / "bars" / "$wrong$.png"), drawing("rings", rng))

    lines = messages_in(
        cli("predict", "door.st", test / "rings", test / "dots", "--explain", cwd=tmp_path).stdout
    )
    assert [[(one["stage"], one["label"]) for one in line["labels"]] for line in lines] == [
        [("door", name)] for name in ("rings", "dots") for _ in range(3)
    ]
    assert len(list((tmp_path / "explained").iterdir())) == 6
    heat = cv2.imread(str(tmp_path / "explained" / "0.evidence.jpg")).astype(int)
    assert (heat[..., 2] - heat[..., 0]).sum(0).argmax() > 0.6 * heat.shape[1], "the rings are at the right"

    report = json.loads(cli("eval", "door.st", test, "--json", "--plot", "plot.png", cwd=tmp_path).stdout)
    assert report["bars"] == {"accuracy": 75.0, "pictures": 4}
    assert report["(mean)"] == {"accuracy": 91.7, "pictures": 10}
    assert cv2.imread(str(tmp_path / "plot.png")).std() > 10


def test_folders_as_people_keep_them(tmp_path, teach, rng, caplog):
    name = "fermé"
    bars, rings = tmp_path / unicodedata.normalize("NFD", name), tmp_path / "rings"
    write_classes(tmp_path, {"rings": 6}, rng)
    (bars / "more").mkdir(parents=True)
    rgb = [Image.fromarray(drawing("bars", rng)) for _ in range(7)]
    exif = Image.Exif()
    exif[0x0112] = 6
    rgb[0].rotate(90, expand=True).save(bars / "TURNED.JPG", exif=exif)
    rgb[1].convert("L").save(bars / "grey.bmp")
    rgb[2].convert("RGBA").save(bars / "more" / "alpha.png")
    rgb[3].resize((400, 333)).save(bars / "größer.webp")
    rgb[4].convert("CMYK").save(bars / "print.jpeg")
    rgb[5].save(bars / "palette.gif")
    cv2.imwrite(str(bars / "deep.tiff"), np.asarray(rgb[6]).astype(np.uint16) * 257)
    for junk in (".DS_Store", "Thumbs.db", "._grey.bmp", "desktop.ini"):
        (bars / junk).write_bytes(b"junk")
    (tmp_path / ".thumbnails").mkdir()
    (rings / "cut.png").write_bytes((rings / "0.png").read_bytes()[:200])
    (rings / "phone.HEIC").write_bytes(b"junk")
    (rings / "gone.png").symlink_to("nowhere")
    shutil.copy(rings / "1.png", rings / "1 copy.png")

    model = teach(tmp_path)
    assert model.classes == [name, "rings"]
    assert model.header.accuracy == {"pictures": 13, "cross_validated_accuracy": 100}
    warnings = sorted(record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert [w.split(":")[0].rpartition("/")[2] for w in warnings] == ["cut.png", "gone.png", "phone.HEIC"]


@pytest.mark.parametrize("name", ["ink.png", "ink.tiff"])
def test_what_is_under_transparent_pixels_is_not_seen(name, tmp_path):
    pixels = np.zeros((4, 6, 4), np.uint8)
    pixels[:, :2, 3], pixels[:, 2, 3] = 255, 128
    pixels[:, 2, :3] = 200
    Image.fromarray(pixels).save(tmp_path / name)
    assert read_image(tmp_path / name)[0, :, 0].tolist() == [0, 0, 227, 255, 255, 255]


@pytest.mark.parametrize(
    ("counts", "flags", "cause"),
    [
        ({"bars": 3}, {}, "at least two classes.*only 'bars'"),
        ({"bars": 3, "rings": 0}, {}, "class 'rings' has no usable pictures"),
        ({}, {}, "needs a folder of pictures for each class"),
        ({"train/bars": 1, "test/bars": 1}, {}, "holds splits"),
        ({"bars": 3}, {"multi_label": True}, "in every picture"),
        ({"bars": 2, "rings": 2}, {"coding": "lcd"}, "did you mean"),
        ({"bars": 2, "rings": 2}, {"codebook": "8x8"}, "number of words"),
        ({"bars": 2, "rings": 2}, {"pyramid": "1,,2"}, "pyramid: must be levels"),
        ({"bars": 2, "rings": 2}, {"bins": "4,x"}, "bins"),
        ({"bars": 2, "rings": 2}, {"region": "0,0,200,100"}, "from 0 to 1"),
        ({"bars": 2, "rings": 2}, {"solver": "sgd", "wccn": 0.5}, "wccn cannot be used"),
        ({"bars": 2, "rings": 2}, {"codebook": 16384, "pyramid": "16"}, "over the limit"),
    ],
)
def test_bad_input_names_its_cause(counts, flags, cause, tmp_path, teach, rng):
    with pytest.raises(flstream.FlstreamError, match=cause):
        teach(write_classes(tmp_path, counts, rng), **flags)


def test_a_class_of_unreadable_pictures_is_an_error(tmp_path, teach, rng):
    write_classes(tmp_path, {"bars": 3, "rings": 0}, rng)
    (tmp_path / "rings" / "a.jpg").write_text("not a picture")
    with pytest.raises(flstream.FlstreamError, match="'rings' has no usable pictures"):
        teach(tmp_path)


@pytest.mark.parametrize("counts", [{"bars": 40, "rings": 3}, {"bars": 1, "rings": 1}])
def test_unbalanced_and_tiny_classes_are_learned(counts, tmp_path, teach, rng):
    assert accuracy(teach(write_classes(tmp_path, counts, rng), harden=None), rng, counts) > 0.9


def test_plain_colours_are_told_apart(tmp_path, teach):
    for name, channel in (("green", 1), ("red", 2)):
        (tmp_path / name).mkdir()
        for level in range(120, 240, 25):
            cv2.imwrite(
                str(tmp_path / name / f"{level}.png"), np.full((20, 20, 1), level) * np.eye(3)[channel]
            )
    assert teach(tmp_path, harden=None)(np.full((50, 50, 3), (10, 0, 200), np.uint8)).labels == ["red"]


def test_left_and_right_can_be_the_classes(tmp_path, teach, rng):
    for name, direction in (("left", 1), ("right", -1)):
        (tmp_path / name).mkdir()
        for number in range(8):
            cv2.imwrite(str(tmp_path / name / f"{number}.png"), drawing("bars", rng)[:, ::direction])
    model = teach(tmp_path, harden=None)
    assert [model(drawing("bars", rng)[:, ::side]).labels[0] for side in (1, -1) * 4] == ["left", "right"] * 4


def test_labels_that_mean_nothing_get_no_confidence(tmp_path, teach, rng):
    model = teach(write_classes(tmp_path, {"a": 20, "b": 20}, rng), harden=None)
    assert model.header.accuracy["cross_validated_accuracy"] < 72
    assert np.mean([model(drawing("", rng)).scores[0] for _ in range(10)]) < 0.7


def test_several_labels_from_copies_in_several_folders(tmp_path, teach, rng):
    write_classes(tmp_path, {"bars": 8, "rings": 8, "none": 8, "bars/difficult": 1}, rng)
    for number in range(6):
        cv2.imwrite(str(tmp_path / "bars" / f"both{number}.png"), drawing("bars rings", rng))
        shutil.copy(tmp_path / "bars" / f"both{number}.png", tmp_path / "rings")
    assert (read_examples(tmp_path, True, ()).targets == 0).sum(0).tolist() == [1, 0]
    model = teach(tmp_path, tmp_path / "m.st", multi_label=True)
    for shown in ("bars", "rings", "bars rings", "unknown"):
        assert sorted(model(drawing(shown, rng)).labels) == shown.split()
    report = json.loads(cli("eval", "m.st", tmp_path, "--json", "--plot", "p.svg", cwd=tmp_path).stdout)
    assert report["rings"] == {"ap": 100, "pictures": 14}


def test_several_labels_from_box_annotations(tmp_path, rng):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>30</xmax><ymax>30</ymax></bndbox>"
    for number, objects in enumerate([[("cat", 0), ("cat", 1)], [("cat", 1), ("dog", 0)], []]):
        cv2.imwrite(str(tmp_path / f"{number}.png"), drawing("", rng))
        items = "".join(
            f"<object><name>{n}</name><difficult>{d}</difficult>{box}</object>" for n, d in objects
        )
        (tmp_path / f"{number}.xml").write_text(f"<annotation>{items}</annotation>")
    examples = read_examples(tmp_path, True, ("train", ""))
    assert (examples.classes, examples.targets.tolist()) == (["cat", "dog"], [[1, -1], [0, 1], [-1, -1]])


def test_a_region_given_in_training_stays_with_the_model(tmp_path, teach, rng):
    model = teach(write_classes(tmp_path, {"rings": 5, "empty": 5}, rng), region="0.5,0,1,1")
    found = model(drawing("rings bars", rng))
    assert (found.labels, found.boxes.tolist()) == (["rings"], [[48, 0, 96, 80]])


def test_a_weak_answer_is_unknown_and_runners_up_can_be_asked_for(shape_file, rng):
    picture = drawing("bars", rng)
    ranked = flstream.load(shape_file, top=3)(picture)
    assert ranked.labels[0] == "bars" and ranked.scores.sum() == pytest.approx(1)
    unsure = flstream.load(shape_file, min_score=1)(picture)
    assert unsure.labels == ["unknown"] and unsure.scores[0] == pytest.approx(1 - ranked.scores[0], abs=1e-6)


def test_a_dead_camera_is_unknown(shape_file):
    frame = np.zeros((480, 640, 3), np.uint8)
    cv2.putText(frame, "12:00:00", (10, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    assert flstream.load(shape_file)(frame).labels == ["unknown"]


@pytest.mark.parametrize("shape", [(1, 1), (3, 4000), (2160, 3840, 3)])
def test_any_size_of_picture_gets_a_label(shape, shape_file):
    assert 0 < flstream.load(shape_file)(np.zeros(shape, np.uint8)).scores[0] <= 1


def test_a_model_whose_arrays_disagree_is_refused_before_any_kernel_trusts_it(shape_file, tmp_path):
    header, weights = read_model(shape_file)
    for position, arrays in enumerate(weights):
        for name, array in arrays.items():
            damaged = [
                *weights[:position],
                arrays | {name: array[..., : array.shape[-1] // 2]},
                *weights[position + 1 :],
            ]
            write_model(tmp_path / "bad.st", header, damaged)
            with pytest.raises(flstream.FlstreamError):
                flstream.load(tmp_path / "bad.st").warm_up()


def test_an_interrupted_run_leaves_the_old_model(shapes, shape_file, tmp_path):
    output = shutil.copy(shape_file, tmp_path)
    command = [*COMMAND, "train", "classifier", shapes, "-o", output]
    # A background job would pass on that Ctrl-C is ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as training:
        assert "30 pictures" in training.stderr.readline()
        training.send_signal(signal.SIGINT)
        assert "Traceback" not in training.stderr.read() and training.wait() == 130
    assert os.listdir(tmp_path) == [shape_file.name]  # noqa: PTH208
    assert (tmp_path / shape_file.name).read_bytes() == shape_file.read_bytes()


def test_a_stored_model_keeps_its_scores():
    """Never retrain this file: it stands for the models that users have."""
    y, x = np.mgrid[:150, :200]
    picture = (np.dstack([x * y // 40, x * x // 50, y * 7]) % 256).astype(np.uint8)
    found = flstream.load(Path(__file__).with_name("stored.safetensors"), top=3)(picture)
    expected = {"rings": 0.6056, "bars": 0.2739, "dots": 0.1206}
    assert dict(zip(found.labels, found.scores, strict=True)) == pytest.approx(expected, abs=0.005)
