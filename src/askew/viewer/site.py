"""The viewer's page and the files that it asks for, whether they are served or embedded."""

import base64
import gzip
import hashlib
import json
import re
import threading
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from askew.detection.results import Detections, SceneBoxes
from askew.evaluation.verdicts import MEANINGS, Kind
from askew.geometry.boxes import Boxes
from askew.support.errors import AskewError, attempt
from askew.viewer.gallery import Gallery, Role, Sight
from askew.viewer.styles import STYLES, class_colour
from askew.viewer.templates import asset, render
from askew.viewer.tiles import TILE, Pyramid

KINDS = {"jpg": "image/jpeg", "json": "application/json", "gz": "application/gzip"}
_PATH = re.compile(r"(\d{1,9})/(?:(\d{1,2})/(\d{1,9})/(\d{1,9})\.jpg|([a-z.]+))", re.ASCII)
_SCRIPTS = ("leaflet/leaflet.js", "marks.js", "layers.js", "viewer.js")


class OpenSight:
    def __init__(self, gallery: Gallery, sight: Sight) -> None:
        self._gallery, self._sight = gallery, sight
        self.pyramid = Pyramid(sight.open())
        self._place = self.pyramid.scene.georeference

    def facts(self) -> dict[str, Any]:
        scene, sight = self.pyramid.scene, self._sight
        return {
            "width": scene.width,
            "height": scene.height,
            "top": self.pyramid.top,
            "finest": 0,
            "mapped": bool(self._place),
            "detected": bool(sight.found),
            "judged": bool(sight.found) and sight.truth is not None,
        }

    @cached_property
    def _marked(self) -> tuple[SceneBoxes, np.ndarray]:
        corners, scores, labels, roles = self._gallery.marks(self._sight)
        boxes = Boxes.from_corners(corners, scores, labels, self._gallery.names)
        return SceneBoxes(self._sight.name, boxes, self._place, corners), roles

    def marks(self, effort: int = 0) -> bytes:
        """Return float32 rows of 8 coordinates, score, label, role, length, width and bearing.

        They are in gzip's format, and compressed with `effort`, from 0 to 9.
        """
        marked, roles = self._marked
        boxes = marked.boxes
        in_pixels = (*boxes.xywha.T[2:4], (np.degrees(boxes.xywha[:, 4]) + 90) % 180)
        measures = marked.on_ground(self._place) if self._place else in_pixels
        columns = [marked.corners.reshape(-1, 8), boxes.scores, boxes.labels, roles, *measures]
        return gzip.compress(np.column_stack(columns).astype("<f4").tobytes(), effort)

    def features(self) -> bytes:
        """Return a GeoJSON feature for each mark."""
        features = Detections([self._marked[0]], self._gallery.names).__geo_interface__["features"]
        return gzip.compress(json.dumps(features, separators=(",", ":")).encode(), 4)


class Site:
    def __init__(self, gallery: Gallery, score: float) -> None:
        self.gallery, self._score = gallery, score
        self._lock = threading.Lock()
        self._recent = lru_cache(2)(lambda index: OpenSight(gallery, gallery.sights[index]))

    def opened(self, index: int) -> OpenSight:
        with self._lock:
            return self._recent(index)

    def page(self, files: Mapping[str, str] | None = None) -> bytes:
        """Return the page, with `files` as data URLs in it unless it is to fetch them."""
        script = "\n;".join(map(asset, _SCRIPTS))
        names = self.gallery.names
        settings = {
            "scenes": [sight.name for sight in self.gallery.sights],
            "classes": [{"name": n, "colour": class_colour(i)} for i, n in enumerate(names)],
            "score": self._score,
            "tile": TILE,
            "roles": {role.name: int(role) for role in (*Kind, *Role)},
            "meanings": [MEANINGS[kind] for kind in Kind],
            "styles": [style._asdict() for style in STYLES.values()],
            "files": files,
        }
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        return render("viewer.html", settings=settings, script=script, digest=digest)

    def file(self, path: str) -> bytes | None:
        """Make one of the page's files. Nothing is ever looked up on disk by `path`."""
        match = _PATH.fullmatch(path)
        if not match or (index := int(match[1])) >= len(self.gallery.sights):
            return None
        if match[5] == "scene.json":
            sight = attempt(self.opened, index)
            facts = {"error": str(sight)} if isinstance(sight, AskewError) else sight.facts()
            return json.dumps(facts).encode()
        if match[5] == "marks.gz":
            return self.opened(index).marks()
        if match[5] == "features.gz":
            return self.opened(index).features()
        if match[5]:
            return None
        pyramid, place = self.opened(index).pyramid, tuple(map(int, match.groups()[1:4]))
        return pyramid.tile(*place) if pyramid.has(*place) else None
