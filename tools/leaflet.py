"""Rebuild the viewer's copy of Leaflet from npm: `python tools/leaflet.py`."""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "1.9.4"
SHA256 = "84c65a256e50657896f54c33bd857b6849ebe94c817803be818bf32a3dde0b77"
TARGET = Path(__file__).parents[1] / "src/askew/viewer/web/leaflet"

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(["npm", "pack", "--silent", f"leaflet@{VERSION}"], cwd=folder, check=True)
    (package,) = Path(folder).iterdir()
    if hashlib.sha256(package.read_bytes()).hexdigest() != SHA256:
        sys.exit(f"{package.name} is not the file that SHA256 names.")
    with tarfile.open(package) as archive:
        for name in ("LICENSE", "dist/leaflet.css", "dist/leaflet.js"):
            text = archive.extractfile(f"package/{name}").read().decode().replace("\r\n", "\n")
            # The source map is not bundled.
            text = text.partition("//# sourceMappingURL")[0]
            (TARGET / Path(name).name).write_bytes(text.encode())
