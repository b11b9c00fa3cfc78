"""Text as people save and type it."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from damstream.errors import InputError

# Left to choose among all code pages, the library takes Portuguese for Polish. Others are named in the site file.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# A table is not prose: judged by how natural it reads, "µ°" in good UTF-8 loses to its own garbling.
_FIRST_THAT_FITS: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": 10, "preemptive_behaviour": False}
_ACCENTS = re.compile("[\u0300-\u036f\u200b\ufeff]")
_GAPS = re.compile(r"[\s_]+")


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


def fold(name: str) -> str:
    """A name without what varies from one typist to the next: case, accents and spacing.

    >>> fold(" Não  Realizada") == fold("nao_realizada")
    True
    """
    return _GAPS.sub(" ", _ACCENTS.sub("", unicodedata.normalize("NFKD", name))).strip().casefold()


def did_you_mean(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    """The end of a message that names the nearest choice, or nothing if none is near."""
    folded = {fold(choice): choice for choice in choices}
    near = get_close_matches(fold(word), folded, 1, likeness)
    return f"; did you mean {folded[near[0]]!r}?" if near else ""


def some(names: Iterable[str], most: int = 12) -> str:
    """A list for a message, cut short if it is long."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
