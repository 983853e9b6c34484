"""A picture of a scene with its boxes drawn on it."""

import colorsys
import math
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from askew.geometry.boxes import Boxes
from askew.scenes.scene import Scene, Window
from askew.support.files import atomic

_BLOCK = 2048
_LINE_HEIGHT = 22


def class_colour(label: int) -> tuple[int, ...]:
    """Step round the hues by the golden ratio, which keeps any few classes far apart."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb((0.14 + 0.618 * label) % 1, 0.8, 1))


def save_picture(scene: Scene, boxes: Boxes, path: Path, longest_side: int = 4096) -> None:
    """Draw `boxes` and a legend on the scene, shrunk by a whole factor to fit `longest_side`."""
    factor = math.ceil(max(scene.width, scene.height) / longest_side)
    picture = _overview(scene, factor)
    draw = ImageDraw.Draw(picture)
    # Pillow counts from pixel centres. The best boxes go on top.
    for outline, label in zip(boxes.corners[::-1] / factor - 0.5, boxes.labels[::-1], strict=True):
        draw.line([*map(tuple, outline), tuple(outline[0])], class_colour(label), width=2)
    font = ImageFont.load_default(16)
    for row, (label, count) in enumerate(Counter(boxes.labels.tolist()).most_common()):
        text, top = f"{boxes.names[label]}  {count:,}", row * _LINE_HEIGHT
        draw.rectangle((0, top, font.getlength(text) + 12, top + _LINE_HEIGHT), "black")
        draw.text((6, top + 2), text, class_colour(label), font)
    with atomic(path) as partial:
        picture.save(partial, compress_level=1, quality=90)


def _overview(scene: Scene, factor: int) -> Image.Image:
    picture = Image.new("RGB", (math.ceil(scene.width / factor), math.ceil(scene.height / factor)))
    step = factor * max(1, _BLOCK // factor)
    for y in range(0, scene.height, step):
        for x in range(0, scene.width, step):
            window = Window(x, y, min(step, scene.width - x), min(step, scene.height - y))
            block = Image.fromarray(np.ascontiguousarray(scene.read(window)))
            picture.paste(block.reduce(factor), (x // factor, y // factor))
    return picture
