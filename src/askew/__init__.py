"""Find rotated objects in aerial and satellite imagery.

Names load on first use, so that importing askew costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from askew.support.errors import AskewError, AskewWarning

if TYPE_CHECKING:
    from askew.api import convert, evaluate, export, inspect, train, view
    from askew.detecting import detect
    from askew.detection.results import Detections
    from askew.geometry.boxes import Boxes
    from askew.geometry.overlap import iou
    from askew.geometry.suppression import nms
    from askew.labels.types import Labels
    from askew.loading import load

__all__ = [
    "AskewError",
    "AskewWarning",
    "Boxes",
    "Detections",
    "Labels",
    "convert",
    "detect",
    "evaluate",
    "export",
    "inspect",
    "iou",
    "load",
    "nms",
    "train",
    "view",
]

_OUTSIDE_API = {
    "Boxes": "geometry.boxes",
    "Detections": "detection.results",
    "Labels": "labels.types",
    "detect": "detecting",
    "iou": "geometry.overlap",
    "load": "loading",
    "nms": "geometry.suppression",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'askew' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"askew.{_OUTSIDE_API.get(name, 'api')}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
