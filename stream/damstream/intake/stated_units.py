"""The units that a table states: in a column, a row under its header, brackets after a name, or a title."""

import re
from collections.abc import Collection
from itertools import pairwise

from damstream.calibration.units import SAME, is_unit, stated_conversion
from damstream.intake.sheets import Sheet
from damstream.intake.spelling import fold, split_unit
from damstream.intake.unpivot import Label
from damstream.types.site import Layout

_TITLE = re.compile(
    r"(?:\b(?:units?|uom|einheit|unité|unidade?)\b ?[:= ]"
    r"|\b(?:value|reading|measurement|level|elevation|head|flow|seepage|displacement)s? "
    r"(?:are )?(?:in|[(\[])(?!.* \d))"
    r" *([^\s)\]]+(?: [CF]\b)?)",
    re.I,
)
_RATE = re.compile(
    r"[^/]+(/ ?| per )(s|sec(ond)?|min(ute)?|h|hr|hour|d|day)", re.I
)  # a unit, even if it is not a known one
_NO_UNIT = {"n/a", "na", "none", "null", "unitless"}
_AFTER_COMMA = re.compile(r", ?([^\s(]+)")  # as in "Water Level, ft (S/N: 101)"


class StatedUnits:
    def __init__(self, sheet: Sheet, layout: Layout, wanted: Collection[str] = ()) -> None:
        """`wanted` are the units of the channels that the table feeds."""
        self._sheet, self._wanted = sheet, wanted
        self._meant = {fold(name): unit for name, unit in layout.units.items()}
        # Above the header, "Unit,ft,L/s" is a row of units, and "Unit,ft" a title.
        above = [row for row in sheet.titles if len(row) == len(sheet.names) and sum(map(bool, row)) > 2]
        rows = [*sheet.under, *(row for row in above if re.fullmatch(r"units?\W*", fold(row[0])))]
        rows = [[_unit_in(cell, name) for cell, name in zip(row, sheet.names, strict=True)] for row in rows]
        self._row = next((row for row in rows if sheet.device or any(map(_is_unit, row))), None)
        # A title's unit is for the column that the line before names, or else for all.
        self._titles = {
            fold(before) if fold(before) in map(fold, sheet.names) else "": unit
            for before, title in pairwise(["", *(" ".join(filter(None, row)) for row in sheet.titles)])
            if (unit := unit_in_title(title))
        }

    def of(self, label: Label) -> tuple[str, bool]:
        """The unit, and whether that text can only be meant as one."""
        sheet, column, header = self._sheet, label.column, self._sheet.names[label.column]
        if meant := self._meant.get(fold(label.name)):
            return meant, True
        sure = label.unit * (not label.for_all) or (
            self._row[column] if self._row else self._titles.get(fold(header), "")
        )
        sure = sure.strip("()[] ") if re.search(r"[^\W\d]|[%°]", sure) and fold(sure) not in _NO_UNIT else ""
        bare = [*_AFTER_COMMA.findall(header), *([] if sheet.groups else sheet.over[column : column + 1])]
        bracketed = [split_unit(each)[1] for each in (label.name, header, label.owner)]
        for_all = label.unit or self._titles.get("", "")
        for_all = "" if any(stated_conversion(for_all, unit) == SAME for unit in self._wanted) else for_all
        text = next(filter(None, [sure, *filter(is_unit, bare), *bracketed, for_all]), "").strip("()[]")
        is_over_all = label.name != header and text == split_unit(header)[1] and is_unit(text)  # "Value (kPa)"
        return self._meant.get(fold(text), text), bool(sure) or is_over_all


def unit_in_title(line: str) -> str:
    return match[1].rstrip(".,;") if (match := _TITLE.search(line[:1000])) else ""


def _is_unit(cell: str) -> bool:
    return bool(_RATE.fullmatch(cell)) or is_unit(cell)


def _unit_in(cell: str, name: str) -> str:
    """A cell under the header may be a second name, as "Level (m)" is."""
    return split_unit(cell)[1] or (cell if cell != name or is_unit(cell) else "")
