"""The peers' own environments, kept in the user's cache."""

import hashlib
import subprocess
import sys
from importlib.metadata import version

from tests.servers.process import CACHE

PACKAGES = {
    "quix": ["quixstreams==3.28.1"],
    "bytewax": ["bytewax[kafka]==0.21.1"],
    "faust": ["faust-streaming[rocksdict,uvloop]==0.15.3", "aiokafka==0.14.0", "packaging"],
}
_SHARED = ("numpy", "numba", "msgspec", "cramjam", "orjson", "safetensors")  # in the versions that damstream runs on


def python_of(peer):
    """The interpreter that has this peer, installed on first use. The control needs only what damstream has."""
    if peer not in PACKAGES:
        return sys.executable
    packages = [*PACKAGES[peer], *(f"{name}=={version(name)}" for name in _SHARED)]
    folder = CACHE / f"{peer}-{hashlib.sha256(repr((sys.version, packages)).encode()).hexdigest()[:12]}"
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        print(f"Installing {PACKAGES[peer][0]} in {folder}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *packages], check=True
        )
        done.touch()
    return python
