"""Running an ONNX model on the CPU, in OpenVINO."""

from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from askew.card import METADATA_KEY, Card
from askew.detection.rewrites import fuse_pooling, use_winograd
from askew.geometry.boxes import Boxes
from askew.scenes.bands import channels
from askew.support.errors import AskewError
from askew.support.offline import no_telemetry

with no_telemetry():
    import openvino
    from openvino.frontend import FrontEndManager

# By default OpenVINO computes in bf16 or fp16 where the CPU can, which would round the
# coordinates in a large window to several pixels.
CONFIG = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}


class OnnxDetector:
    def __init__(self, path: Path) -> None:
        core = openvino.Core()
        try:
            # The ONNX front end by name: Core.read_model would try every format it knows.
            reader = FrontEndManager().load_by_framework("onnx")
            model = reader.convert(reader.load(str(path)))
        except Exception:  # its exceptions share no base
            raise AskewError(
                f"{path}: not an ONNX model, or a damaged one. Give a file made by askew export."
            ) from None
        key = ["framework", METADATA_KEY]
        text = model.get_rt_info(key).astype(str) if model.has_rt_info(key) else None
        self.card = Card.from_json(text, path)
        model.reshape([1, -1, -1, channels(self.card.bands)])
        fuse_pooling(model)
        use_winograd(model)
        compiled = core.compile_model(model, "CPU", CONFIG)
        self.lanes = int(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(self.lanes):
            self._idle.put(compiled.create_infer_request())

    def __call__(self, windows: np.ndarray, score: float) -> list[Boxes]:
        request = self._idle.get()
        try:
            found = []
            for window in windows:
                outputs = request.infer([window[None]], share_inputs=True, share_outputs=True)
                boxes, scores = outputs["boxes"][0], outputs["scores"][0]
                row, label = np.divmod(np.flatnonzero(scores >= score), scores.shape[1])
                found.append(Boxes(boxes[row], scores[row, label], label, self.card.classes))
            return found
        finally:
            self._idle.put(request)

    def __repr__(self) -> str:
        return (
            f"<{self.card.architecture}, {self.card.precision}, {len(self.card.classes)} classes>"
        )
