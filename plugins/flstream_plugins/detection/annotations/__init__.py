"""Reads a folder of boxed pictures in COCO, VOC or YOLO form. docs/training.md lists the layouts."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from flstream.errors import FlstreamError
from flstream.files import read_text
from flstream.images import files_under
from flstream_plugins.detection.annotations.coco import read_coco
from flstream_plugins.detection.annotations.pictures import Pictures
from flstream_plugins.detection.annotations.sample import Sample
from flstream_plugins.detection.annotations.voc import read_voc
from flstream_plugins.detection.annotations.yolo import class_names, read_yolo

log = logging.getLogger(__name__)

SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
TRAINING, SCORING = ("train",), ("test", "val")


def read_dataset(data: Path, splits: tuple[str, ...]) -> list[Sample]:
    """Read a folder, a COCO file or a YOLO data.yaml. Of several splits, take the first in `splits`."""
    if not data.exists():
        raise FlstreamError(f"{data} does not exist")
    root = data if data.is_dir() else data.parent
    pictures = Pictures(root)
    if not pictures.paths and root.resolve().name.lower().startswith(("annotation", "label")):
        root = root / ".."
        pictures = Pictures(root)
    try:
        samples = list(_described(data, root, pictures)) or list(_yolo(root, pictures))
    except OSError as error:
        raise FlstreamError(f"cannot read {error.filename}: {error.strerror}") from error
    if not samples:
        raise FlstreamError(
            f"{data} has no pictures with COCO (.json), VOC (.xml) or YOLO (.txt) annotations"
        )
    for sample in samples:
        sample.annotations = [a for a in sample.annotations if a.box[2] > a.box[0] and a.box[3] > a.box[1]]

    present = {sample.split for sample in samples}
    if len(present) > 1 and (split := next((name for name in splits if name in present), None)):
        samples = [sample for sample in samples if sample.split == split]
        log.info("%s has several splits; using the %d pictures of %r", data, len(samples), split)
    return samples


def _split_of(folder: Path, root: Path) -> str:
    words = SPLIT_WORD.findall(str(folder.relative_to(root)).lower())
    return words[-1] if words else ""


def _listed_splits(root: Path) -> dict[str, str]:
    """VOC's ImageSets: the split of each picture's stem."""
    lists = (path for name in ("train", "val", "test") for path in root.glob(f"**/ImageSets/Main/{name}.txt"))
    return {stem: path.stem for path in lists for stem in read_text(path).split()}


def _described(data: Path, root: Path, pictures: Pictures) -> Iterator[Sample]:
    """The samples of every COCO and VOC file."""
    suffixes = frozenset({".json", ".xml"})
    files = files_under(data, suffixes) if data.is_dir() else [data] * (data.suffix.lower() in suffixes)
    listed, seen, missing = _listed_splits(root), set(), []
    for file in files:
        is_coco = file.suffix.lower() == ".json"
        for name, sample in read_coco(file) if is_coco else read_voc(file):
            # Renaming a picture and its XML file leaves the old name inside.
            path = (None if is_coco else pictures.find(file.name, file)) or pictures.find(name, file)
            if path is None:
                missing.append(f"{name or file.stem}, named in {file}")
            elif path not in seen:
                seen.add(path)
                by_name = SPLIT_WORD.findall(file.stem.lower()) if is_coco else []
                sample.path = path
                sample.split = listed.get(path.stem) or "".join(by_name[-1:]) or _split_of(path.parent, root)
                yield sample
    if missing and not seen:
        raise FlstreamError(f"no annotated picture is under {root}, such as {missing[0]}")
    if missing:
        log.warning("skipping %d missing pictures, such as %s", len(missing), missing[0])


def _label_folders(root: Path) -> list[Path]:
    """YOLO keeps the labels of images/val in labels/val."""
    parts = root.resolve().parts
    return [
        Path(*parts[:at], "labels", *parts[at + 1 :])
        for at in range(len(parts))[-2:]
        if parts[at] == "images"
    ]


def _yolo(root: Path, pictures: Pictures) -> Iterator[Sample]:
    """As in YOLO's own tools, a picture with no label file is background."""
    texts = (
        file for folder in (root, *_label_folders(root)) for file in files_under(folder, frozenset({".txt"}))
    )
    found = ((pictures.find(file.name, file), file) for file in texts)
    if not (label_files := {picture: file for picture, file in found if picture}):
        return
    names, folders = class_names(root), {picture.parent for picture in label_files}
    for picture in pictures.paths:
        if picture.parent in folders:
            annotations = read_yolo(label_files[picture], picture, names) if picture in label_files else []
            yield Sample(picture, annotations, _split_of(picture.parent, root))
