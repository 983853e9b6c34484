"""Polygons in a vector file, in any CRS, as labels of the rasters under them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from askew.geometry.boxes import Boxes
from askew.geometry.overlap import share_inside
from askew.labels.documents import reading
from askew.labels.sheets import Sheet
from askew.labels.types import Dataset, composed, image_key
from askew.scenes.georeference import WGS84, Georeference
from askew.scenes.layers import Layer, closed_rings, geojson_shapes, read_layers
from askew.scenes.scene import Size
from askew.scenes.sources import placement
from askew.support.errors import AskewError, warn
from askew.support.settings import require

_CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "type")
_PIXEL_FIELDS = ("cx", "cy", "w", "h", "angle")
_SHOWN, _CUT = 0.7, 2
"""As in DOTA's tiles, an object with less of its area in an image has difficulty 2 there."""


class Ground:
    """The images that vector files are laid over. Each is opened once."""

    def __init__(self, images: Mapping[str, Path]) -> None:
        self.images = images
        self._placed: dict[Path, tuple[Size, Georeference | None]] = {}
        self._footprints: dict[Any, shapely.STRtree] = {}

    def place(self, image: Path) -> tuple[Size, Georeference | None]:
        if image not in self._placed:
            self._placed[image] = placement(image)
        return self._placed[image]

    def footprints(self, crs: Any) -> shapely.STRtree:
        """Index the images' outlines in `crs`. One that is on no map has none."""
        if crs not in self._footprints:
            self._footprints[crs] = shapely.STRtree(
                [self._outline(i, crs) for i in self.images.values()]
            )
        return self._footprints[crs]

    def _outline(self, image: Path, crs: Any) -> Any:
        size, place = self.place(image)
        if not place:
            return None
        outline = shapely.segmentize(shapely.box(0, 0, *size), max(size) / 8)
        points = place.to_crs(shapely.get_coordinates(outline), crs or place.crs)
        return shapely.multipoints(points).convex_hull if np.isfinite(points).all() else None


def read(path: Path, ground: Ground) -> list[Sheet]:
    sheets: dict[str, Sheet] = {}
    lost: Counter[str] = Counter()
    layers = read_layers(path)
    for layer in layers:
        is_area = shapely.get_dimensions(layer.shapes) == 2
        lost["points and lines left out"] += int(
            (~is_area & ~shapely.is_missing(layer.shapes)).sum()
        )
        lost["scores left out"] += sum(score is not None for score in layer.fields.get("score", ()))
        classes = _classes(path, layer, ground, is_area.any(), len(layers))
        flags, placed = layer.fields.get("difficult"), np.zeros(len(is_area), bool)
        for name, rows in _rows_by_image(path, layer, ground, is_area):
            sheet = sheets.setdefault(name, Sheet(path, name))
            image = ground.images.get(image_key(name))
            sheet.size, place = ground.place(image) if image else (None, None)
            for row, points in zip(rows, _in_pixels(path, layer, rows, name, place), strict=True):
                with reading(f"{path}, feature {row + 1}"):
                    sheet.add(points, classes[row], flags and flags[row])
            if "image" not in layer.fields and sheet.size:
                _flag_the_cut(sheet, len(rows))
            placed[rows] = True
        lost["polygons left out as on no image"] += int((is_area & ~placed).sum())
    if sheets:
        next(iter(sheets.values())).lost.update(lost)
    elif any(len(layer.shapes) for layer in layers):
        raise AskewError(
            f"{path}: no polygon of it lies on a georeferenced image. Put the GeoTIFFs beside it "
            "or give --images, and check its CRS."
        )
    return list(sheets.values())


def _classes(path: Path, layer: Layer, ground: Ground, used: bool, layers: int) -> list[Any]:
    for key in _CLASS_FIELDS:
        if any(value is not None for value in layer.fields.get(key, ())):
            # A column of whole numbers that has gaps is read as floats.
            values = layer.fields[key]
            return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    name = layer.name if layers > 1 else path.stem
    if composed(path.stem) in ground.images or any(map(str.isdigit, name)):
        name = "object"
    if used:
        warn(f"{path.parent}: a layer has no field named class, so its polygons are all {name!r}.")
    return [name] * len(layer.shapes)


def _rows_by_image(
    path: Path, layer: Layer, ground: Ground, is_area: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Go by the `image` field, else by the file's own name, else by what lies on which image."""
    areas = np.flatnonzero(is_area)
    if "image" in layer.fields and None not in layer.fields["image"]:
        named: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(layer.fields["image"]):
            named[str(name)] += [row] if is_area[row] else []
        yield from ((name, np.array(rows, int)) for name, rows in named.items())
        return
    layer.fields.pop("image", None)
    own = ground.images.get(composed(path.stem))
    if own and not (len(areas) and ground.place(own)[1]):
        yield own.name, areas
    elif len(areas):
        with reading(path):
            footprints, images = ground.footprints(layer.crs), list(ground.images.values())
        shapes = shapely.STRtree(shapely.convex_hull(layer.shapes[areas]))
        # Inside what was labelled, an image without objects is background.
        labelled = shapely.box(*shapely.total_bounds(shapes.geometries))
        for index in sorted(footprints.query(labelled, "intersects")):
            outline = footprints.geometries[index]
            rows = areas[np.sort(shapes.query(outline, "intersects"))]
            if images[index] == own or (
                not own and (len(rows) or labelled.contains(outline.centroid))
            ):
                yield images[index].name, rows


def _in_pixels(
    path: Path, layer: Layer, rows: np.ndarray, image: str, place: Georeference | None
) -> list[np.ndarray]:
    fields = layer.fields
    if not len(rows):
        return []
    points, owner = shapely.get_coordinates(layer.shapes[rows], return_index=True)
    first = {key: values[rows[0]] for key, values in fields.items()}
    in_pixels = first.get("pixels") or ("cx" in first and first.get("lon") is None)
    if place and not in_pixels:
        with reading(path):
            points = place.to_pixels(points, layer.crs or place.crs)
    elif not in_pixels and set(_PIXEL_FIELDS) <= fields.keys():
        return list(Boxes([[fields[key][row] for key in _PIXEL_FIELDS] for row in rows]).corners)
    elif not in_pixels:
        # GeoJSON claims degrees whatever it holds, and nothing on the ground spans one.
        require(
            layer.crs in (None, WGS84) and np.ptp(points[owner == 0], axis=0).max() > 1,
            f"{path}: is in map coordinates, and there is no georeferenced image named {image}. "
            "Put it beside the file, or give --images.",
        )
    outlines = np.split(points, np.flatnonzero(np.diff(owner)) + 1)
    if "cx" in first:
        # The corners of a detection mark no front, and labelling tools want them clockwise.
        # With y down, that is what Shapely calls anticlockwise.
        return [r if shapely.is_ccw(shapely.linearrings(r)) else r[::-1] for r in outlines]
    turned = fields.get("reversed") or [False] * len(layer.shapes)
    return [ring[::-1] if turned[row] else ring for row, ring in zip(rows, outlines, strict=True)]


def _flag_the_cut(sheet: Sheet, count: int) -> None:
    assert sheet.size
    first = len(sheet.objects) - count
    boxes = Boxes.from_corners([corners for corners, _, _ in sheet.objects[first:]])
    for row in first + np.flatnonzero(
        share_inside(boxes.xywha, np.array([0, 0, *sheet.size])) < _SHOWN
    ):
        corners, name, difficult = sheet.objects[row]
        sheet.objects[row] = corners, name, difficult or _CUT


def to_text(dataset: Dataset) -> str:
    """Write WGS 84 for a georeferenced image, and otherwise pixels."""
    features = []
    for sample in dataset.samples:
        labels, place = sample.labels, sample.image and placement(sample.image)[1]
        crs = WGS84 if place else None
        rings, turned = closed_rings(
            place.to_lonlat(labels.corners) if place else labels.corners, crs
        )
        about = {"image": sample.file} if place else {"image": sample.file, "pixels": True}
        rows: list[tuple[Any, dict[str, Any]]] = [
            (shape, about | {"class": name, "difficult": difficult, "reversed": flipped})
            for shape, flipped, (_, name, difficult) in zip(
                geojson_shapes(rings, crs), turned.tolist(), labels, strict=True
            )
        ]
        for shape, properties in rows or [(None, about)]:
            features.append(
                json.dumps({"type": "Feature", "geometry": shape, "properties": properties})
            )
    return '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n"
