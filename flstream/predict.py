"""A model over pictures and videos on disk, each frame on its own."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from flstream.errors import FlstreamError
from flstream.frame import Frame
from flstream.images import IMAGE_SUFFIXES, files_under, read_image
from flstream.model import Model
from flstream.parallel import MOST_THREADS, in_order
from flstream.picture import ArrayPicture, VideoPicture

VIDEO_SUFFIXES = frozenset(
    {
        ".mp4",
        ".m4v",
        ".mov",
        ".mkv",
        ".webm",
        ".avi",
        ".ts",
        ".mts",
        ".mpg",
        ".mpeg",
        ".flv",
        ".wmv",
        ".h264",
        ".h265",
    }
)

Work = Path | Frame | FlstreamError


def _video_frames(path: Path) -> Iterator[Work]:
    from flstream.sources.source import Source
    from flstream.sources.video import Video

    try:
        with Video(Source.file(path)) as video:
            for number, picture in enumerate(video.frames()):
                yield Frame(VideoPicture(picture), path.stem, str(path), number, pts=picture.time)
    except FlstreamError as error:
        yield error


def _work(inputs: Sequence[Path]) -> Iterator[Work]:
    """Pictures stay as paths, so that the workers decode them."""
    for given in inputs:
        paths = list(files_under(given, IMAGE_SUFFIXES | VIDEO_SUFFIXES)) if given.is_dir() else [given]
        if not paths:
            yield FlstreamError(f"there are no pictures or videos under {given}")
        for path in paths:
            yield from [path] if path.suffix.lower() in IMAGE_SUFFIXES else _video_frames(path)


def predictions(model: Model, inputs: Sequence[Path]) -> Iterator[bytes | FlstreamError]:
    """A message for each frame, in order. What cannot be read gives an error in its place."""

    def run(work: Work) -> bytes | FlstreamError:
        try:
            frame = (
                Frame(ArrayPicture(read_image(work)), work.stem, str(work))
                if isinstance(work, Path)
                else work
            )
        except FlstreamError as error:
            return error
        if isinstance(frame, FlstreamError):
            return frame
        try:
            return model.process(frame).line()
        except FlstreamError as error:
            return FlstreamError(f"{frame.source}: {error}")

    model.warm_up()
    return in_order(run, _work(inputs), 1 if any(stage.ordered for stage in model.stages) else MOST_THREADS)
