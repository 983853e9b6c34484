"""The rows of `table.py` that time training."""

import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import inputs
import numpy as np
from bench import Bench, row, run
from serving import KEEP_MEMORY, ask
from yolo import BATCH, PEER, save_batches

import askew
from askew.labels.datasets import read_truth

_STEPS, _SCENES = 200, 5000


def steady(
    data: Path, launch: Sequence[str] = (sys.executable,), **env: object
) -> tuple[float, float]:
    """Train by the default recipe at its full crop. Return seconds a megapixel, and gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--val=none", "--epochs=1", f"--set=epoch_steps={_STEPS}", "--set=first_crop=1"]
        peak = run([*launch, "-m", "askew", "train", data, "-o", folder, *options], **env)
        log = np.genfromtxt(f"{folder}/metrics.csv", delimiter=",", names=True)[50:]
        recipe = askew.load(folder).card.training["recipe"]
    megapixels = np.ptp(log["step"]) * recipe["batch"] * recipe["cropping"]["crop"] ** 2 / 1e6
    return 60 * np.ptp(log["minutes"]) / megapixels, peak


def pixels(bench: Bench) -> None:
    """The peer's batches are ready in memory. askew's time includes cutting its own."""
    os.environ.update(KEEP_MEMORY)
    peers = {}
    for side, names in save_batches(bench.dota / "train", bench.scratch).items():
        answers = ask((bench.python, PEER, "channels_last", bench.scratch), "step", names)
        seconds = statistics.median(answer["seconds"] for answer in answers[1:])
        peers[f"YOLO11n-OBB at {side} px"] = seconds / (BATCH * side**2 / 1e6)
    row("Training, a megapixel", steady(bench.dota / "train")[0], peers)


def many_scenes(bench: Bench) -> None:
    """Train on many names for one JPEG of 4,000 px, each of which is decoded on its own."""
    folder = bench.scratch / "scenes"
    source = inputs.mosaic(read_truth(bench.dota / "train"), bench.scratch / "4000", 4000)
    image = inputs.chips(source, bench.scratch / "4000/jpeg", 1, 4000) / "0.jpg"
    for part, file in (("images", image), ("labelTxt", source.parents[1] / "labelTxt/scene.txt")):
        if not (folder / part).exists():
            (folder / part).mkdir(parents=True)
            for number in range(_SCENES):
                (folder / part / f"S{number}{file.suffix}").symlink_to(file)
    print("| Training on 5,000 scenes | {:.3f} s a Mpx | {:.1f} GB |".format(*steady(folder)))
