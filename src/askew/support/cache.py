"""A few files in the user's cache folder, which only ever save time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from askew.support.errors import AskewError
from askew.support.files import write_bytes

_MOST_FILES = 8


def _place(key: bytes) -> Path:
    folder = os.environ.get("ASKEW_CACHE_DIR") or platformdirs.user_cache_path("askew")
    return Path(folder, f"{hashlib.sha256(key).hexdigest()}.askew-cache")


def recall(key: bytes) -> bytes | None:
    with suppress(OSError):
        stored = _place(key).read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def remember(key: bytes, data: bytes) -> None:
    """Store `data` if there is somewhere to write, and drop the oldest."""
    with suppress(OSError, AskewError):
        path = _place(key)
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_bytes(path, hashlib.sha256(data).digest() + data)
        files = sorted(path.parent.glob("*.askew-cache"), key=lambda file: file.stat().st_mtime)
        for old in files[:-_MOST_FILES]:
            old.unlink()
