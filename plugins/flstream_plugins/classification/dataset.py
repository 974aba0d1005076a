"""Labelled pictures: a folder for each class, or for several labels a picture, box annotations."""

import hashlib
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flstream.errors import FlstreamError
from flstream.images import HIDDEN, IMAGE_SUFFIXES, files_under
from flstream_plugins.detection.annotations import SPLIT_WORD, read_dataset

log = logging.getLogger(__name__)

PRESENT, DIFFICULT, ABSENT = 1, 0, -1
DIFFICULT_FOLDER = "difficult"
NO_LABEL_FOLDERS = ("none", "unknown")
MOST_CLASSES = 4096
ANNOTATION_SUFFIXES = frozenset({".json", ".xml", ".txt"})
# What file managers and photo programs leave beside pictures.
SIDECAR_SUFFIXES = ANNOTATION_SUFFIXES | {".db", ".ini", ".xmp", ".aae", ".md", ".csv", ".identifier"}

Marks = dict[str, int]


class Examples(NamedTuple):
    classes: list[str]
    paths: list[Path]
    targets: np.ndarray  # int8 (N, C): PRESENT, DIFFICULT or ABSENT

    def only(self, chosen: np.ndarray) -> "Examples":
        return Examples(self.classes, [self.paths[index] for index in chosen], self.targets[chosen])


def printable(name: str) -> str:
    """One spelling for an accent, however the file system stores it, and no undecodable bytes."""
    text = unicodedata.normalize("NFC", name.encode(errors="replace").decode())
    return re.sub(r"[\x00-\x1f\x7f]", "?", text)[:100]


def _in_number_order(path: Path) -> list[str]:
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]


def _pictures_in(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, which is usually that of time."""
    pictures = []
    for path in files_under(folder, None):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            pictures.append(path)
        elif path.suffix.lower() not in SIDECAR_SUFFIXES and path.name != "Icon\r":
            log.warning("cannot read %s: it is not in a known picture format; skipping it", path)
    return sorted(pictures, key=_in_number_order)


def _class_folders(data: Path) -> list[Path]:
    try:
        entries = sorted(entry for entry in data.iterdir() if not entry.name.startswith(HIDDEN))
    except OSError as error:
        raise FlstreamError(f"cannot read the folder {data}: {error.strerror}") from error
    folders = [entry for entry in entries if entry.is_dir()]
    splits = [folder for folder in folders if SPLIT_WORD.fullmatch(folder.name.lower())]
    if splits == folders and any(inner.is_dir() for split in splits for inner in split.iterdir()):
        raise FlstreamError(f"{data} holds splits, not classes; name one, such as {splits[-1]}")
    loose = [entry for entry in entries if entry.suffix.lower() in IMAGE_SUFFIXES and entry.is_file()]
    if not folders:
        hint = ", or box annotations and --multi-label" if loose else ""
        raise FlstreamError(
            f"{data} needs a folder of pictures for each class, such as open/ and closed/{hint}"
        )
    if loose:
        log.warning("skipping %d pictures that are in no class's folder, such as %s", len(loose), loose[0])
    return folders


def _from_folders(data: Path, multi_label: bool) -> tuple[set[str], dict[Path, Marks]]:
    classes, marks = set(), {}
    for folder in _class_folders(data):
        name = printable(folder.name)
        is_class = not (multi_label and name.lower() in NO_LABEL_FOLDERS)
        classes |= {name} if is_class else set()
        for path in _pictures_in(folder):
            is_difficult = DIFFICULT_FOLDER in map(str.lower, path.relative_to(folder).parts[:-1])
            marks[path] = {name: DIFFICULT if is_difficult else PRESENT} if is_class else {}
    return classes, marks


def _from_annotations(data: Path, splits: tuple[str, ...]) -> tuple[set[str], dict[Path, Marks]] | None:
    """A class is difficult in a picture if all of its boxes are."""
    if data.is_dir() and not any(files_under(data, ANNOTATION_SUFFIXES)):
        return None
    try:
        samples = read_dataset(data, splits)
    except FlstreamError:
        has_classes = (
            data.is_dir() and sum(any(files_under(inner, IMAGE_SUFFIXES)) for inner in data.iterdir()) > 1
        )
        if has_classes:  # With a stray text file.
            return None
        raise
    marks = {
        sample.path: {
            printable(found.label): DIFFICULT if found.ignored else PRESENT
            for found in sorted(sample.annotations, key=lambda found: not found.ignored)
        }
        for sample in samples
    }
    classes = {name for own in marks.values() for name, mark in own.items() if mark == PRESENT}
    return (classes, marks) if classes else None


def _copies(paths: list[Path]) -> list[list[Path]]:
    """The paths, grouped by their files' bytes."""
    sizes = {
        path: path.stat().st_size if path.is_file() and os.access(path, os.R_OK) else 0 for path in paths
    }
    counts, groups = Counter(sizes.values()), defaultdict(list)
    for path, size in sizes.items():
        groups[hashlib.sha256(path.read_bytes()).digest() if size and counts[size] > 1 else path].append(path)
    return list(groups.values())


def _merge_copies(marks: dict[Path, Marks], multi_label: bool) -> dict[Path, Marks]:
    """A copy would be held out while its twin is trained on, and so flatter the accuracy."""
    merged = {}
    for paths in _copies(list(marks)):
        own = {name: mark for path in paths for name, mark in marks[path].items()}
        if len(own) > 1 and not multi_label:
            where = " and ".join(map(str, {next(iter(marks[path])): path for path in paths}.values()))
            log.warning("%s are the same picture; skipping it (--multi-label allows both labels)", where)
        else:
            merged[paths[0]] = own
    return merged


def read_examples(
    data: Path, multi_label: bool, splits: tuple[str, ...], merge_copies: bool = True
) -> Examples:
    names, marks = (multi_label and _from_annotations(data, splits)) or _from_folders(data, multi_label)
    if len(names) > MOST_CLASSES:
        raise FlstreamError(f"{data} has {len(names):,} classes, over the limit of {MOST_CLASSES:,}")
    marks = _merge_copies(marks, multi_label) if merge_copies else marks
    columns = {name: column for column, name in enumerate(sorted(names))}
    targets = np.full((len(marks), len(columns)), ABSENT, np.int8)
    for row, own in enumerate(marks.values()):
        for name in own.keys() & names:
            targets[row, columns[name]] = own[name]
    return Examples(list(columns), list(marks), targets)
