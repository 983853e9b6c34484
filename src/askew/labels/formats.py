"""Telling a label file's format from its content."""

import codecs
from collections.abc import Callable
from pathlib import Path
from typing import Any

from askew.labels import coco, cvat, dota, label_studio, labelme, voc, yolo
from askew.labels.documents import parse_csv, parse_json, parse_xml
from askew.labels.sheets import Sheet
from askew.labels.task1 import is_task1
from askew.labels.text import read_rows

READERS: dict[str, Callable[[Path, Any], list[Sheet]]] = {
    "coco": coco.read,
    "cvat": cvat.read,
    "label-studio": label_studio.read,
    "labelme": labelme.read,
    "rolabelimg": voc.read_voc,
    "hrsc": voc.read_hrsc,
    "dior": voc.read_voc,
    "fair1m": voc.read_fair1m,
}
LINES, VECTOR = ("dota", "yolo-obb"), "geojson"
FORMATS = (*LINES, *READERS, VECTOR)
_VECTOR_SUFFIXES = (".geojson", ".gpkg", ".shp", ".fgb", ".parquet", ".kml", ".kmz", ".gml", ".gdb")
SUFFIXES = (".txt", ".xml", ".json", ".csv", *_VECTOR_SUFFIXES)
_ENDS = 1 << 17
"""A file names its columns within this many bytes of its start or, in Parquet, its end."""


def recognise(path: Path) -> tuple[str | None, Any]:
    """Return a file's format and its parsed content. An empty text file fits either of `LINES`."""
    suffix = path.suffix.lower()
    if suffix in _VECTOR_SUFFIXES or path.is_dir():
        return VECTOR, None
    with path.open("rb") as file:
        head = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    if suffix == ".xml" or head.startswith(b"<"):
        root = parse_xml(path)
        return _xml_format(root), root
    if suffix == ".json" or head.startswith((b"{", b"[")):
        content = parse_json(path)
        return _json_format(content), content
    if suffix == ".csv":
        rows = parse_csv(path, ("annotation_id",))
        return (None, None) if rows is None else ("label-studio", [row for _, row in rows])
    if suffix != ".txt" and b"\0" in head:
        return VECTOR, None
    lines = read_rows(path)
    first = next((fields for _, fields in lines if not dota.is_header(fields)), None)
    return "" if first is None else LINES[yolo.looks_like(first)], lines


def _xml_format(root: Any) -> str | None:
    if root.tag != "annotation":
        return {"annotations": "cvat", "HRSC_Image": "hrsc"}.get(root.tag)
    if root.find("objects") is not None:
        return "fair1m"
    return "rolabelimg" if root.find("object/robndbox/x_left_top") is None else "dior"


def _json_format(content: Any) -> str | None:
    if isinstance(content, list):
        is_task = (
            content
            and isinstance(content[0], dict)
            and {"data", "annotation_id"} & content[0].keys()
        )
        return "label-studio" if is_task else None
    marks = {"shapes": "labelme", "annotations": "coco", "features": VECTOR}
    return next(
        (f for key, f in marks.items() if isinstance(content, dict) and key in content), None
    )


def holds_detections(path: Path) -> bool:
    """Tell whether a file in a label folder is what detect wrote there."""
    if path.suffix.lower() in (".geojson", ".json", ".gpkg", ".parquet"):
        with path.open("rb") as file:
            ends = file.read(_ENDS)
            file.seek(max(path.stat().st_size - _ENDS, 0))
            ends += file.read()
        marks = ((b"score", b"length_m", b"bearing"), (b'"score"', b'"cx"', b'"angle"'))
        return any(all(mark in ends for mark in each) for each in marks)
    return is_task1(path)
