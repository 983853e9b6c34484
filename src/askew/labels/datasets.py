"""Reading the labelled folder that a user has, whatever its format."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from askew.labels import dota, yolo
from askew.labels.documents import reading
from askew.labels.formats import FORMATS, LINES, READERS, VECTOR, recognise
from askew.labels.layout import Split, find_splits
from askew.labels.pairing import Pairing
from askew.labels.sheets import Sheet
from askew.labels.text import Row
from askew.labels.types import Dataset, Labels, Sample, image_key
from askew.scenes.ground import resolution
from askew.scenes.scene import Size
from askew.scenes.sources import image_size, placement
from askew.support.errors import AskewError, attempt, some, warn
from askew.support.files import PathLike, existing
from askew.support.settings import require

ALL_SPLITS = ("train", "val", "test")
_EACH_IMAGE = ("labelme", "rolabelimg", "hrsc", "dior", "fair1m")


def read_splits(path: PathLike, wanted: tuple[str, ...] = ("train", "val")) -> dict[str, Dataset]:
    """Read labelled images to train on: those of the `wanted` splits that exist.

    The first split must exist, and a data set without splits counts as that one.
    """
    found = _required(read_labels(path, wanted, with_images=True), path, wanted[0])
    for dataset in found.values():
        require(
            bool(dataset.samples),
            f"{path}: no label file has an image of its name. Put them in images/.",
        )
        report(dataset)
    return found


def read_truth(path: PathLike, images: PathLike | None = None) -> Dataset:
    """Read labels to score against, images or not: of a data set with splits, only `val`."""
    dataset = _required(read_labels(path, ("val",), images), path, "val")["val"]
    report(dataset)
    return dataset


def _required(found: dict[str, Dataset], path: PathLike, split: str) -> dict[str, Dataset]:
    require(split in found, f"{path}: has no {split} split. Name the folder that you mean.")
    return found


def report(dataset: Dataset) -> None:
    source = dataset.source
    if orphans := dataset.orphans:
        warn(f"{source}: left out the labels of {len(orphans)} missing image(s): {some(orphans)}.")
    if unlabelled := dataset.unlabelled:
        warn(
            f"{source}: left out {len(unlabelled)} image(s) with no label file: "
            f"{some(unlabelled)}. An empty label file marks an image as background."
        )
    if dataset.lost:
        warn(f"{source}: {'; '.join(f'{n:,} {what}' for what, n in dataset.lost.items())}.")
    if resized := dataset.resized:
        warn(
            f"{source}: {len(resized)} image(s) are not of the size that their labels state, so "
            f"the boxes may be misplaced: {some(resized)}. Use the images that were labelled."
        )


def read_labels(
    path: PathLike,
    wanted: tuple[str, ...],
    images: PathLike | None = None,
    *,
    only: str | None = None,
    with_images: bool = False,
    lenient: bool = False,
) -> dict[str, Dataset]:
    """Read those of the `wanted` splits that have labels, in any format or in `only` that one.

    `with_images` sets aside, as orphans, the labels whose image is missing. `lenient` does so
    only with those that cannot be read without it.
    """
    require(only in (None, *FORMATS), f"There is no format {only!r}. Use: {', '.join(FORMATS)}.")
    splits = find_splits(existing(path), wanted, None if images is None else existing(images))
    needy = FORMATS if with_images else ("yolo-obb",) if lenient else ()
    read = {name: _read(split, str(path), only, needy) for name, split in splits.items()}
    found = {name: dataset for name, dataset in read.items() if dataset.format}
    require(
        bool(found) or not splits,
        f"{path}: no {only + ' ' if only else ''}label files found. Give a label file, a folder "
        f"with images/ and labels/, or a data.yaml. The formats are {', '.join(FORMATS)}. "
        "Detections count as labels only if you name their file.",
    )
    return found


def _read(split: Split, source: str, only: str | None, needy: tuple[str, ...]) -> Dataset:
    pairing, lost, kinds = Pairing(split), Counter[str](), Counter[str]()
    samples: dict[str, tuple[Sample, Path, str]] = {}
    orphans, resized = [], []
    for kind, path, sample, labels in _entries(split, pairing, only, lost):
        kinds[kind] += 1
        if kind in needy and not sample.image:
            orphans.append(sample.name)
            continue
        before = Labels([], [])
        if sample.name in samples:
            earlier, other, other_kind = samples[sample.name]
            require(
                kind == other_kind == VECTOR,
                f"{other} and {path} both label {sample.name}. Name one of them, or move one away.",
            )
            before = earlier.labels
        sample = replace(sample, labels=before + labels() if len(before) else labels())
        samples[sample.name] = sample, path, kind
        if (
            sample.image
            and sample.size
            and _differs(attempt(image_size, sample.image), sample.size)
        ):
            resized.append(sample.image.name)
    kept = tuple(sample for sample, _, _ in samples.values())
    names = dota.ordered(name for sample in kept for name in sample.labels.classes)
    if set(kinds) == {"yolo-obb"}:
        names = split.names or tuple(sorted(names, key=int))
    used = {sample.image for sample in kept}
    return Dataset(
        kept,
        names,
        source,
        format=", ".join(kinds),
        files=tuple(split.labels),
        lost=dict(+lost),
        orphans=tuple(orphans),
        unlabelled=()
        if split.partial
        else tuple(p.name for p in split.images.values() if p not in used),
        resized=tuple(resized),
    )


def _differs(actual: Size | AskewError, stated: Size) -> bool:
    return actual != stated and not isinstance(actual, AskewError)


def _entries(
    split: Split, pairing: Pairing, only: str | None, lost: Counter[str]
) -> Iterator[tuple[str, Path, Sample, Callable[[], Labels]]]:
    """Yield each labelled image's format, label file and sample, and how to read its objects."""
    nothing, ground, blank, line_kind = Labels([], []), None, [], None
    for path, name in split.labels.items():
        kind, content = recognise(path)
        if kind in ("", *LINES):
            # One line can pass for the other format, so the first file that has any decides.
            line_kind = (only if only in LINES else None) or line_kind or kind
            if only not in (None, *LINES):
                continue
            image = split.images.get(name)
            sample = Sample(name, nothing, image, dota.parse_gsd(content))
            if not line_kind:
                blank.append((path, sample))
            else:
                yield line_kind, path, sample, _line_reader(line_kind, path, content, sample, split)
            continue
        if kind is None:
            require(
                len(split.labels) > 1 and name not in split.images,
                f"{path}: not labels in a format that askew reads: {', '.join(FORMATS)}.",
            )
            continue
        if only and READERS.get(only, only) != READERS.get(kind, kind):
            continue
        if kind == VECTOR:
            from askew.labels import vector

            ground = ground or vector.Ground(split.images)
            sheets: list[Sheet] = vector.read(path, ground)
        else:
            with reading(path):
                sheets = READERS[kind](path, content)
        # People rename an image and its label file, and leave the name inside as it was.
        renamed = (
            len(sheets) == 1
            and name in split.images
            and image_key(sheets[0].image) not in split.images
        )
        own = name if kind in _EACH_IMAGE or renamed else None
        for sheet, (called, image) in zip(sheets, pairing.pair(sheets, own), strict=True):
            lost.update(sheet.lost)
            sample = Sample(called, nothing, image, size=sheet.size, stated=sheet.image)
            yield kind, path, sample, sheet.labels
    yield from ((line_kind or "dota", path, sample, lambda: nothing) for path, sample in blank)


def _line_reader(
    kind: str, path: Path, rows: list[Row], sample: Sample, split: Split
) -> Callable[[], Labels]:
    def read() -> Labels:
        if kind == "dota":
            return dota.parse(path, rows)
        if not sample.image:
            raise AskewError(
                f"{path}: no image is named {sample.name}, and YOLO-OBB labels need its size. "
                "Put it in images/, or give --images."
            )
        return yolo.parse(path, rows, image_size(sample.image), split.names)

    return read


def resolution_of(sample: Sample) -> float | None:
    """Return the metres a pixel by the image's place on the map, or else by its label file."""
    if sample.image:
        size, place = placement(sample.image)
        if place:
            return resolution(place.pixel(*size))
    return sample.gsd
