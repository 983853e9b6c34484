"""One mapping from a scene's values to 8 bits, shared by all its windows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_PERCENTILES = (0.5, 99.5)


@dataclass(frozen=True)
class Stretch:
    """Maps `low` to 0 and `high` to 255, alike in every band so that colours keep their hue."""

    low: float
    high: float

    @classmethod
    def fit(cls, sample: np.ndarray) -> Stretch:
        """Fit to a sample of the scene. Zeros are left out: they are nearly always a collar."""
        values = sample[np.isfinite(sample) & (sample != 0)].astype(np.float64)
        if not values.size:
            return cls(0.0, 1.0)
        low, high = np.percentile(values, _PERCENTILES)
        if low == high:
            low, high = min(values.min(), 0.0), max(values.max(), 0.0)
        return cls(float(low), float(high))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # a float nodata value may be the type's extreme
            scaled = (pixels.astype(np.float32) - self.low) * (255 / (self.high - self.low))
        return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)).astype(np.uint8)


def to_rgb(pixels: np.ndarray, stretch: Stretch | None) -> np.ndarray:
    """Turn one or three bands into (H, W, 3) uint8. Only 8-bit pixels go without a `stretch`."""
    if stretch:
        pixels = stretch(pixels)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)
