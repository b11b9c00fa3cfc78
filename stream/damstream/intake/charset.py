"""A file's bytes, and those bytes as text."""

from pathlib import Path
from typing import Any

from damstream.errors import InputError

# Left to choose among all code pages, the library takes Portuguese for Polish. Others are named in the site file.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Take the first encoding that decodes. The library otherwise picks the most natural prose, and garbles "µ°" in UTF-8.
_FIRST_THAT_FITS: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": 10, "preemptive_behaviour": False}


def contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=[encoding] if encoding else _ENCODINGS, **_FIRST_THAT_FITS).best()
    if match is None:
        raise InputError(f"{name} is not text in a known encoding; save it as UTF-8, or set `encoding` under [files]")
    return str(match)
