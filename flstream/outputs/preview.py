"""Pictures for the page. Each is encoded once, and only when someone asks for it."""

import asyncio

from flstream.outputs.hub import Parcel
from flstream.picture import Picture

LONGEST_SIDE = 1280


def _jpeg(picture: Picture) -> bytes:
    import cv2

    from flstream.images import as_jpeg

    image, zoom = picture.bgr, LONGEST_SIDE / max(picture.width, picture.height)
    if zoom < 1:
        image = cv2.resize(image, (max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))))
    return as_jpeg(image)


class Previews:
    def __init__(self) -> None:
        self._newest: dict[str, tuple[int, asyncio.Future[bytes]]] = {}

    async def of(self, parcel: Parcel) -> bytes:
        """The frame's message, a line break, and its picture as a JPEG."""
        frame = parcel.frame
        number, jpeg = self._newest.get(frame.camera, (None, None))
        if jpeg is None or number != frame.number:
            jpeg = asyncio.ensure_future(asyncio.to_thread(_jpeg, frame.picture))
            self._newest[frame.camera] = frame.number, jpeg
        return b"%s\n%s" % (parcel.line(), await asyncio.shield(jpeg))
