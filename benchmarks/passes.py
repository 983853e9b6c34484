"""Bare INT8 passes over one 1024 px window: an askew model beside Ultralytics' YOLO11n-OBB.

    python benchmarks/passes.py DOTA PEERS_PYTHON SCRATCH [MODEL.onnx]

Both run in this process's OpenVINO with the same settings, turn about.
"""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from serving import OFFLINE
from yolo import PEER, save_for_peer

from askew.card import INT8_FILE, SHIPPED
from askew.detection.runtime import CONFIG, openvino
from askew.labels.datasets import read_splits
from askew.scenes.scene import Window
from askew.scenes.sources import image_size, open_scene

SIDE, ROUNDS = 1024, 30


def main(dota: Path, python: Path, scratch: Path, model: Path | None = None) -> None:
    train = read_splits(dota / "train")["train"]
    sample = next(s for s in train.samples if min(image_size(s.image)) >= SIDE)
    if not list(scratch.glob("*/*.xml")):
        save_for_peer(replace(train, samples=(sample,)), scratch / "data")
        command = [python, PEER.absolute(), "quantise", scratch / "data/data.yaml"]
        subprocess.run(command, check=True, cwd=scratch, env=os.environ | OFFLINE)
    pixels = open_scene(sample.image).read(Window(0, 0, SIDE, SIDE))[None].copy()
    contenders = {
        "askew": (model or SHIPPED["askew-n"] / INT8_FILE, pixels),
        "YOLO11n-OBB": (
            next(scratch.glob("*/*.xml")),
            pixels.transpose(0, 3, 1, 2).astype("float32", order="C") / 255,
        ),
    }
    core, seconds = openvino.Core(), {name: [] for name in contenders}
    requests = {
        name: core.compile_model(path, "CPU", CONFIG).create_infer_request()
        for name, (path, _) in contenders.items()
    }
    for name in [*contenders] * ROUNDS:
        began = time.perf_counter()
        requests[name].infer([contenders[name][1]], share_inputs=True, share_outputs=True)
        seconds[name].append(time.perf_counter() - began)
    ours, theirs = map(statistics.median, seconds.values())
    print(f"askew {1000 * ours:.1f} ms, YOLO11n-OBB {1000 * theirs:.1f} ms: {ours / theirs:.2f}")


if __name__ == "__main__":
    main(*(Path(path).absolute() for path in sys.argv[1:]))
