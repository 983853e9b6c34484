"""Running a PyTorch network as a detector."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from askew.card import Card
from askew.geometry.boxes import Boxes
from askew.models.network import Network
from askew.models.weights import load_network
from askew.support.errors import AskewError


def torch_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (name == kind or index.isdecimal())):
        raise AskewError(f"There is no device {name!r}. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise AskewError(
            f"--device {name}: PyTorch sees {torch.cuda.device_count()} CUDA device(s). "
            "Use --device cpu, or check the driver and PyTorch's build."
        )
    return torch.device(name)


class TorchDetector:
    """Runs a network in evaluation mode on the device that holds it."""

    lanes = 1

    def __init__(self, network: Network, card: Card, dtype: torch.dtype = torch.float32) -> None:
        self.card = card
        self._network = network
        self._device = next(network.parameters()).device
        self._dtype = dtype

    def __call__(self, windows: np.ndarray, score: float) -> list[Boxes]:
        mixed = torch.autocast(self._device.type, self._dtype, self._dtype != torch.float32)
        found = []
        with torch.inference_mode(), mixed:
            outputs = self._network(torch.tensor(windows, device=self._device))
            for boxes, scores in zip(*outputs, strict=True):
                row, label = torch.nonzero(scores >= score).unbind(1)
                xywha, best, label = (t.cpu() for t in (boxes[row], scores[row, label], label))
                found.append(Boxes(xywha.numpy(), best.numpy(), label.numpy(), self.card.classes))
        return found


def load_detector(path: Path, device: str, *, half: bool) -> TorchDetector:
    target = torch_device(device)
    network, card = load_network(path)
    card = replace(card, precision="fp16" if half else "fp32")
    return TorchDetector(network.to(target), card, torch.half if half else torch.float32)
