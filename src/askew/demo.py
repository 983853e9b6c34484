"""The whole route in one call, on a drawn scene or on the user's own."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from askew import api
from askew.card import Card
from askew.detecting import detect
from askew.detection.calibration import DEFAULT_SCORE, SCORING_SCORE
from askew.detection.results import Detections
from askew.evaluation.scoring import Evaluation
from askew.labels import dota
from askew.labels.types import Labels
from askew.loading import load
from askew.scenes.drawn import draw_scene
from askew.scenes.sources import image_size
from askew.support.files import atomic, check_writable, existing, write_bytes
from askew.support.progress import say
from askew.support.settings import require

_SIZE, _GSD, _SEED = (6144, 4096), 0.25, 0
_CRS, _CORNER = "EPSG:32631", (500_000, 6_000_000)  # open water in the North Sea


@dataclass(frozen=True, kw_only=True)
class Demo:
    found: Detections
    card: Card
    size: tuple[int, int]
    seconds: float
    geojson: Path
    page: Path
    evaluation: Evaluation | None
    caveat = (
        "The scene is drawn, and the model has seen drawings like it. "
        "This score is a self-check, not a claim of accuracy on real imagery."
    )


def run_demo(folder: Path, own_scene: Path | None = None) -> Demo:
    check_writable(folder / "drawn.tif")
    path = existing(own_scene) if own_scene else _draw(folder)
    require(path.is_file(), f"{path}: the demo takes one image. For a folder, use askew detect.")
    size, model = image_size(path), load()
    began = time.perf_counter()
    found = detect(path, model, score=SCORING_SCORE, progress=True)
    seconds = time.perf_counter() - began
    truth, evaluation = None if own_scene else path.with_suffix(".txt"), None
    if truth:
        evaluation = api.evaluate(truth, found, images=path, report=folder / "drawn-report.html")
        report = {"note": Demo.caveat, **evaluation.to_dict()}
        write_bytes(folder / "drawn-score.json", json.dumps(report, indent=2).encode())
    geojson, page = (folder / f"{path.stem}-boxes.{suffix}" for suffix in ("geojson", "html"))
    api.view(path, found, truth=truth, out=page)
    found = found.where(lambda boxes: boxes.scores >= DEFAULT_SCORE)
    found.save(geojson)
    return Demo(
        found=found,
        card=model.card,
        size=size,
        seconds=seconds,
        geojson=geojson,
        page=page,
        evaluation=evaluation,
    )


def _draw(folder: Path) -> Path:
    """Write a drawn GeoTIFF, and its DOTA labels beside it."""
    import rasterio

    path = folder / "drawn.tif"
    say(f"Drawing {path}")
    pixels, boxes = draw_scene(*_SIZE, _SEED)
    grid = rasterio.Affine(_GSD, 0, _CORNER[0], 0, -_GSD, _CORNER[1])
    layout = {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 92}
    with (
        atomic(path) as partial,
        rasterio.open(partial, "w", "GTiff", *_SIZE, 3, _CRS, grid, "uint8", **layout) as file,
    ):
        file.write(np.moveaxis(pixels, 2, 0))
    labels = Labels(boxes.corners, boxes.classes)
    write_bytes(path.with_suffix(".txt"), dota.to_text(labels, _GSD).encode())
    return path
