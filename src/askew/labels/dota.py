"""DOTA label files: `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]`, in pixels."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from askew.labels.text import Row, format_numbers, is_number, to_numbers
from askew.labels.types import Labels, spaceless
from askew.support.errors import AskewError

CLASSES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle"),
    *("large-vehicle", "ship", "tennis-court", "basketball-court", "storage-tank"),
    *("soccer-ball-field", "roundabout", "harbor", "swimming-pool", "helicopter"),
    *("container-crane", "airport", "helipad"),
)
_HEADERS = ("imagesource", "gsd", "acquisition", "x1")
_SMALLEST_GSD = 1e-3  # some files give degrees


def is_header(fields: list[str]) -> bool:
    return fields[0].lower().startswith(_HEADERS)


def parse(path: Path, rows: Sequence[Row]) -> Labels:
    objects = [row for row in rows if not is_header(row[1])]
    classes, flags = [], []
    for line, fields in objects:
        words = fields[8:]
        flags.append(int(words.pop()) if len(words) > 1 and words[-1].isdecimal() else 0)
        if not words or (len(words) > 1 and any(map(is_number, words))):
            raise AskewError(
                f"{path}:{line}: found {len(fields)} fields. A DOTA line is eight coordinates, "
                "a class and, optionally, a difficulty of 0, 1 or 2."
            )
        classes.append(" ".join(words))
    return Labels(to_numbers(path, objects, slice(0, 8)).reshape(-1, 4, 2), classes, flags)


def parse_gsd(rows: Sequence[Row]) -> float | None:
    for _, fields in rows[:3]:
        key, _, value = "".join(fields).partition(":")
        if key.lower() == "gsd" and is_number(value) and float(value) >= _SMALLEST_GSD:
            return float(value)
    return None


def to_text(labels: Labels, gsd: float | None = None) -> str:
    rows = zip(
        format_numbers(labels.corners.reshape(-1, 8), 3),
        labels.classes,
        labels.difficult,
        strict=True,
    )
    header = f"gsd:{gsd}\n" if gsd else ""
    return header + "".join(f"{xy} {spaceless(name)} {flag}\n" for xy, name, flag in rows)


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Put DOTA's classes in their customary order, and any others after them by name."""
    present = set(names)
    return (*(name for name in CLASSES if name in present), *sorted(present - set(CLASSES)))
