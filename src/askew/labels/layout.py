"""Where a data set keeps its splits, label files, images and class names."""

import os
import re
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from askew.labels import yolo
from askew.scenes.sources import images_in
from askew.support.errors import AskewError, some
from askew.support.files import read_text, visible_entries

_LABEL_FOLDERS = ("labeltxt", "labels", "annfiles", "annotations", "labeltxt-v1.0")
_IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img")
_SPLIT_FOLDERS = {"train": ("train", "trainval"), "val": ("val", "valid", "validation")}
_NAME_LISTS = ("classes.txt", "obj.names")
_NOT_LABELS = re.compile(r"(readme(\..*)?|licen[cs]e|classes|notes)", re.IGNORECASE)


@dataclass
class Split:
    """Label files and images, each keyed by the name that pairs them."""

    labels: dict[str, Path] = field(default_factory=dict)
    images: dict[str, Path] = field(default_factory=dict)
    names: tuple[str, ...] = ()

    def add(self, labels: list[Path], images: list[Path]) -> None:
        """Pair one folder's files by name. A name that an earlier folder took gets a prefix."""
        taken = {p.stem for p in labels + images if p.stem in self.labels or p.stem in self.images}
        prefix = f"{images[0].parent.as_posix()}/" if images else ""
        for known, paths in ((self.labels, labels), (self.images, images)):
            for path in paths:
                name = prefix + path.stem if path.stem in taken else path.stem
                if known.setdefault(name, path) != path:
                    raise AskewError(
                        f"{path} and {known[name]} have the same name, so labels cannot be "
                        "paired with images. Rename one."
                    )


def find_splits(path: Path, wanted: tuple[str, ...], images: Path | None) -> dict[str, Split]:
    """Find the `wanted` splits that exist. A data set without splits counts as the first."""
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        config = yolo.read_config(path)
        if not config:
            raise AskewError(f"{path}: a data.yaml needs `names:`, the list of classes.")
        path = path.parent
    elif path.is_file():
        split = _folder_split(path.parent, images)
        image = {name: file for name, file in split.images.items() if name == path.stem}
        return {wanted[0]: Split({path.stem: path}, image, split.names)}
    else:
        config = _config_in(path)
    if config and config.splits:
        return {name: _listed_split(config, name) for name in wanted if name in config.splits}
    names = config.names if config else ()
    holder = _child(path, _LABEL_FOLDERS) or path
    folders = {name: _child(holder, spellings) for name, spellings in _SPLIT_FOLDERS.items()}
    if not any(folders.values()):
        folders = {wanted[0]: path}
    return {k: _folder_split(found, images, names) for k in wanted if (found := folders.get(k))}


def _child(folder: Path, spellings: tuple[str, ...]) -> Path | None:
    children = {entry.name.lower(): entry for entry in visible_entries(folder)}
    return next((children[s] for s in spellings if s in children and children[s].is_dir()), None)


def _counterpart(folder: Path, own: tuple[str, ...], other: tuple[str, ...]) -> Path:
    """Go from `root/images[/split]` to `root/labels[/split]`, or back; else stay."""
    full = Path(os.path.abspath(folder))  # noqa: PTH100 - resolve() would follow links
    for level in (full, *full.parents[:2]):
        sibling = level.name.lower() in own and _child(level.parent, other)
        below = [part for part in full.relative_to(level).parts if part.lower() not in own]
        if sibling and (found := sibling.joinpath(*below)).is_dir():
            return found if folder.is_absolute() else Path(os.path.relpath(found))
    return folder


def _labels_for(image_folder: Path) -> Path:
    return _counterpart(image_folder, _IMAGE_FOLDERS, _LABEL_FOLDERS)


def _label_files(folder: Path) -> list[Path]:
    return [
        path
        for path in visible_entries(folder)
        if path.suffix.lower() == ".txt" and not _NOT_LABELS.fullmatch(path.stem)
    ]


def _folder_split(folder: Path, images: Path | None, names: tuple[str, ...] = ()) -> Split:
    labels = _child(folder, _LABEL_FOLDERS) or _labels_for(folder)
    images = images or _child(folder, _IMAGE_FOLDERS)
    images = images or _counterpart(folder, _LABEL_FOLDERS, _IMAGE_FOLDERS)
    labels = _child(labels, _LABEL_FOLDERS) or labels  # DOTA unpacks to labelTxt-v1.0/labelTxt
    split = Split(names=names or _names_near(labels))
    split.add(_label_files(labels), images_in(_child(images, _IMAGE_FOLDERS) or images))
    return split


def _listed_split(config: yolo.Config, name: str) -> Split:
    split = Split(names=config.names)
    for place in map(config.locate, config.splits[name]):
        if place.is_dir():
            for folder in (place, *sorted(p for p in place.rglob("*") if p.is_dir())):
                if images := images_in(folder):
                    split.add(_label_files(_labels_for(folder)), images)
            continue
        lines = filter(None, map(str.strip, read_text(place).splitlines()))
        images = [place.parent / line.replace("\\", "/") for line in lines]
        if missing := [image for image in images if not image.exists()]:
            raise AskewError(f"{place}: lists {some(missing)}, not found. Correct the list.")
        for folder, group in groupby(sorted(set(images)), lambda image: image.parent):
            listed, label_folder = list(group), _labels_for(folder)
            labels = [label_folder / f"{image.stem}.txt" for image in listed]
            split.add([label for label in labels if label.exists()], listed)
    return split


def _config_in(folder: Path) -> yolo.Config | None:
    files = [path for path in visible_entries(folder) if path.suffix.lower() in (".yaml", ".yml")]
    files = [path for path in files if path.stem.lower() in ("data", "dataset")] or files
    configs = [config for config in map(yolo.read_config, files) if config]
    if len(configs) > 1:
        raise AskewError(
            f"{folder}: {some(c.path.name for c in configs)} all list classes. Name one."
        )
    return configs[0] if configs else None


def _names_near(labels: Path) -> tuple[str, ...]:
    """Find class names beside a label folder, or up to two levels above it."""
    for folder in (labels, *labels.absolute().parents[:2]):
        for path in (folder / name for name in ("data.yaml", "data.yml", "dataset.yaml")):
            if path.is_file() and (config := yolo.read_config(path)):
                return config.names
        for path in (folder / name for name in _NAME_LISTS):
            if path.is_file():
                return tuple(filter(None, map(str.strip, read_text(path).splitlines())))
    return ()
