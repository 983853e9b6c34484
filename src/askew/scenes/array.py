"""Scenes held in memory: arrays, and plain PNG and JPEG files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from askew.scenes.radiometry import Stretch, to_rgb
from askew.scenes.scene import Window
from askew.support.errors import AskewError

if TYPE_CHECKING:
    from askew.scenes.georeference import Georeference

MAX_PLAIN_PIXELS = 1_000_000_000
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_PNG_BIT_DEPTH = slice(24, 25)


class ArrayScene:
    """An (H, W) or (H, W, C) array. One or two bands are grey; of more, the first three are RGB."""

    georeference: Georeference | None = None

    def __init__(self, pixels: np.ndarray) -> None:
        if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "uif":
            raise AskewError(
                f"An image must be a (height, width, bands) array of real numbers, "
                f"not {pixels.dtype} of shape {pixels.shape}."
            )
        pixels = np.atleast_3d(pixels)
        if pixels.shape[0] <= 4 and pixels.shape[2] > 16:
            raise AskewError(
                f"The array's shape {pixels.shape} looks like (bands, height, width). "
                "Pass array.transpose(1, 2, 0)."
            )
        self.height, self.width = pixels.shape[:2]
        self._pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
        step = max(1, max(self.height, self.width) // 1024)
        is_bytes = pixels.dtype == np.uint8
        self._stretch = None if is_bytes else Stretch.fit(self._pixels[::step, ::step])

    def read(self, window: Window) -> np.ndarray:
        x, y, width, height = window
        return to_rgb(self._pixels[y : y + height, x : x + width], self._stretch)


def is_plain(path: Path) -> bool:
    """Tell whether a file is a JPEG or a PNG of at most 8 bits, which Pillow decodes in full."""
    with path.open("rb") as file:
        head = file.read(32)
    return head.startswith(_JPEG) or (head.startswith(_PNG) and head[_PNG_BIT_DEPTH] != b"\x10")


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    # Image.open would refuse ordinary aerial scenes as decompression bombs.
    with path.open("rb") as file:
        decoder = JpegImageFile if file.peek(3).startswith(_JPEG) else PngImageFile
        try:
            image = decoder(file)
            if image.width * image.height > MAX_PLAIN_PIXELS:
                raise AskewError(
                    f"{path}: {image.width} x {image.height} px is over the limit of "
                    f"{MAX_PLAIN_PIXELS:,} pixels for PNG and JPEG. Save it as a tiled GeoTIFF."
                )
            yield image
        except (OSError, SyntaxError) as error:
            raise AskewError(f"{path}: damaged image ({error}). Save or copy it again.") from None


def decode_plain(path: Path) -> ArrayScene:
    """Decode a plain image the way it is displayed, that is, after its EXIF orientation."""
    with _opened(path) as image:
        if _orientation(image) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        return ArrayScene(np.asarray(image if image.mode in ("RGB", "L") else image.convert("RGB")))


def plain_size(path: Path) -> tuple[int, int]:
    """Return a plain image's displayed width and height, from its header."""
    with _opened(path) as image:
        return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


def _orientation(image: Image.Image) -> int:
    # Asking a PNG for EXIF that is not in its header would decode the pixels.
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
