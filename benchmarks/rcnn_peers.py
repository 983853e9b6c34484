"""The peers' side of `rcnn.py`, which runs this file in their environment."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from serving import SCORE, Work, serve


def mmrotate(folder: Path) -> dict[str, Work]:
    import mmrotate
    from mmdet.structures import DetDataSample
    from mmengine import Config
    from mmengine.structures import InstanceData
    from mmrotate.registry import MODELS
    from mmrotate.structures import RotatedBoxes
    from mmrotate.utils import register_all_modules

    register_all_modules()
    configs = Path(mmrotate.__file__).parent / ".mim/configs/oriented_rcnn"
    config = Config.fromfile(configs / "oriented-rcnn-le90_r50_fpn_1x_dota.py").model
    config.test_cfg.rcnn.score_thr = SCORE
    model = MODELS.build(config)
    model.load_state_dict(torch.load(folder / "mmrotate.pt", weights_only=True))

    def batch(tile: Any) -> dict[str, Any]:
        size = tile["pixels"].shape[:2]
        sample = DetDataSample(
            metainfo={"img_shape": size, "ori_shape": size, "scale_factor": (1, 1)}
        )
        boxes, labels = (torch.tensor(tile[key]) for key in ("boxes", "labels"))
        sample.gt_instances = InstanceData(bboxes=RotatedBoxes(boxes), labels=labels)
        bgr = torch.tensor(tile["pixels"]).flip(2).permute(2, 0, 1).contiguous()
        return {"inputs": [bgr], "data_samples": [sample]}

    @torch.inference_mode()
    def detect(tile: Any) -> np.ndarray:
        found = model.eval().test_step(batch(tile))[0].pred_instances
        return np.column_stack([found.bboxes, found.scores, found.labels])

    def loss(tile: Any) -> torch.Tensor:
        return model.parse_losses(model(**model.data_preprocessor(batch(tile), True), mode="loss"))[
            0
        ]

    return works(model, detect, loss)


def oriented_det(folder: Path) -> dict[str, Work]:
    from oriented_det.models import OrientedRCNN

    # The settings of its own DOTA configuration.
    model = OrientedRCNN(
        15,
        returned_layers=[1, 2, 3, 4],
        anchor_scales=[8],
        anchor_ratios=[0.5, 1.0, 2.0],
        rpn_post_nms_top_n=2000,
        rpn_nms_threshold=0.8,
        target_stds=(0.1, 0.1, 0.2, 0.2, 0.1),
        final_nms_iou_threshold=0.1,
        inference_pre_nms_score_threshold=SCORE,
        roi_inference_top_class_only=True,
    )
    weights = torch.load(folder / "mmrotate.pt", weights_only=True)
    body = {k.removeprefix("backbone."): v for k, v in weights.items() if k.startswith("backbone.")}
    model.backbone.body.load_state_dict(body)

    def image(tile: Any) -> list[torch.Tensor]:
        return [(torch.tensor(tile["pixels"]).permute(2, 0, 1).contiguous() - 114.0) / 58]

    @torch.inference_mode()
    def detect(tile: Any) -> None:
        model.eval()(image(tile))

    return works(model, detect)


def works(
    model: Any, detect: Work, loss: Callable[[Any], torch.Tensor] | None = None
) -> dict[str, Work]:
    if "channels-last" in sys.argv:
        model.to(memory_format=torch.channels_last)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.SGD(weights, 1e-5, momentum=0.9, weight_decay=1e-4)

    def step(tile: Any) -> None:
        model.train()
        loss(tile).backward()
        torch.nn.utils.clip_grad_norm_(weights, 35)
        optimiser.step()
        optimiser.zero_grad()

    return {"detect": detect, "step": step} if loss else {"detect": detect}


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    serve(folder, lambda: {"mmrotate": mmrotate, "oriented-det": oriented_det}[sys.argv[1]](folder))
