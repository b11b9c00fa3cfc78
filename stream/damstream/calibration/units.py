"""Converting between units, as people write them in a site file."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from damstream.calibration.formula import Floats

if TYPE_CHECKING:
    from pint import UnitRegistry

# Pint reads any arithmetic. Only names, each with one small power at most, are given to it.
_NAME = r"(?:[°%]|°?[A-Za-zµμ_]+(?:2O)?)(?:\^?-?[1-4]|[²³])?"
_PLAIN = re.compile(rf"{_NAME}(?: ?[/*·] ?{_NAME}){{0,3}}")
_BARE_POWER = re.compile(r"(?<=[a-z])(-?[1-4])\b")  # as in m3/s
_DIGITS = 13  # so that 12.3 mm is the very number that 0.0123 m is read as


class Conversion(NamedTuple):
    factor: float = 1.0
    shift: float = 0.0  # between scales of temperature

    def apply(self, value: Floats) -> Floats:
        if self == SAME:
            return value.copy()
        with np.errstate(all="ignore"):
            value = value * self.factor + self.shift
            scale = 10.0 ** np.clip(_DIGITS - np.ceil(np.log10(abs(value))), 0, 22)
            return np.round(value * scale) / scale


SAME = Conversion()


@cache
def conversion(old: str, new: str) -> Conversion | None:
    """SAME for a unit that is given, taken away or respelt; None if either is unknown or their dimensions differ."""
    old, new = (unit.replace("º", "°") for unit in (old, new))  # many keyboards have only the ordinal sign
    if not old or not new or _letters(old) == _letters(new):
        return SAME
    if not (_PLAIN.fullmatch(old) and _PLAIN.fullmatch(new)):
        return None
    from pint import PintError

    old, new = (_BARE_POWER.sub(r"^\1", unit) for unit in (old, new))
    try:
        zero, one = (float(_registry().Quantity(number, old).m_as(new)) for number in (0.0, 1.0))
    except (PintError, ValueError):
        return None
    return Conversion(float(f"{one - zero:.{_DIGITS}g}"), float(f"{zero:.{_DIGITS}g}"))


def _letters(unit: str) -> str:
    return re.sub(r"[\s.]", "", unit).casefold()


@cache
def _registry() -> "UnitRegistry":
    from pint import UnitRegistry  # which takes half a second, and is seldom needed

    return UnitRegistry()
