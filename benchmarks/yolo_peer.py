"""Ultralytics' YOLO11n-OBB, run in the peers' environment by `benchmarks/yolo.py`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from serving import Work, in_call_order, serve
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import OBBModel
from ultralytics.utils.torch_utils import ModelEMA

MODEL = "yolo11n-obb.yaml"


def train(scratch: Path, test: Path, epochs: int, side: int, batch: int) -> None:
    """Train from scratch, and write the boxes found in `test` as a DOTA Task 1 file."""
    model = YOLO(MODEL)
    # By default it steps once in 64 images, which would leave a short run very few steps.
    options = {"imgsz": side, "batch": batch, "nbs": batch, "epochs": epochs, "cache": "ram"}
    options |= {"device": "cpu", "val": False, "plots": False, "amp": False, "pretrained": False}
    model.train(data=scratch / "peer-data/data.yaml", project=scratch, name="peer", **options)
    lines = []
    for found in model.predict(test, imgsz=side, conf=0.02, stream=True, verbose=False):
        rows = torch.column_stack([found.obb.conf, found.obb.xyxyxyxy.flatten(1)]).tolist()
        lines += [" ".join([Path(found.path).stem, *map(str, row)]) + "\n" for row in rows]
    (scratch / "peer/found").mkdir()
    (scratch / "peer/found/Task1_ship.txt").write_text("".join(lines))


def works(scratch: Path, layout: torch.memory_format) -> dict[str, Work]:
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
        train(Path(folder), Path(rest[0]), *map(int, rest[1:]))
    else:
        serve(Path(folder), lambda: works(Path(folder), getattr(torch, job)))
