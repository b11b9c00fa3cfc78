"""Matching names that people spell in different ways."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

_ACCENTS = re.compile("[\u0300-\u036f\u200b\ufeff]")
_GAPS = re.compile(r"[\s_]+")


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
