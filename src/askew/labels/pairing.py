"""Finding the images that a label file names, by paths from another machine."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from askew.labels.layout import Split
from askew.labels.sheets import Sheet
from askew.labels.types import image_key
from askew.scenes.sources import IMAGE_SUFFIXES
from askew.support.errors import some
from askew.support.settings import require


def _folders(stated: str) -> list[str]:
    return [part for part in stated.replace("\\", "/").split("/")[:-1] if part not in ("", ".")]


class Pairing:
    def __init__(self, split: Split) -> None:
        self._split = split

    @cached_property
    def _below(self) -> dict[str, list[Path]]:
        """Index the images up to three folders down, where COCO's and CVAT's exports keep them."""
        found, root = defaultdict(list), self._split.root
        for pattern in ("*", "*/*", "*/*/*", "*/*/*/*") if root else ():
            for path in sorted(root.glob(pattern)) if root else ():
                if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith("."):
                    found[image_key(path.name)].append(path)
        return found

    def pair(self, sheets: Sequence[Sheet], own: str | None) -> list[tuple[str, Path | None]]:
        """Return each sheet's name and image. A file for one image has that image's `own` name."""
        images = self._split.images
        if own is not None:
            (sheet,) = sheets
            if own not in images and (renamed := images.get(image_key(sheet.image))):
                return [(image_key(renamed.name), renamed)]
            return [(own, images.get(own) or self._find(own, sheet))]
        keys = [image_key(sheet.image) for sheet in sheets]
        counts = Counter(keys)
        return [
            (key, images.get(key) or self._find(key, sheet))
            if counts[key] == 1
            else ("/".join([*_folders(sheet.image), key]), self._find(key, sheet))
            for key, sheet in zip(keys, sheets, strict=True)
        ]

    def _find(self, key: str, sheet: Sheet) -> Path | None:
        """Of images with one name, take that whose folder the label file names, or is named for."""
        hints = set(_folders(sheet.image))

        def fit(path: Path) -> tuple[int, bool]:
            return len(hints.intersection(path.parts)), path.parent.name in sheet.source.stem

        found = self._below.get(key, [])
        best = [path for path in found if fit(path) == max(map(fit, found))]
        require(
            len(best) < 2,
            f"{sheet.source}: {sheet.image} could be any of {some(best)}. Give their folder, "
            "with --images, or keep only one.",
        )
        return best[0] if best else None
