"""The rows of `table.py` that have no peer: start-up, memory and growth."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import inputs
from bench import Bench, run, timed

import askew
from askew.labels.datasets import read_truth

LAYOUTS = {
    f"{layout}, {compress}": {"tiled": layout == "tiled", "compress": compress} | more
    for layout in ("tiled", "striped")
    for compress, more in (("jpeg", {"photometric": "ycbcr"}), ("deflate", {"zlevel": 1}))
}
_SMALL, _HUGE = 5000, 50_000


def _small(bench: Bench) -> Path:
    return inputs.mosaic(read_truth(bench.dota / "val"), bench.scratch / "small", _SMALL)


def start(bench: Bench) -> None:
    seconds = timed({"help": partial(run, [sys.executable, "-m", "askew", "--help"])}, 5)
    print(f"| `askew --help` | {seconds['help']:.2f} |")
    command = bench.detect(_small(bench))
    with tempfile.TemporaryDirectory() as empty:
        detect = partial(run, command, NUMBA_CACHE_DIR=empty, XDG_CACHE_HOME=empty)
        seconds = timed({"first": detect, "second": detect}, 1)
    print("| With nothing cached, then again | {first:.1f}, {second:.1f} |".format(**seconds))


def scenes(bench: Bench) -> None:
    """The small scene is timed with its model loaded, so that start-up does not flatter."""
    model = askew.load(bench.model, precision="int8")
    for name, options in LAYOUTS.items():
        small, huge = (
            inputs.repeated(_small(bench), bench.scratch / f"{name} {side}.tif", side, **options)
            for side in (_SMALL, _HUGE)
        )
        little = timed({name: partial(askew.detect, small, model)}, 5)[name] / _SMALL**2
        peaks = []
        command = bench.detect(huge, "huge.geojson")
        large = timed({name: lambda c=command, p=peaks: p.append(run(c))}, 1)[name] / _HUGE**2
        huge.unlink()
        print(f"| {name} | {1e9 * little:.1f} ms a Mpx | {1e9 * large:.1f} | {peaks[0]:.2f} GB |")
