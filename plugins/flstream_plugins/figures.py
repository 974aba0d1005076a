"""What evaluators share in drawing with matplotlib."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from flstream.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def literal(text: str) -> str:
    """A $ would start a formula, and a leading _ would hide a legend's entry."""
    return " " + text.replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> None:
    image, suffix = io.BytesIO(), path.suffix[1:].lower()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=suffix if suffix in ("svg", "pdf") else "png", dpi=110)
    write_atomically(path, image.getvalue())
