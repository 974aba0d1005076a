"""PASCAL VOC: one XML file for each picture."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from flstream.errors import FlstreamError
from flstream_plugins.detection.annotations.sample import Annotation, Sample, numbers


def read_voc(path: Path) -> Iterator[tuple[str, Sample]]:
    """Yield the picture's recorded name and its annotations. Other XML files yield nothing."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FlstreamError(f"{path} is not valid XML: {error}") from error
    if root.tag != "annotation":
        return
    sample = Sample(path)
    for position, item in enumerate(root.findall("object"), 1):
        try:
            x1, y1, x2, y2 = numbers(
                item.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")
            )
        except (TypeError, ValueError) as error:
            raise FlstreamError(f"{path}: object {position} needs a bndbox of four numbers") from error
        if not (label := item.findtext("name", "").strip()):
            raise FlstreamError(f"{path}: object {position} has no name")
        hard, cut = (
            item.findtext(flag, "").strip().lower() in ("1", "true") for flag in ("difficult", "truncated")
        )
        # VOC counts pixels from 1, and includes both ends.
        sample.annotations.append(Annotation(label, (x1 - 1, y1 - 1, x2, y2), hard, cut))
    yield root.findtext("filename", "").strip(), sample
