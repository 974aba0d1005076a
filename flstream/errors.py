"""The error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class FlstreamError(Exception):
    """Bad input or a bad set-up. The message is one line that names the cause."""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Say which of the `known` names was probably meant, or else list them."""
    names = sorted(known)
    if close := get_close_matches(typed.lower(), names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(names)}" if names else "there are none to choose from"
