"""Reading the labelled folder that a user has, whatever its format."""

from pathlib import Path

from askew.labels import dota, yolo
from askew.labels.layout import Split, find_splits
from askew.labels.text import read_rows
from askew.labels.types import Dataset, Sample
from askew.scenes.sources import image_size
from askew.support.errors import AskewError, some, warn
from askew.support.files import PathLike, existing


def read_splits(path: PathLike, wanted: tuple[str, ...] = ("train", "val")) -> dict[str, Dataset]:
    """Read labelled images to train on: those of the `wanted` splits that exist.

    The first split must exist, and a data set without splits counts as that one.
    """
    splits = _find(path, wanted, None)
    for split in splits.values():
        orphans = [name for name in split.labels if name not in split.images]
        if len(orphans) == len(split.labels):
            raise AskewError(
                f"{path}: no label file has an image of its name. Put them in images/."
            )
        if orphans:
            warn(f"{path}: left out {len(orphans)} label file(s) with no image: {some(orphans)}.")
        for name in orphans:
            del split.labels[name]
    return {name: _read(split, str(path)) for name, split in splits.items()}


def read_truth(path: PathLike, images: PathLike | None = None) -> Dataset:
    """Read labels to score against, images or not: of a data set with splits, only `val`."""
    splits = _find(path, ("val",), None if images is None else existing(images))
    return _read(splits["val"], str(path))


def _find(path: PathLike, wanted: tuple[str, ...], images: Path | None) -> dict[str, Split]:
    splits = find_splits(existing(path), wanted, images)
    if wanted[0] not in splits:
        raise AskewError(f"{path}: has no {wanted[0]} split. Name the folder that you mean.")
    if not splits[wanted[0]].labels:
        raise AskewError(
            f"{path}: no label files found. Give a folder with images/ and labelTxt/ (DOTA) "
            "or labels/ (YOLO-OBB), or a data.yaml."
        )
    return {name: split for name, split in splits.items() if split.labels}


def _read(split: Split, source: str) -> Dataset:
    if unlabelled := [path.name for name, path in split.images.items() if name not in split.labels]:
        warn(
            f"{source}: left out {len(unlabelled)} image(s) with no label file: "
            f"{some(unlabelled)}. An empty label file marks an image as background."
        )
    first_rows = (row for path in split.labels.values() for row in read_rows(path))
    first = next((fields for _, fields in first_rows if not dota.is_header(fields)), None)
    is_yolo = first is not None and yolo.looks_like(first)
    read_sample = _yolo_sample if is_yolo else _dota_sample
    samples = tuple(read_sample(name, path, split) for name, path in split.labels.items())
    present = dota.ordered(name for sample in samples for name in sample.labels.classes)
    if is_yolo:
        return Dataset(samples, split.names or tuple(sorted(present, key=int)), source)
    return Dataset(samples, present, source)


def _dota_sample(name: str, path: Path, split: Split) -> Sample:
    rows = read_rows(path)
    return Sample(name, dota.parse(path, rows), split.images.get(name), dota.parse_gsd(rows))


def _yolo_sample(name: str, path: Path, split: Split) -> Sample:
    if name not in split.images:
        raise AskewError(
            f"{path}: no image is named {name}, and YOLO-OBB labels need its size. "
            "Put it in images/, or give evaluate --images."
        )
    image = split.images[name]
    return Sample(name, yolo.parse(path, read_rows(path), image_size(image), split.names), image)
