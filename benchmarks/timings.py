"""Time askew's own features: `python benchmarks/timings.py DOTA_FOLDER`, on a quiet machine.

The folder holds `val/images` and `real-detections/{labelTxt,detections}`.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import rasterio

import askew
from askew.labels.datasets import read_truth
from askew.scenes.scene import Window
from askew.scenes.sources import images_in, open_scene
from askew.support.files import write_bytes


def report(work: str, call: Callable[..., object], *args: object) -> None:
    """Print the best of three runs."""
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        call(*args)
        seconds.append(time.perf_counter() - began)
    print(f"| {work} | {min(seconds):.3g} |", flush=True)


def command(*args: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "askew", *map(str, args)], check=True, capture_output=True
    )


def mosaic(images: Path, path: Path, side: int) -> Path:
    """Write an uncompressed GeoTIFF of 500 px squares of real imagery."""
    squares = [open_scene(image).read(Window(0, 0, 500, 500)) for image in images_in(images)]
    grid = rasterio.Affine(0.3, 0, 500_000, 0, -0.3, 6_000_000)
    corners = itertools.product(range(0, side, 500), repeat=2)
    with rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32631", grid, "uint8") as file:
        for (y, x), square in zip(corners, itertools.cycle(squares)):
            file.write(square.transpose(2, 0, 1), window=((y, y + 500), (x, x + 500)))
    return path


def boxes(count: int, extent: float) -> np.ndarray:
    low, high = (0, 0, 20, 8, -2), (extent, extent, 80, 30, 2)
    return np.random.default_rng(count).uniform(low, high, (count, 5))


def main(dota: Path, scratch: Path) -> None:
    print("| Work | Seconds |\n|---|---|")
    images, found = dota / "val/images", dota / "real-detections"
    int8, fp32 = askew.load(), askew.load(precision="fp32")
    for side in (1000, 10_000):
        scene = mosaic(images, scratch / f"{side}.tif", side)
        report(f"{side:,} px GeoTIFF, INT8, model loaded", askew.detect, scene, int8)
        report(f"{side:,} px GeoTIFF, float, model loaded", askew.detect, scene, fp32)
        output = scratch / "out.geojson"
        report(f"{side:,} px GeoTIFF, whole command", command, "detect", scene, "-o", output)
    report("Scoring, in process", askew.evaluate, found, found / "detections")
    report("Scoring, whole command", command, "evaluate", found, found / "detections")
    report("Reading 458 label files", read_truth, found)
    for copy, file in itertools.product(range(10), (found / "labelTxt").iterdir()):
        write_bytes(scratch / f"labelTxt/{copy}-{file.name}", file.read_bytes())
    report("Reading 4,580 label files", read_truth, scratch / "labelTxt")
    for name, extent in (("sparse", 2000), ("dense", 40)):
        report(f"IoU of 2,000 x 500, {name}", askew.iou, boxes(2000, extent), boxes(500, extent))
    for count in (5000, 1_000_000):
        scores = np.random.default_rng(0).random(count)
        report(f"NMS of {count:,}", askew.nms, boxes(count, 20 * count**0.5), scores, 0.2)
    report("`askew --help`", command, "--help")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
