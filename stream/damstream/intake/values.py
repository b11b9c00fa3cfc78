"""Values as they are written, in files and messages alike."""

import re
from collections import Counter
from collections.abc import Iterable
from math import nan
from typing import NamedTuple

from damstream.errors import InputError
from damstream.intake.rejections import Reason
from damstream.intake.spelling import fold
from damstream.types.readings import Status
from damstream.types.site import FileSettings

# One mark before exactly three digits could be a decimal mark or a thousands mark.
_EITHER_MARK = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}$", re.A)
_DECIMAL_MARK = re.compile(r"[+\-−]?([\d.,\s'’]*)([.,])(?<!\2\d{3}\2)\d+(?:[eE][+-]?\d+)?")
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf|infinity)", re.A)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", re.A)
_TYPOGRAPHY = str.maketrans("−–—’", "---'")
_BLANKS = {"", "-", "--", "---", "na", "n/a", "#n/a", "n.a.", "null", "none", "\\n"}
_OVERFLOWING = ("artesian", "overflow", "overflowing", "overtopped")
# Telegraf gives an OPC UA status as a sentence that ends in its name, such as StatusBadSensorFailure.
_BAD = re.compile(r"(.*\bstatus)?bad.*|invalid|err(or|oneous)?|fault|faulty|fail(ed|ure)?|reject(ed)?")
# The name of the values' column or field may come first, as in PZ1_flag.
ABOUT_VALUES = re.compile(
    r"(?:data|value|(?P<of>.*?))[ _.:/-]*(?:(?P<flag>(?:qa/qc|q[ac]|quality|status|flags?)(?:[ _-]?(?:code|flag))?)|"
    r"remarks?|notes?|comments?|obs|observa[ct]\w+|bemerkung(?:en)?|remarques?)"
)
_BOUND = re.compile(r"([<≤>≥])=?\s*([^<≤>≥]+)")


# A status only until `ChannelMap` makes a bound of it. The water is high, whichever way the raw number runs.
OVERFLOWING = len(Status)


class Value(NamedTuple):
    number: float = nan
    status: int = Status.MEASURED
    reason: int = 0


class Notation(NamedTuple):
    """What is known of how a file writes numbers. Without it, 1.234 has a decimal point and 1,234 is refused."""

    decimal: str = "."
    grouped: bool = False  # the other mark is known to group thousands


def status_words(settings: FileSettings) -> dict[str, int]:
    """What each word, folded, means in a status column or in place of a value."""
    words: dict[int, tuple[str, ...]] = {
        Status.ABOVE: ("above", "over range", "over-range", "overrange"),
        OVERFLOWING: (*_OVERFLOWING, *settings.above),
        Status.BELOW: ("below", "under range", "under-range", "underrange", *settings.below),
        Status.MEASURED: ("", "ok", "good", "valid", "measured", "uncorrected", *settings.measured),
        Status.DRY: ("dry", *settings.dry),
        Status.NOT_READ: ("not read", "not-read", *settings.not_read),
    }
    return {fold(word): status for status in words for word in words[status]}


def is_flagged(flag: str, settings: FileSettings) -> bool:
    """Whether a source's status or quality says that its value is bad. One that is only in doubt is taken."""
    word = fold(flag[:300])
    return word in map(fold, settings.bad) or bool(_BAD.fullmatch(word) and word not in status_words(settings))


def find_notation(cells: Iterable[str], decimal: str | None, separator: str, where: str) -> Notation:
    """The decimal mark of most of the cells that leave no doubt, or else the one that is set.

    The cells come first because one site has files from several programs: an office's commas and a logger's points.
    """
    clear, grouped, doubtful = Counter[str](), set(), {}
    for cell in (each.strip().lstrip("<≤>≥= ") for each in cells):
        if _EITHER_MARK.match(cell):
            doubtful[cell[-4]] = cell
        elif match := _DECIMAL_MARK.fullmatch(cell):
            clear[match[2]] += 1
            grouped |= {".", ","} & {*match[1]}
    if clear[","] != clear["."]:
        mark = "," if clear[","] > clear["."] else "."
    elif "," not in doubtful:
        mark = "."
    elif decimal or (separator == ";" and "." not in doubtful):  # semicolons part the cells because the comma is taken
        mark = decimal or ","
    else:
        fix = 'set decimal = "," or "." under [files] in the site file'
        raise InputError(f"{where}: the number {doubtful[',']!r} is ambiguous; {fix}")
    return Notation(mark, bool(grouped - {mark}) or mark == decimal == ".")


def read_value(written: object, words: dict[str, int], notation: Notation = Notation()) -> Value:  # noqa: B008
    """A number, a status or a reason. NaN and failure codes pass as numbers, for `ChannelMap` to judge.

    >>> read_value("1 234,5", {}).number
    1234.5
    """
    if type(written) is float:
        return Value(written)
    if written is None:
        return Value(reason=Reason.NO_VALUE)
    if type(written) is not str and type(written) is not int:
        return Value(reason=Reason.BAD_VALUE)
    word = fold(str(written))
    if words.get(word):
        return Value(status=words[word])
    text = word.translate(_TYPOGRAPHY).removeprefix("'")  # the mark by which spreadsheets keep a cell as text
    if text in _BLANKS:
        return Value(reason=Reason.NO_VALUE)
    bound = _BOUND.fullmatch(text)
    number = _number(bound[2] if bound else text, notation)
    status = Status.MEASURED if not bound else Status.ABOVE if bound[1] in ">≥" else Status.BELOW
    return Value(reason=Reason.BAD_VALUE) if number is None else Value(number, status)


def _number(text: str, notation: Notation) -> float | None:
    if _EITHER_MARK.match(text) and notation.decimal not in text:
        return float(text[:-4] + text[-3:]) if notation.grouped else None
    if len(text) < 400 and _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    return None
