"""The rows of `table.py` that time more processes: what each one added costs."""

import sys
from functools import partial

import inputs
from bench import SIDE, Bench, run, timed
from training import steady

from askew.support.threads import cores

_SCENES = 3


def workers(bench: Bench) -> None:
    """Time the command on large scenes, less its time on one small image."""
    (folder := bench.scratch / "copies").mkdir(exist_ok=True)
    for number in range(_SCENES):
        if not (link := folder / f"{number}.tif").exists():
            link.symlink_to(bench.scene)
    small = inputs.chips(bench.scene, bench.scratch / "one", 1, 1024)
    ray = ["--ray", "local"]
    for name, count, options in (("One process", 1, []), ("Ray", 1, ray), ("Ray", cores(), ray)):
        works = {
            key: partial(run, [*bench.detect(scenes), *options], ASKEW_THREADS=count)
            for key, scenes in (("start", small), ("all", folder))
        }
        start, whole = timed(works, 1).values()
        each = (whole - start) * count / (_SCENES * SIDE**2 / 1e9)
        print(f"| {name}, {count} core(s) | {start:.1f} s to start | {each:.0f} core-ms a Mpx |")


def ranks(bench: Bench) -> None:
    for count in (1, cores()):
        launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        launch += ["--master-addr=127.0.0.1"]
        seconds, _ = steady(bench.dota / "train", launch, OMP_NUM_THREADS=1)
        print(f"| torchrun, {count} process(es) of one thread | {count / seconds:.2f} Mpx/s |")
