"""The JSON of labelme and X-AnyLabeling, a file for each image."""

from pathlib import Path
from typing import Any

from askew.labels.documents import reading
from askew.labels.sheets import Sheet, stated_size

_AREAS = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral")


def read(path: Path, content: dict[str, Any]) -> list[Sheet]:
    size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    sheet = Sheet(path, content.get("imagePath") or path.stem, size)
    for number, shape in enumerate(content["shapes"], 1):
        with reading(f"{path}, shape {number}"):
            kind, points = shape.get("shape_type") or "polygon", shape["points"]
            if kind not in _AREAS:
                sheet.lost[f"{kind} shapes left out"] += 1
                continue
            if kind == "rectangle" and len(points) == 2:
                (left, right), (top, bottom) = map(sorted, zip(*points, strict=True))
                points = [(left, top), (right, top), (right, bottom), (left, bottom)]
            difficult = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
            sheet.add(points, shape["label"], difficult)
    return [sheet]
