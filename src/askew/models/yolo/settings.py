"""What can be set in a YOLO11. The defaults are the published baseline's."""

import math
from dataclasses import dataclass

from askew.support.settings import require


@dataclass(frozen=True, kw_only=True)
class YoloSettings:
    class_weight: float = 0.5
    box_weight: float = 7.5
    dfl_weight: float = 1.5
    angle_weight: float = 1.0

    def __post_init__(self) -> None:
        require(
            min(self.class_weight, self.box_weight, self.dfl_weight, self.angle_weight) >= 0,
            "class_weight, box_weight, dfl_weight and angle_weight cannot be negative.",
        )


@dataclass(frozen=True, kw_only=True)
class RotatedSettings(YoloSettings):
    angle_weight: float = 7.5
    angle_range: float = 2 * math.pi
    """Radians that the angle's sigmoid spans, around 0. The paper's 3 stops short of vertical."""
    wrap: bool = True
    """Count angles half a turn apart as equal, which the paper does not."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(3 <= self.angle_range <= 10, "angle_range is in radians: give 3 to 10.")
