"""The terminal: log lines and progress bars on standard error, results on standard output."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from flstream.credentials import scrub

if TYPE_CHECKING:
    from rich.progress import Progress


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, since a progress bar replaces it to print above itself.
        print(scrub(prefix + self.format(record)), file=sys.stderr, flush=True)


def start_logging(verbose: bool) -> None:
    logging.basicConfig(handlers=[_Handler()], format="%(message)s", level=logging.WARNING, force=True)
    for package in ("flstream", "flstream_plugins"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)


def progress_bars() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    return Progress(
        text, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), console=Console(stderr=True)
    )


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table

    table = Table(*rows[0], box=SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(str, row.values()))
    Console(markup=False, emoji=False).print(table)
