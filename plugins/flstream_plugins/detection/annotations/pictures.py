"""Finds the picture that an annotation file speaks of."""

import re
from collections import defaultdict
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path, PureWindowsPath

from flstream.images import IMAGE_SUFFIXES, files_under


class Pictures:
    """The pictures under a folder. Labelling tools record names loosely, so these match by stem."""

    def __init__(self, root: Path) -> None:
        self.paths = list(files_under(root, IMAGE_SUFFIXES))
        self._by_stem = defaultdict(list)
        for path in self.paths:
            self._by_stem[path.stem.lower()].append(path)

    def assign(self, claims: Sequence[tuple[str, Path]]) -> list[Path | None]:
        """For each (recorded name, annotation file), its picture, or None if that is missing.

        Of pictures with the same stem, a claim takes the one whose path agrees most with both. If a
        picture has a better claim on it, the claim's own picture must be missing.
        """
        best: dict[Path, tuple[tuple[int, int, bool], int]] = {}
        for position, (name, file) in enumerate(claims):
            wanted = PureWindowsPath(name.lower())  # reads both kinds of slash
            if candidates := self._by_stem.get(wanted.stem):
                fit, path = max((_agreement(path, wanted, file), path) for path in candidates)
                best[path] = max(best.get(path, (fit, -position)), (fit, -position))
        owners = {-position: path for path, (_, position) in best.items()}
        return [owners.get(position) for position in range(len(claims))]

    def has(self, stem: str) -> bool:
        return stem.lower() in self._by_stem


def _agreement(path: Path, wanted: PureWindowsPath, file: Path) -> tuple[int, int, bool]:
    hints = {*wanted.parts, *(part.lower() for part in file.parts), *re.split(r"[_.]", file.name.lower())}
    parts = {part.lower() for part in path.parent.parts}
    nearness = len(commonpath([path.absolute(), file.absolute()]))
    return len(parts & hints) - len(parts - hints), nearness, path.suffix.lower() == wanted.suffix
