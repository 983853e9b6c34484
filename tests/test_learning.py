"""Checks that take minutes: `make test-slow`."""

import subprocess
import sys
import time

import pytest

import askew
from askew.labels.drawn import save_drawn
from askew.training.checkpoint import CHECKPOINT_FILE, load_checkpoint

pytestmark = pytest.mark.slow


def test_askew_n_learns_drawn_scenes_from_imagenet_weights(tmp_path):
    data = save_drawn(tmp_path / "train", range(100, 112), (1024, 512), 256)
    unseen = save_drawn(tmp_path / "test", range(200, 204), (1024, 512), 256)
    run = askew.train(data, tmp_path / "run", epochs=8, settings={"crop": 192})
    assert askew.evaluate(unseen, askew.detect(unseen, run, score=0.02)).map > 0.8


def test_a_killed_process_resumes_to_the_unbroken_run(drawn, tmp_path):
    def train(name, *more):
        args = [drawn, "-o", tmp_path / name, "--epochs", 6, "--init", "scratch", "--device", "cpu"]
        args += ["--set", "crop=96", "--set", "epoch_steps=8", *more]
        return subprocess.Popen([sys.executable, "-m", "askew", "train", *map(str, args)])

    assert train("straight").wait() == 0
    victim, broken = train("broken"), tmp_path / "broken"
    while not ((broken / CHECKPOINT_FILE).exists() and load_checkpoint(broken)[0].done >= 0.5):
        assert victim.poll() is None
        time.sleep(0.1)
    victim.kill(), victim.wait()
    assert load_checkpoint(broken)[0].done < 1
    assert train("broken", "--resume").wait() == 0
    (ours, tensors), (theirs, expected) = map(load_checkpoint, (broken, tmp_path / "straight"))
    assert ours.best == theirs.best and tensors.keys() == expected.keys()
    assert all(tensors[key].equal(expected[key]) for key in expected)


def test_the_shipped_model_on_real_scenes(shared):
    val = shared / "dota/val"
    exact, quantised = (
        askew.evaluate(val, askew.detect(val, askew.load(precision=precision), score=0.02)).map
        for precision in ("fp32", "int8")
    )
    assert quantised >= max(0.5, exact - 0.005)
