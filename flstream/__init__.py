"""A streaming real-time recognition engine. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flstream.api import stream
    from flstream.errors import FlstreamError
    from flstream.frame import Detections, Frame, Label
    from flstream.model import Model, load
    from flstream.stage import Stage
    from flstream.validation import Settings

__all__ = ["Detections", "FlstreamError", "Frame", "Label", "Model", "Settings", "Stage", "load", "stream"]

# Imported on first use, so that a command pays only for what it needs.
_MODULES = {
    "Detections": "frame",
    "FlstreamError": "errors",
    "Frame": "frame",
    "Label": "frame",
    "Model": "model",
    "Settings": "validation",
    "Stage": "stage",
    "load": "model",
    "stream": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'flstream' has no attribute {name!r}")
    return getattr(import_module(f"flstream.{_MODULES[name]}"), name)
