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
    """Read the `wanted` splits that exist. A data set without splits counts as the first."""
    splits = find_splits(existing(path), wanted, None)
    return {name: _read(split, str(path)) for name, split in splits.items()}


def read_dataset(path: PathLike, split: str = "val", images: PathLike | None = None) -> Dataset:
    """Read labels: of a data set that has splits, only `split`."""
    found = find_splits(existing(path), (split,), None if images is None else existing(images))
    if not found:
        raise AskewError(f"{path}: has no {split} split. Name the split's own folder.")
    return _read(found[split], str(path))


def _read(split: Split, source: str) -> Dataset:
    if not split.labels:
        raise AskewError(
            f"{source}: no label files found. Give a folder with images/ and labelTxt/ (DOTA) "
            "or labels/ (YOLO-OBB), or a data.yaml."
        )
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
