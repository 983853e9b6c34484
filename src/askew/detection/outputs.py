"""The files that detections are saved in, and reading them back to be scored."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TextIO

import numpy as np

from askew.geometry.boxes import Boxes
from askew.labels import task1
from askew.labels.text import is_number
from askew.labels.types import DetectionTable
from askew.support.errors import AskewError
from askew.support.files import PathLike, atomic_text, check_writable, existing, read_text

Row = dict[str, Any]
Kind = Literal["geojson", "csv", "task1", "zip"]

COLUMNS = ("image", "class", "score", "cx", "cy", "w", "h", "angle", "lon", "lat")
_REQUIRED = COLUMNS[:8]
_KINDS: dict[str, Kind] = {
    ".geojson": "geojson",
    ".json": "geojson",
    ".csv": "csv",
    ".zip": "zip",
    "": "task1",
}
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")


def check_output(path: PathLike, names: Sequence[str]) -> tuple[Path, Kind]:
    """Tell an output's format from its name, and refuse one that could not be written."""
    target = Path(path)
    is_folder = target.is_dir() or os.fspath(path).endswith(("/", os.sep))
    kind = "task1" if is_folder else _KINDS.get(target.suffix.lower())
    if kind is None:
        raise AskewError(
            f"{path}: cannot write {target.suffix} files. Use .geojson or .csv or, "
            "for Task 1 files, .zip or a name that ends with /."
        )
    if kind == "task1":
        task1.check_folder(target, names)
    check_writable(target / "Task1" if kind == "task1" else target)
    return target, kind


def write_csv(file: TextIO, rows: Iterable[Row]) -> None:
    """Write rows. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        risky = (key for key in ("image", "class") if row[key].startswith(_FORMULA))
        writer.writerow(row | {key: f"'{row[key]}" for key in risky})


def save_csv(path: Path, rows: Iterable[Row]) -> None:
    with atomic_text(path) as file:
        write_csv(file, rows)


def save_geojson(path: Path, features: Iterable[dict[str, Any]]) -> None:
    with atomic_text(path) as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for index, feature in enumerate(features):
            file.write(f"{',' if index else ''}\n{json.dumps(feature)}")
        file.write("\n]}\n")


def read_detections(source: PathLike) -> DetectionTable:
    """Read anything that `Detections.save` writes."""
    path = existing(source)
    if path.is_dir() or task1.is_task1(path):
        return task1.read(path)
    kind = _KINDS.get(path.suffix.lower())
    if kind == "zip":
        return task1.read_zip(path)
    if kind not in ("csv", "geojson"):
        raise AskewError(f"{path}: not detections. Give .geojson, .csv, .zip or Task1_<class>.txt.")
    images, classes, numbers = [], [], []
    for place, row in _csv_rows(path) if kind == "csv" else _geojson_rows(path):
        for key in _REQUIRED:
            if row.get(key) in (None, ""):
                raise AskewError(f"{place}: no {key}. Each row needs {', '.join(_REQUIRED)}.")
            if key in _REQUIRED[2:] and not is_number(str(row[key])):
                raise AskewError(f"{place}: {key} is {row[key]!r}, not a number like 12.5.")
        images.append(str(row["image"]))
        classes.append(str(row["class"]))
        numbers.append([float(row[key]) for key in _REQUIRED[2:]])
        if min(numbers[-1][3:5]) < 0:
            raise AskewError(f"{place}: w and h cannot be negative.")
    values = np.reshape(numbers, (-1, 6))
    return DetectionTable(images, classes, values[:, 0], Boxes(values[:, 1:]).corners, str(path))


def _csv_rows(path: Path) -> Iterator[tuple[str, Row]]:
    text = read_text(path)
    heading = text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=heading.count))
    header: list[str] = []
    try:
        for cells in ([cell.strip() for cell in cells] for cells in reader):
            if header and any(cells):
                unguarded = (cell.removeprefix("'") for cell in cells)
                yield f"{path}:{reader.line_num}", dict(zip(header, unguarded, strict=False))
            elif set(_REQUIRED) <= {cell.lower() for cell in cells}:
                header = [cell.lower() for cell in cells]
    except csv.Error as error:
        raise AskewError(f"{path}:{reader.line_num}: not valid CSV ({error}).") from None
    if not header:
        raise AskewError(f"{path}: needs a header row with {', '.join(_REQUIRED)}.")


def _geojson_rows(path: Path) -> Iterator[tuple[str, Row]]:
    try:
        for number, feature in enumerate(json.loads(read_text(path))["features"], 1):
            properties = {key.lower(): value for key, value in feature["properties"].items()}
            yield f"{path}, feature {number}", properties
    except json.JSONDecodeError as error:
        raise AskewError(f"{path}:{error.lineno}: not valid JSON ({error.msg}).") from None
    except (KeyError, TypeError, AttributeError):
        raise AskewError(f"{path}: not a FeatureCollection. Give what detect wrote.") from None
