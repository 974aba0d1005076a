"""Training pictures, decoded once and kept at the size that the classifier sees."""

import logging
from collections.abc import Iterator

import numpy as np

from flstream.colour import Planes
from flstream.errors import FlstreamError
from flstream.frame import Frame
from flstream.images import read_image
from flstream.parallel import in_order
from flstream.picture import ArrayPicture, Picture
from flstream_plugins.classification.crop import Cropper
from flstream_plugins.classification.dataset import Examples

log = logging.getLogger(__name__)

MOST_KEPT_PIXELS = 1 << 27


class Shrunk(Picture):
    def __init__(self, planes: Planes) -> None:
        super().__init__(planes[0].shape[1], planes[0].shape[0])
        self._planes = planes

    def _to_yuv(self) -> Planes:
        return self._planes

    def _to_bgr(self) -> np.ndarray:
        raise NotImplementedError("features are computed from the planes")


class Pictures:
    def __init__(self, examples: Examples, region: tuple[float, ...] | None, max_side: int) -> None:
        self._paths, self._kept = examples.paths, dict[int, Shrunk | None]()
        self._cropper = Cropper(Cropper.Options(region=region, max_side=max_side), {})

    def get(self, index: int) -> Shrunk | None:
        """None for one that cannot be read, which is named."""
        if index in self._kept:
            return self._kept[index]
        try:
            picture = ArrayPicture(read_image(self._paths[index]))
        except FlstreamError as error:
            log.warning("%s; skipping it", error)
            return None
        crop = self._cropper.crop(picture, self._cropper.boxes(Frame(picture))[0])
        half = crop._replace(width=(crop.width + 1) // 2, height=(crop.height + 1) // 2)
        return Shrunk((crop.plane(0).copy(), half.plane(1).copy(), half.plane(2).copy()))

    def keep(self, indices: np.ndarray) -> Iterator[Shrunk]:
        """Read these now, as far as memory allows, so that they are not decoded again."""
        pixels = 0
        for index, picture in zip(indices.tolist(), in_order(self.get, indices.tolist()), strict=True):
            self._kept[index] = picture
            if picture:
                yield picture
                if (pixels := pixels + picture.width * picture.height) > MOST_KEPT_PIXELS:
                    return
