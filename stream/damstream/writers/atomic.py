"""Writing files that must not be found half written."""

import os
from pathlib import Path


def write_whole(path: Path, *parts: bytes) -> None:
    """Even after a crash, the file is either as it was or complete."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
