"""Ultralytics' YOLO11n-OBB, run in the peers' environment by the other benchmarks."""

import json
import os
import shutil
import sys
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from serving import Work, in_call_order, serve
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.engine import trainer
from ultralytics.nn.tasks import OBBModel
from ultralytics.utils.torch_utils import ModelEMA

MODEL = "yolo11n-obb.yaml"


def train(scratch: Path, test: Path, options: dict[str, Any]) -> None:
    """Train from scratch, and write the boxes found in `test` as DOTA Task 1 files."""
    # A time limit then counts only the time that it really ran for.
    trainer.time = SimpleNamespace(time=time.process_time)
    model = YOLO(MODEL)
    # By default it steps once in 64 images, which would leave a short run very few steps.
    options |= {"nbs": options["batch"], "cache": "ram"}
    options |= {"device": "cpu", "val": False, "plots": False, "amp": False, "pretrained": False}
    model.train(data=scratch / "peer-data/data.yaml", project=scratch, name="peer", **options)
    lines = defaultdict(list)
    for found in model.predict(test, imgsz=options["imgsz"], conf=0.02, stream=True, verbose=False):
        rows = torch.column_stack([found.obb.conf, found.obb.xyxyxyxy.flatten(1)]).tolist()
        for label, row in zip(found.obb.cls.int().tolist(), rows, strict=True):
            lines[model.names[label]].append(" ".join([Path(found.path).stem, *map(str, row)]))
    (scratch / "peer/found").mkdir()
    for name, own in lines.items():
        (scratch / f"peer/found/Task1_{name}.txt").write_text("\n".join(own))


def quantise(data: Path, source: str, side: int) -> None:
    """Export weights, or an untrained network, to OpenVINO INT8 in the working folder."""
    model = YOLO(source if source.endswith(".yaml") else shutil.copy(source, "."))
    if source.endswith(".yaml"):
        network = OBBModel(source, nc=15, verbose=False)
        network.args, network.task, model.model = model.model.args, "obb", network
    model.export(format="openvino", int8=True, imgsz=side, data=str(data))


def works(scratch: Path, layout: torch.memory_format) -> dict[str, Work]:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    network = OBBModel(MODEL, nc=15, verbose=False).to(memory_format=layout)
    network.args = get_cfg()
    layers = in_call_order(network, torch.zeros(2, 3, 64, 64))
    for layer, state in zip(layers, torch.load(scratch / "weights.pt"), strict=True):
        layer.load_state_dict(state)
    average = ModelEMA(network)
    optimiser = torch.optim.SGD(network.parameters(), 1e-5, 0.937, nesterov=True)

    def convert(batch: Any) -> dict[str, torch.Tensor]:
        images = torch.tensor(batch["pixels"]).permute(0, 3, 1, 2) / 255
        boxes = torch.tensor(batch["boxes"])
        boxes[:, :4] /= images.shape[2]
        boxes[:, 4] = (boxes[:, 4] + np.pi / 4) % np.pi - np.pi / 4
        return {
            "img": images.contiguous(memory_format=layout),
            "batch_idx": torch.tensor(batch["image"]),
            "cls": torch.tensor(batch["labels"]),
            "bboxes": boxes,
        }

    def losses(batch: Any) -> np.ndarray:
        return network(convert(batch))[0].detach().numpy() / len(batch["pixels"])

    def step(batch: Any) -> None:
        network(convert(batch))[0].sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimiser.step()
        optimiser.zero_grad()
        average.update(network)

    return {"losses": losses, "step": step}


if __name__ == "__main__":
    job, folder, *rest = sys.argv[1:]
    if job == "train":
        train(Path(folder), Path(rest[0]), json.loads(rest[1]))
    elif job == "quantise":
        quantise(Path(folder), rest[0], int(rest[1]))
    else:
        serve(Path(folder), lambda: works(Path(folder), getattr(torch, job)))
