"""A contender in a process of its own, which times one piece of work whenever it is asked."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

SCORE = 0.25
Work = Callable[[Any], np.ndarray | None]
_OFFLINE = {"CI": "true", "ORT_DISABLE_TELEMETRY": "1", "NO_ALBUMENTATIONS_UPDATE": "1"}


def serve(folder: Path, prepare: Callable[[], dict[str, Work]]) -> None:
    """Answer each line `work tile` with its seconds, its result and the peak memory so far."""
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        works = prepare()
        for line in sys.stdin:
            work, name = line.split()
            tile = dict(np.load(folder / f"{name}.npz"))
            began = time.perf_counter()
            result = works[work](tile)
            answer = {"seconds": time.perf_counter() - began}
            answer["gigabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            answer["result"] = None if result is None else result.tolist()
            print(json.dumps(answer), file=answers, flush=True)


class Contender:
    def __init__(self, *command: object) -> None:
        pipe, env = subprocess.PIPE, os.environ | _OFFLINE
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=pipe, stdout=pipe, text=True, env=env
        )

    def ask(self, work: str, tile: str) -> dict[str, Any]:
        print(work, tile, file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self._process.args} stopped. Its error is above.")
        return json.loads(line)

    def close(self) -> None:
        self._process.communicate()
