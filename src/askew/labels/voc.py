"""The formats with one XML file for each image: roLabelImg, DIOR-R, FAIR1M and HRSC2016."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from askew.labels.documents import reading, texts
from askew.labels.sheets import Sheet, stated_size, turned

_DIOR_CORNERS = ("left_top", "right_top", "right_bottom", "left_bottom")


def read_voc(path: Path, root: Element) -> list[Sheet]:
    """roLabelImg and DIOR both extend Pascal VOC, and put different things in `robndbox`."""
    sheet = _sheet(path, root, root.findtext("filename"))
    for number, item in enumerate(root.iterfind("object"), 1):
        with reading(f"{path}, object {number}"):
            about = texts(item)
            sheet.add(_outline(item), about["name"], about.get("difficult"))
    return [sheet]


def _outline(item: Element) -> Any:
    boxes = {child.tag: texts(child) for child in item}
    if "robndbox" not in boxes and "bndbox" in boxes:
        left, top, right, bottom = (boxes["bndbox"][k] for k in ("xmin", "ymin", "xmax", "ymax"))
        return [(left, top), (right, top), (right, bottom), (left, bottom)]
    box = boxes["robndbox"]
    if "x_left_top" in box:
        return [(box[f"x_{corner}"], box[f"y_{corner}"]) for corner in _DIOR_CORNERS]
    return turned(*(box[key] for key in ("cx", "cy", "w", "h", "angle")))


def read_fair1m(path: Path, root: Element) -> list[Sheet]:
    sheet = _sheet(path, root, root.findtext("source/filename"))
    for number, item in enumerate(root.iterfind("objects/object"), 1):
        with reading(f"{path}, object {number}"):
            points = [(point.text or "").split(",") for point in item.iterfind("points/point")]
            sheet.add(points, item.findtext("possibleresult/name"))
    return [sheet]


def _sheet(path: Path, root: Element, image: str | None) -> Sheet:
    size = stated_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
    return Sheet(path, (image or "").strip() or path.stem, size)


def read_hrsc(path: Path, root: Element) -> list[Sheet]:
    """Its classes are numbers that the files do not name. Published scores take them as one."""
    about = texts(root)
    size = stated_size(about.get("Img_SizeWidth"), about.get("Img_SizeHeight"))
    sheet = Sheet(path, about.get("Img_FileName", path.stem), size)
    for number, item in enumerate(root.iterfind("HRSC_Objects/HRSC_Object"), 1):
        with reading(f"{path}, object {number}"):
            box = texts(item)
            corners = turned(*(box[f"mbox_{key}"] for key in ("cx", "cy", "w", "h", "ang")))
            sheet.add(corners, "ship", box.get("difficult"))
            sheet.lost["ship types merged into one class"] += "Class_ID" in box
    return [sheet]
