"""CVAT's XML for images, version 1.1."""

import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from askew.labels.documents import reading
from askew.labels.sheets import Sheet, as_rectangle, stated_size, turned
from askew.labels.types import Dataset
from askew.support.settings import require


def read(path: Path, root: Element) -> list[Sheet]:
    require(
        root.find("track") is None,
        f"{path}: holds video tracks. Export the task as 'CVAT for images 1.1'.",
    )
    sheets = []
    for image in root.iterfind("image"):
        sheet = Sheet(
            path, image.attrib["name"], stated_size(image.get("width"), image.get("height"))
        )
        for number, item in enumerate(image, 1):
            with reading(f"{path}, image {sheet.image}, shape {number}"):
                _add(sheet, item)
        sheets.append(sheet)
    return sheets


def _add(sheet: Sheet, item: Element) -> None:
    given, difficult = item.attrib, item.findtext("attribute[@name='difficult']")
    if item.tag == "polygon":
        sheet.add(
            [pair.split(",") for pair in given["points"].split(";")], given["label"], difficult
        )
    elif item.tag == "box":
        left, top, right, bottom = (float(given[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
        angle = math.radians(float(given.get("rotation", 0)))
        corners = turned((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, angle)
        sheet.add(corners, given["label"], difficult)
    else:
        sheet.lost[f"{item.tag} shapes left out"] += 1


def to_text(dataset: Dataset) -> str:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    declared = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for name in dataset.names:
        SubElement(SubElement(declared, "label"), "name").text = name
    for number, sample in enumerate(dataset.samples):
        width, height = map(str, sample.known_size())
        image = SubElement(
            root, "image", id=str(number), name=sample.file, width=width, height=height
        )
        for corners, name, difficult in sample.labels:
            tag, place = _shape(corners)
            item = SubElement(image, tag, place, label=name, occluded="0", z_order="0")
            if difficult:
                SubElement(item, "attribute", name="difficult").text = str(difficult)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _shape(corners: np.ndarray) -> tuple[str, dict[str, str]]:
    if not (rectangle := as_rectangle(corners)):
        return "polygon", {"points": ";".join(f"{x:.4f},{y:.4f}" for x, y in corners)}
    (x, y), (w, h, degrees) = corners.mean(axis=0), rectangle
    place = {"xtl": x - w / 2, "ytl": y - h / 2, "xbr": x + w / 2, "ybr": y + h / 2}
    return "box", {key: f"{value:.4f}" for key, value in (place | {"rotation": degrees}).items()}
