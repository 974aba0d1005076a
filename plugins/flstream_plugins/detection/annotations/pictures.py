"""Finds the picture that an annotation file speaks of."""

from collections import defaultdict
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

    def find(self, name: str, mentioned_in: Path) -> Path | None:
        """Of several with the same stem, take the one whose path agrees most with both arguments."""
        wanted = PureWindowsPath(name.lower())  # reads both kinds of slash
        hints = {
            *wanted.parts,
            *mentioned_in.as_posix().lower().replace("_", "/").replace(".", "/").split("/"),
        }
        hints.update(part.lower() for part in mentioned_in.parts)

        def agreement(path: Path) -> tuple[int, int, bool]:
            parts = {part.lower() for part in path.parent.parts}
            nearness = len(commonpath([path.absolute(), mentioned_in.absolute()]))
            return len(parts & hints) - len(parts - hints), nearness, path.suffix.lower() == wanted.suffix

        return max(self._by_stem.get(wanted.stem, []), key=agreement, default=None)
