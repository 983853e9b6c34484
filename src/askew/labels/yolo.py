"""YOLO-OBB: lines of `class x1 y1 ... y4` as shares of the image's size, and `data.yaml`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from askew.labels.text import Row, format_numbers, is_number, to_numbers
from askew.labels.types import Labels, spaceless
from askew.support.errors import AskewError
from askew.support.files import read_text

_REACH = 4
"""Corners may lie outside the image, but a share beyond this is a count of pixels."""


def looks_like(fields: list[str]) -> bool:
    """Tell a YOLO line of any kind from a DOTA line, even one whose class is a number."""
    return all(map(is_number, fields)) and all(abs(float(f)) <= _REACH for f in fields[1:])


def parse(path: Path, rows: Sequence[Row], size: tuple[int, int], names: Sequence[str]) -> Labels:
    """Read objects on an image of `size` (width, height). With no names, numbers serve."""
    for line, fields in rows:
        if len(fields) != 9:
            upright = " This looks like an upright YOLO box." if len(fields) == 5 else ""
            raise AskewError(
                f"{path}:{line}: found {len(fields)} fields. A YOLO-OBB line is a class number "
                f"and eight coordinates.{upright}"
            )
    values = to_numbers(path, rows, slice(0, 9))
    index = values[:, 0]
    for bad in np.flatnonzero((index % 1 != 0) | (index < 0) | (index >= (len(names) or np.inf))):
        known = f"one of 0 to {len(names) - 1}" if names else "a whole number from 0"
        raise AskewError(
            f"{path}:{rows[int(bad)][0]}: class {index[bad]:g} is not {known}. "
            "Correct it, or add it to the class names."
        )
    for bad in np.flatnonzero(np.abs(values[:, 1:]).max(axis=1) > _REACH):
        raise AskewError(
            f"{path}:{rows[int(bad)][0]}: these coordinates look like pixels. "
            "YOLO-OBB divides them by the image's width and height."
        )
    classes = [names[i] if names else str(i) for i in index.astype(int).tolist()]
    return Labels(values[:, 1:].reshape(-1, 4, 2) * size, classes)


def to_text(labels: Labels, size: tuple[int, int], names: Sequence[str]) -> str:
    shares = format_numbers((labels.corners / size).reshape(-1, 8), 8)
    index = {spaceless(name): number for number, name in enumerate(names)}
    return "".join(
        f"{index[spaceless(c)]} {xy}\n" for c, xy in zip(labels.classes, shares, strict=True)
    )


@dataclass(frozen=True)
class Config:
    """A `data.yaml`: the class names, and each split's image folders or image lists."""

    path: Path
    names: tuple[str, ...]
    root: str
    splits: dict[str, list[str]]

    def locate(self, entry: str) -> Path:
        """Find a split's entry, also in a data set that has moved since `path:` was written."""
        here = self.path.parent
        entry = entry.replace("\\", "/")
        # Roboflow writes ../train/images for a folder that lies beside the file.
        for place in (here / self.root / entry, here / entry, here / entry.removeprefix("../")):
            if place.exists():
                return place
        raise AskewError(f"{self.path}: {entry} does not exist. Correct `path:` or that entry.")


def read_config(path: Path) -> Config | None:
    """Read a YAML file, or return None if it names no classes."""
    try:
        # Every scalar stays text, so that a class called `no` or `007` keeps its name.
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise AskewError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from None
    if not isinstance(content, dict) or "names" not in content:
        return None
    names = content["names"]
    if isinstance(names, dict):
        names = [names.get(str(i)) for i in range(len(names))]
    if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
        raise AskewError(f"{path}: `names` must be a list, or map 0, 1, 2, ... to class names.")
    splits = {
        split: [str(entry) for entry in (entries if isinstance(entries, list) else [entries])]
        for split in ("train", "val", "test")
        if (entries := content.get(split)) and entries not in ("null", "~")
    }
    return Config(path, tuple(names), str(content.get("path", "")), splits)
