"""The files that detections are saved in, and reading them back to be scored."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TextIO

import numpy as np

from askew.geometry.boxes import Boxes
from askew.labels import task1
from askew.labels.documents import parse_csv, parse_json
from askew.labels.text import is_number
from askew.labels.types import DetectionTable
from askew.support.errors import AskewError
from askew.support.files import PathLike, atomic_text, check_writable, existing, visible_entries

Row = dict[str, Any]
Kind = Literal["geojson", "gpkg", "parquet", "csv", "task1", "zip"]

_REQUIRED = ("image", "class", "score", "cx", "cy", "w", "h", "angle")
COLUMNS = (*_REQUIRED, "lon", "lat", "length_m", "width_m", "bearing")
_KINDS: dict[str, Kind] = {
    ".geojson": "geojson",
    ".json": "geojson",
    ".gpkg": "gpkg",
    ".parquet": "parquet",
    ".csv": "csv",
    ".zip": "zip",
    "": "task1",
}
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")


def check_output(
    path: PathLike, names: Sequence[str], inputs: Sequence[Path] = ()
) -> tuple[Path, Kind]:
    """Tell an output's format from its name, and refuse one that could not be written."""
    target = Path(path)
    is_folder = target.is_dir() or os.fspath(path).endswith(("/", os.sep))
    kind = "task1" if is_folder else _KINDS.get(target.suffix.lower())
    if kind is None:
        raise AskewError(
            f"{path}: cannot write {target.suffix} files. Use .geojson, .gpkg, .parquet or .csv "
            "or, for Task 1 files, .zip or a name that ends with /."
        )
    if kind == "task1":
        task1.check_folder(target, names)
    check_writable(target / "Task1" if kind == "task1" else target, inputs)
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


def save_layer(
    path: Path, kind: Kind, crs: Any, shapes: Sequence[Any], rows: Sequence[Row]
) -> None:
    import shapely

    from askew.scenes import layers

    types = dict.fromkeys(COLUMNS, float) | dict.fromkeys(COLUMNS[:2], object)
    columns = {key: np.array([row.get(key) for row in rows], kind) for key, kind in types.items()}
    geometries = shapely.from_geojson(np.array([s and json.dumps(s) for s in shapes], object))
    save = layers.save_geopackage if kind == "gpkg" else layers.save_parquet
    save(path, crs, geometries, columns)


def read_detections(source: PathLike) -> DetectionTable:
    """Read anything that `Detections.save` writes."""
    path = existing(source)
    if path.is_dir() or task1.is_task1(path):
        return task1.read(path)
    kind = _KINDS.get(path.suffix.lower())
    if kind == "zip":
        return task1.read_zip(path)
    readers = {
        "csv": _csv_rows,
        "geojson": _geojson_rows,
        "gpkg": _layer_rows,
        "parquet": _layer_rows,
    }
    if kind not in readers:
        raise AskewError(f"{path}: not detections. Give what detect wrote, or Task1_<class>.txt.")
    images, classes, numbers = [], [], []
    for place, row in readers[kind](path):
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
    rows = parse_csv(path, _REQUIRED)
    if rows is None:
        raise AskewError(f"{path}: needs a header row with {', '.join(_REQUIRED)}.")
    for line, row in rows:
        yield f"{path}:{line}", {key: cell.removeprefix("'") for key, cell in row.items()}


def _geojson_rows(path: Path) -> Iterator[tuple[str, Row]]:
    try:
        for number, feature in enumerate(parse_json(path)["features"], 1):
            properties = {key.lower(): value for key, value in feature["properties"].items()}
            yield f"{path}, feature {number}", properties
    except (KeyError, TypeError, AttributeError):
        raise AskewError(f"{path}: not a FeatureCollection. Give what detect wrote.") from None


def _layer_rows(path: Path) -> Iterator[tuple[str, Row]]:
    from askew.scenes.layers import read_layers

    for layer in read_layers(path):
        for row in range(len(layer.shapes)):
            yield f"{path}, feature {row + 1}", {k: cells[row] for k, cells in layer.fields.items()}


def holds_only_detections(path: Path) -> bool:
    """Tell whether this is Task 1 output or askew's CSV, which no label reader takes."""
    if path.is_dir():
        return any(map(task1.is_task1, visible_entries(path)))
    kind = _KINDS.get(path.suffix.lower())
    is_csv = kind == "csv" and parse_csv(path, _REQUIRED) is not None
    return is_csv or kind == "zip" or task1.is_task1(path)
