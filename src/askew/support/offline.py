"""Keeping dependencies from reporting usage."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SWITCHES = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1"}
_REPORTER = "openvino_telemetry"


@contextmanager
def no_telemetry() -> Iterator[None]:
    """Wrap the import of OpenVINO, NNCF, ONNX Runtime or timm.

    OpenVINO reports an event as it is imported, and its only switches are a file in the
    user's home and `CI=true`. It takes a silent stub when its reporter cannot be imported.
    """
    os.environ.update(_SWITCHES)
    reporter = sys.modules.get(_REPORTER)
    sys.modules[_REPORTER] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[_REPORTER]
        if reporter is not None:
            sys.modules[_REPORTER] = reporter
