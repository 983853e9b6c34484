"""Where a data set keeps its splits, label files, images and class names."""

import os
import re
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from askew.labels import yolo
from askew.labels.formats import SUFFIXES, holds_detections
from askew.labels.types import composed
from askew.scenes.sources import images_in
from askew.support.errors import AskewError, attempt, some
from askew.support.files import read_text, visible_entries

_LABEL_FOLDERS = ("labeltxt", "labels", "annfiles", "annotations", "labeltxt-v1.0", "labelxml")
_IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "img", "allimages")
_SPLIT_FOLDERS = {
    "train": ("train", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
}
_NAME_LISTS = ("classes.txt", "obj.names")
_NOT_LABELS = re.compile(
    r"(readme(\..*)?|licen[cs]e|classes|notes|.*\.(aux|shp|tiff?))", re.IGNORECASE
)


@dataclass
class Split:
    """Label files, and images keyed by the name that pairs them."""

    labels: dict[Path, str] = field(default_factory=dict)
    images: dict[str, Path] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    root: Path | None = None
    """Where to look further for an image that a label file names."""
    partial: bool = False
    """Whether the images are also those of other label files than these."""

    def add(self, labels: list[Path], images: list[Path]) -> None:
        """Name one folder's files by their stems. One that an earlier folder took gets a prefix."""
        taken = {*self.labels.values(), *self.images}
        prefix = f"{images[0].parent.as_posix()}/" if images else ""
        stems = {path: composed(path.stem) for path in labels + images}
        names = {path: prefix * (stem in taken) + stem for path, stem in stems.items()}
        self.labels |= {path: names[path] for path in labels}
        for path in images:
            if (other := self.images.setdefault(names[path], path)) != path:
                raise AskewError(
                    f"{path} and {other} have the same name, so labels cannot be "
                    "paired with images. Rename one."
                )


def find_splits(path: Path, wanted: tuple[str, ...], images: Path | None) -> dict[str, Split]:
    """Find the `wanted` splits that exist. A data set without splits counts as the first."""
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        config = yolo.read_config(path)
        if not config:
            raise AskewError(f"{path}: a data.yaml needs `names:`, the list of classes.")
        path = path.parent
    elif path.is_file() or path.suffix.lower() == ".gdb":
        split = _folder_split(path.parent, images)
        return {wanted[0]: replace(split, labels={path: composed(path.stem)}, partial=True)}
    else:
        config = _config_in(path)
    if config and config.splits:
        listed = (name for name in wanted if name in config.splits)
        # Many a data.yaml lists a test split that was never handed out.
        return {k: _listed_split(config, k) for k in listed if k != "test" or _has_test(config)}
    names = config.names if config else ()
    holder = _child(path, _LABEL_FOLDERS) or path
    folders = {name: _child(holder, spellings) for name, spellings in _SPLIT_FOLDERS.items()}
    files = _split_files(label_files(holder))
    if files.keys() >= {"train", "val"} and not (
        folders["train"] and _folder_split(folders["train"], None).labels
    ):
        return {
            k: Split({files[k]: files[k].stem}, root=images or path) for k in wanted if k in files
        }
    if not (folders["train"] or folders["val"]):
        return {wanted[0]: _folder_split(path, images, names)}
    return {
        k: _folder_split(found, _within(images, k), names)
        for k in wanted
        if (found := folders.get(k))
    }


def _has_test(config: yolo.Config) -> bool:
    return not any(isinstance(attempt(config.locate, e), AskewError) for e in config.splits["test"])


def _within(images: Path | None, split: str) -> Path | None:
    return images and (_child(images, _SPLIT_FOLDERS[split]) or images)


def _split_files(files: list[Path]) -> dict[str, Path]:
    """Find files named as COCO's `instances_train2017.json` is, if there is one to a split."""
    found = {
        split: [
            f
            for f in files
            if f.suffix.lower() != ".txt"
            and set(spellings) & set(re.split("[^a-z]+", f.stem.lower()))
        ]
        for split, spellings in _SPLIT_FOLDERS.items()
    }
    return {split: own[0] for split, own in found.items() if len(own) == 1}


def _child(folder: Path, spellings: tuple[str, ...]) -> Path | None:
    entries = visible_entries(folder) if folder.is_dir() else []
    children = {entry.name.lower(): entry for entry in entries}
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


def label_files(folder: Path) -> list[Path]:
    return [
        path
        for path in visible_entries(folder)
        if path.suffix.lower() in SUFFIXES
        if not (_NOT_LABELS.fullmatch(path.stem) or holds_detections(path))
    ]


def _folder_split(folder: Path, images: Path | None, names: tuple[str, ...] = ()) -> Split:
    labels = _child(folder, _LABEL_FOLDERS) or _labels_for(folder)
    images = images or _child(folder, _IMAGE_FOLDERS)
    images = images or _counterpart(folder, _LABEL_FOLDERS, _IMAGE_FOLDERS)
    labels = _child(labels, _LABEL_FOLDERS) or labels  # DOTA unpacks to labelTxt-v1.0/labelTxt
    # With no folder of images beside that of the labels, they may be anywhere above it.
    above = images == folder and folder.absolute().name.lower() in _LABEL_FOLDERS
    split = Split(names=names or _names_near(labels), root=folder / ".." if above else images)
    split.add(label_files(labels), images_in(_child(images, _IMAGE_FOLDERS) or images))
    return split


def _listed_split(config: yolo.Config, name: str) -> Split:
    split = Split(names=config.names)
    for place in map(config.locate, config.splits[name]):
        if place.is_dir():
            for folder in (place, *sorted(p for p in place.rglob("*") if p.is_dir())):
                if images := images_in(folder):
                    split.add(label_files(_labels_for(folder)), images)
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
