"""What the rows of `table.py` share: their inputs, their clock and their form."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import inputs
import numpy as np
from serving import OFFLINE, ask

from askew.labels.datasets import read_truth

PEERS = Path(__file__).with_name("table_peers.py").absolute()
SIDE = 10_000


@dataclass
class Bench:
    dota: Path
    python: Path
    weights: Path
    scratch: Path
    model: str

    @cached_property
    def scene(self) -> Path:
        return inputs.mosaic(read_truth(self.dota / "val"), self.scratch / "scene", SIDE)

    def detect(self, scene: Path, out: str = "out.csv") -> list[object]:
        options = "-o", self.scratch / out, "--model", self.model, "--precision", "int8"
        return [sys.executable, "-m", "askew", "detect", scene, *options]

    def peer(self, work: str, *jobs: Mapping[str, Any]) -> tuple[float, Any]:
        """Return a peer's median seconds and last result. The first job only warms it up."""
        for number, job in enumerate(jobs):
            np.savez(self.scratch / f"job{number}.npz", **job)
        names = [f"job{number}" for number in range(len(jobs))]
        answers = ask((self.python, PEERS, self.scratch), work, names)[1:]
        return statistics.median(answer["seconds"] for answer in answers), answers[-1]["result"]


def timed(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Return median seconds. The works take turns, so that a drifting machine slows them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for name in [*works] * rounds:
        began = time.perf_counter()
        works[name]()
        seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(own) for name, own in seconds.items()}


def run(command: list[object], **env: object) -> float:
    """Run a process, and return its peak memory in gigabytes."""
    environment = os.environ | OFFLINE | {key: str(value) for key, value in env.items()}
    # A child's peak counts that of the process that starts it, so a small one does.
    report = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=-3);"
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-S", "-c", report, *map(str, command)]
    return int(subprocess.check_output(line, env=environment)) * 1024 / 1e9


def row(work: str, ours: float, peers: Mapping[str, float], note: object = "") -> None:
    """Print askew's seconds beside the fastest peer's."""
    best = min(peers, key=peers.__getitem__)
    others = ", ".join(f"{name} {peers[name]:.3g}" for name in peers if name != best)
    cells = work, f"{ours:.3g}", best, f"{peers[best]:.3g}", f"{peers[best] / ours:.2f}x"
    print("|", " | ".join(cells), "|", others, note, "|", flush=True)
