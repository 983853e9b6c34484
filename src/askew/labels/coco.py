"""COCO's JSON, with polygons or with CVAT's `rotation` attribute."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from askew.labels.documents import reading
from askew.labels.sheets import Sheet, stated_size, turned
from askew.labels.types import Dataset, spaceless


def read(path: Path, content: dict[str, Any]) -> list[Sheet]:
    names = {category["id"]: category["name"] for category in content["categories"]}
    sheets = {
        image["id"]: Sheet(
            path, image["file_name"], stated_size(image.get("width"), image.get("height"))
        )
        for image in content["images"]
    }
    if len(sheets) < len(content["images"]):
        raise ValueError("two images have one id")
    for number, item in enumerate(content["annotations"], 1):
        with reading(f"{path}, annotation {number}"):
            for key, known in (("image_id", sheets), ("category_id", names)):
                if item[key] not in known:
                    raise ValueError(f"{key} {item[key]!r} is not among those listed")
            extra = item.get("attributes") or {}
            difficult = extra.get("difficult") or item.get("iscrowd")
            sheets[item["image_id"]].add(
                _outline(item, extra), names[item["category_id"]], difficult
            )
    return list(sheets.values())


def _outline(item: dict[str, Any], extra: dict[str, Any]) -> Any:
    if (parts := item.get("segmentation")) and isinstance(parts, list):
        return np.hstack(parts)
    if len(item["bbox"]) != 4:
        raise ValueError("tools disagree on a bbox that is not four numbers; give a segmentation")
    x, y, w, h = map(float, item["bbox"])
    return turned(x + w / 2, y + h / 2, w, h, math.radians(float(extra.get("rotation") or 0)))


def to_text(dataset: Dataset) -> str:
    ids = {spaceless(name): number for number, name in enumerate(dataset.names, 1)}
    images = []
    items: list[dict[str, Any]] = []
    for image, sample in enumerate(dataset.samples, 1):
        width, height = sample.known_size()
        images.append({"id": image, "file_name": sample.file, "width": width, "height": height})
        for corners, name, difficult in sample.labels:
            (ax, ay), (bx, by) = corners[2] - corners[0], corners[3] - corners[1]
            item = {
                "id": len(items) + 1,
                "image_id": image,
                "category_id": ids[spaceless(name)],
                "segmentation": [corners.round(4).ravel().tolist()],
                "bbox": np.round([*corners.min(axis=0), *np.ptp(corners, axis=0)], 4).tolist(),
                "area": round(abs(ax * by - ay * bx) / 2, 4),
                "iscrowd": 0,
            }
            items.append(item | {"attributes": {"difficult": difficult}} if difficult else item)
    categories = [{"id": number, "name": name} for number, name in enumerate(dataset.names, 1)]
    head: dict[str, Any] = {"info": {}, "licenses": [], "categories": categories}
    return json.dumps(head | {"images": images, "annotations": items})
