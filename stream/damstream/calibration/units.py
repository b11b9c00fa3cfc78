"""Converting between units, as people write them in site files and in tables of readings."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from damstream.calibration.formula import Floats

if TYPE_CHECKING:
    from pint import UnitRegistry

# Pint reads any arithmetic. Only names, each with one small power at most, are given to it.
_NAME = r"(?:[°%]|°?[A-Za-zµμ_]{1,40}(?:2O)?)(?:\^?-?[1-4]|[²³])?"
_PLAIN = re.compile(rf"{_NAME}(?: ?[/*·] ?{_NAME}){{0,3}}")
_BARE_POWER = re.compile(r"(?<=[a-z])(-?[1-4])\b")  # as in m3/s
# What loggers and people write for units that Pint knows by another name, or takes for another: C is the coulomb.
_SPELLINGS = {
    r"(°|deg(rees?)?|o)? ?_?c(el(sius)?)?|℃": "degC",
    r"(°|deg(rees?)?|o)? ?_?f(ahrenheit)?": "degF",
    r"lps|l(tr?)?s?/se[cg]": "L/s",
    r"lpm": "L/min",
    r"cfs|cusecs?|cubic feet/sec(ond)?": "ft3/s",
    r"cms|cumecs?": "m3/s",
    r"gpm": "gal/min",
    r"mca|mce|mws|mwc": "mH2O",
    r"metros?|m[eè]tres?|米|msnm|m ?ü ?m": "m",
    r"[uµμ][eε]|[uµμ]strain|microstrain": "um/m",
}
# A level's datum does not change its unit.
_DATUM = re.compile(
    r"(m|ft|feet|meters|metres) ?(a?m?sl|a?od|ahd|rl|el|nap|ngf|ü? ?nh?n|navd ?(88)?|ngvd ?(29)?)", re.I
)
_REMEMBERED = 4096  # spellings: a sender may make up any number of them
_DIGITS = 13  # so that 12.3 mm is the very number that 0.0123 m is read as


class Conversion(NamedTuple):
    factor: float = 1.0
    shift: float = 0.0  # between scales of temperature

    def apply(self, value: Floats) -> Floats:
        if self == SAME:
            return value.copy()
        with np.errstate(all="ignore"):
            value = value * self.factor + self.shift
            scale = 10.0 ** np.clip(_DIGITS - np.ceil(np.log10(abs(value) + abs(self.shift))), 0, 22)
            return np.round(value * scale) / scale


SAME = Conversion()


@lru_cache(_REMEMBERED)
def conversion(old: str, new: str) -> Conversion | None:
    """SAME for a unit that is given, taken away or respelt; None if either is unknown or their dimensions differ."""
    if not old or not new:
        return SAME
    old, new = (unit.replace("º", "°") for unit in (old, new))  # many keyboards have only the ordinal sign
    return SAME if _letters(old) == _letters(new) else _convert(old, new)


@lru_cache(_REMEMBERED)
def stated_conversion(old: str, new: str) -> Conversion | None:
    """As `conversion`, from a unit as a table states it. A stored record is never converted so freely."""
    if conversion(old, new) == SAME:
        return SAME
    old, new = _spelled(old), _spelled(new)
    if old == new:
        return SAME
    # Loggers write in capitals, and a head of water is as good as a length.
    heads = tuple(re.sub("(?i)[ _]?h2o$", "", unit) for unit in (old, new))
    return _convert(old, new) or _convert(_lowered(old), _lowered(new)) or _convert(*heads)


@lru_cache(_REMEMBERED)
def is_unit(text: str) -> bool:
    unit = _spelled(text.strip("()[] "))
    return any(_convert(each, each) for each in (unit, _lowered(unit)))


def _spelled(unit: str) -> str:
    unit = unit.replace("º", "°").replace(".", "").strip()
    unit = re.sub(r" (?=[a-z]+-[1-4])", "*", unit.replace(" per ", "/"))
    if level := _DATUM.fullmatch(unit):
        return level[1].lower()
    return next((name for spelling, name in _SPELLINGS.items() if re.fullmatch(spelling, unit, re.I)), unit)


def _lowered(unit: str) -> str:
    return (
        unit
        if unit in _SPELLINGS.values()
        else re.sub(r"^mpa$", "MPa", unit.lower()).replace("pa", "Pa").replace("h2o", "H2O")
    )


def _convert(old: str, new: str) -> Conversion | None:
    if not (_PLAIN.fullmatch(old) and _PLAIN.fullmatch(new)):
        return None
    from pint import PintError

    old, new = (_BARE_POWER.sub(r"^\1", unit) for unit in (old, new))
    try:
        zero, million = (float(_registry().Quantity(number, old).m_as(new)) for number in (0.0, 1e6))
    except (PintError, ValueError):
        return None
    return Conversion(float(f"{(million - zero) / 1e6:.15g}"), float(f"{zero:.15g}"))


def _letters(unit: str) -> str:
    return re.sub(r"[\s.]", "", unit).casefold()


@cache
def _registry() -> "UnitRegistry":
    from pint import UnitRegistry  # which takes half a second, and is seldom needed

    return UnitRegistry()
