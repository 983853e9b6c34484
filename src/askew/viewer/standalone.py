"""The viewer as one file that holds its imagery, as finely as a size limit allows."""

import json
import math
from typing import NamedTuple

from askew.support.errors import AskewError, attempt, warn
from askew.support.settings import require
from askew.viewer.site import KINDS, OpenSight, Site
from askew.viewer.templates import data_url

MOST_BYTES = 25_000_000
_GROWTH = 2.5
"""A level takes at least this many times the bytes of the one above, so need not be tried."""


class Page(NamedTuple):
    html: bytes
    shrunk: int
    """The most by which a scene's imagery had to be shrunk."""


def standalone(site: Site, limit: int = MOST_BYTES) -> Page:
    sights, files, finest = site.gallery.sights, dict[str, str](), 0
    left = limit - len(site.page({}))
    areas = {}
    for index in range(len(sights)):
        own = attempt(_least_files, site, index)
        if isinstance(own, AskewError):
            require(len(sights) > 1, str(own))
            warn(f"skipped {own}")
            own = _embedded(index, {"scene.json": json.dumps({"error": str(own)}).encode()})
        else:
            areas[index] = math.prod(site.opened(index).pyramid.size(0))
        files |= own
        left -= _size(own)
        require(
            left >= 0,
            f"The page would pass its limit of {limit / 1e6:g} MB at {sights[index].name}, even "
            "with the coarsest imagery. Give fewer scenes or boxes, or view them without -o.",
        )
    # What the small scenes leave of their share goes to the large ones.
    for done, index in enumerate(sorted(areas, key=areas.__getitem__)):
        sight = site.opened(index)
        tiles, level = _finer_tiles(sight, index, left // (len(areas) - done))
        left, finest = left - _size(tiles), max(finest, level)
        files |= tiles | _facts(sight, index, level)
    return Page(site.page(files), 1 << finest)


def _least_files(site: Site, index: int) -> dict[str, str]:
    sight = site.opened(index)
    boxes = _embedded(index, {"marks.gz": sight.marks(4), "features.gz": sight.features()})
    top = sight.pyramid.top
    return boxes | _facts(sight, index, top) | _tiles(sight, index, top)


def _finer_tiles(sight: OpenSight, index: int, room: int) -> tuple[dict[str, str], int]:
    """Add levels below the top one while they fit. Also return the last one."""
    files, level, last = dict[str, str](), sight.pyramid.top, 0
    while level > 0 and _GROWTH * last <= room:
        tiles = _tiles(sight, index, level - 1)
        if (last := _size(tiles)) > room:
            break
        files, level, room = files | tiles, level - 1, room - last
    return files, level


def _tiles(sight: OpenSight, index: int, level: int) -> dict[str, str]:
    pyramid = sight.pyramid
    tiles = {"{}/{}/{}.jpg".format(*place): pyramid.tile(*place) for place in pyramid.places(level)}
    return _embedded(index, tiles)


def _facts(sight: OpenSight, index: int, finest: int) -> dict[str, str]:
    return _embedded(index, {"scene.json": json.dumps(sight.facts() | {"finest": finest}).encode()})


def _embedded(index: int, files: dict[str, bytes]) -> dict[str, str]:
    return {f"{index}/{k}": data_url(v, KINDS[k.rpartition(".")[2]]) for k, v in files.items()}


def _size(files: dict[str, str]) -> int:
    return len(json.dumps(files))
