"""What askew raises and reports about its input."""

import warnings
from collections.abc import Iterable


class AskewError(ValueError):
    """Bad input. The message is one line that names the file, the place and the remedy."""


class AskewWarning(UserWarning):
    """Something was skipped or looks wrong, and the work went on."""


def warn(message: str) -> None:
    warnings.warn(message, AskewWarning, stacklevel=2)


def some(items: Iterable[object], most: int = 3) -> str:
    """Name the first few items and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
