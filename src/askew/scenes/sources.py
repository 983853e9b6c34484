"""Finding image files and opening each with the right source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from askew.scenes.array import decode_plain, is_plain, plain_size
from askew.scenes.bands import Bands
from askew.scenes.scene import Scene, Size
from askew.support.errors import AskewError
from askew.support.files import PathLike, existing, visible_entries

if TYPE_CHECKING:
    from askew.scenes.georeference import Georeference

IMAGE_SUFFIXES = (
    ".tif",
    ".tiff",
    ".png",
    ".jpg",
    ".jpeg",
    ".jp2",
    ".j2k",
    ".img",
    ".ntf",
    ".vrt",
    ".bmp",
    ".webp",
)
_WORLD_SUFFIXES = (".wld", ".pgw", ".pngw", ".jgw", ".jpgw", ".jpegw", ".bpw", ".bmpw")


def images_in(folder: Path) -> list[Path]:
    """List a folder's images. A file stands for itself."""
    if not folder.is_dir():
        return [folder]
    return [path for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def find_scenes(paths: Iterable[PathLike]) -> dict[str, Path]:
    """Expand files and folders to scenes, keyed by the `image` that their rows will carry.

    That is the file's name without its suffix, or its whole path where two would be alike.
    """
    files: dict[Path, Path] = {}
    for path in map(existing, paths):
        found = images_in(path)
        if not found and (path / "images").is_dir():
            found = images_in(path / "images")
        if not found:
            raise AskewError(f"{path}: no images here. Looked for {', '.join(IMAGE_SUFFIXES)}.")
        files.update((file.absolute(), file) for file in found)
    stems = Counter(file.stem for file in files.values())
    return {f.stem if stems[f.stem] == 1 else f.as_posix(): f for f in files.values()}


def needs_gdal(path: Path) -> bool:
    """Tell whether a file is anything but a plain image, which is on no map."""
    sidecars = [path.with_name(f"{path.name}.aux.xml")]
    sidecars += [path.with_suffix(case(s)) for s in _WORLD_SUFFIXES for case in (str, str.upper)]
    return not is_plain(path) or any(sidecar.exists() for sidecar in sidecars)


def open_scene(path: Path, bands: Bands = None) -> Scene:
    """Open an image. Plain PNG and JPEG do not import rasterio, which GPU hosts often lack."""
    if not needs_gdal(path):
        return decode_plain(path, bands)
    from askew.scenes.raster import RasterScene

    return RasterScene(path, bands)


def image_size(path: Path) -> Size:
    """Return an image's width and height without reading its pixels."""
    if not needs_gdal(path):
        return plain_size(path)
    scene = open_scene(path)
    return scene.width, scene.height


def placement(path: Path) -> tuple[Size, Georeference | None]:
    if not needs_gdal(path):
        return plain_size(path), None
    scene = open_scene(path)
    return (scene.width, scene.height), scene.georeference
