"""Matching names that people spell in different ways."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

_ACCENTS = re.compile("[\u0300-\u036f\u200b\ufeff]")
_UNIT = re.compile(r"(.*\S) ?[(\[（]([^()\[\]]*[^\d,()\[\]][^()\[\]]*)[)\]）]")


def fold(name: str) -> str:
    """A name without what varies from one typist to the next: case, accents and spacing.

    >>> fold(" Não  Realizada") == fold("nao_realizada")
    True
    """
    plain = name if name.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", name))
    return " ".join(plain.replace("_", " ").split()).casefold()


def split_unit(name: str) -> tuple[str, str]:
    """
    >>> split_unit("PZ1 (m)"), split_unit("VW(1)")
    (('PZ1', 'm'), ('VW(1)', ''))
    """
    match = _UNIT.fullmatch(" ".join(name.split())) if len(name) < 300 and name.rstrip().endswith((*")]）",)) else None
    return (match[1], match[2].strip()) if match else (name, "")


def did_you_mean(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    """The end of a message that names the nearest choice, or nothing if none is near."""
    folded = {fold(choice): choice for choice in choices}
    near = get_close_matches(fold(word), folded, 1, likeness)
    return f"; did you mean {folded[near[0]]!r}?" if near else ""
