"""Finding the row that names a table's columns."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

from damstream.intake.spelling import fold
from damstream.intake.timestamps import is_date

# Says whether a cell is a name that the header would hold.
Recognise = Callable[[str], bool]

TITLE_ROWS = 100  # how far down a header is looked for
TIME_WORD = re.compile(r"date|time|\b(data|datum|fecha|hora|heure|zeit)|日期|时间")
_SEPARATORS = ",;\t|"
_DATED_TITLES = 8  # after more rows with a date than this, the readings have begun
_NAMES_SEEN = 40  # cells of a row that are enough to tell what it is
_NUMBER = re.compile(r"-?\d+[.,]?\d*")
# A cell of text that is aligned with spaces: words one space apart; or one word; or one word or a date with its time.
_SPACED = [
    re.compile(each)
    for each in (r"\S+(?: \S+)*", r"\S+(?: [(\[]\S+[)\]]| [AP]M\b)?", r"\S+(?: +\d\d?:\d\d\S*(?: [AP]M\b)?)?")
]


class Header(NamedTuple):
    names: list[str]
    line: int  # counted from 1
    separator: str


def find_header(text: str, recognise: Recognise, line: int | None = None, *, spaced: bool = True) -> Header:
    lines = text[: 2**22].split("\n", TITLE_ROWS)[:TITLE_ROWS]
    ways = (
        Header(split_line(each, separator), number, separator)
        for number, each in enumerate(lines, 1)
        for separator in [mark for mark in _SEPARATORS if mark in each] or ","
    )
    found = likeliest(ways, recognise, line)
    if not spaced or (len(found.names) > 1 and any(map(recognise, found.names))):
        return found
    other = likeliest((Header(each.split(), number, " ") for number, each in enumerate(lines, 1)), recognise, line)
    is_better = len(found.names) < 2 or (other.line > found.line and any(map(recognise, other.names)))
    return other if is_better and len(other.names) > 1 else found


def likeliest(rows: Iterable[Header], recognise: Recognise, line: int | None) -> Header:
    """The row that has no date and the most names we know, or failing that the most words.

    Or the row with dates across it, if no date comes under it.
    """
    best, found, dated = (-1, False, -1), Header([], 0, ","), 0
    across: Header | None = None
    for row in (each for each in rows if line in (None, each.line)):
        cells = [cell for cell in row.names if cell][:_NAMES_SEEN]
        has_number, known = any(map(_NUMBER.fullmatch, cells)), sum(map(recognise, cells)) * (len(cells) > 1)
        timed = len(cells) > 1 and any(TIME_WORD.match(fold(cell)) for cell in cells)
        if dates := sum(map(is_date, cells)):
            is_across = not has_number and best[0] < 2 and (dates > 1 or (known and not timed and best[0] < 1))
            if is_across and not is_date(row.names[0]):
                across = row
            elif across and across.line != row.line:  # a line comes once for each separator
                across = None
            fits = best[0] > 0 and len(row.names) == len(found.names) and has_number
            if fits or (dated := dated + 1) > _DATED_TITLES:
                break
        elif (score := (known, timed, sum(any(map(str.isalpha, cell)) for cell in row.names))) > best:
            best, found, across = score, row, None if known + timed > 1 and score[2] > 1 else across
    return across or found


def split_line(line: str, separator: str) -> list[str]:
    try:
        return [
            cell.strip() for cell in next(csv.reader([line.strip("\r\n")], delimiter=separator, skipinitialspace=True))
        ]
    except (csv.Error, StopIteration):
        return [line]


def split_aligned(header: str, lines: list[str]) -> tuple[list[str], list[list[str]]]:
    """The names and rows of a table that is aligned with spaces. Each row has one more cell, filled if it is broken."""
    widths = {way: Counter(len(way.findall(line)) for line in lines[:TITLE_ROWS]) for way in _SPACED}
    counts = {named: len(named.findall(header)) for named in _SPACED[:2]}
    named, way = max(product(counts, _SPACED), key=lambda ways: (counts[ways[0]] > 1, widths[ways[1]][counts[ways[0]]]))
    names = list(named.finditer(header))

    def row(line: str) -> list[str]:
        cells = list(way.finditer(line))
        if len(cells) >= len(names):
            return [*(cell[0] for cell in cells), ""][: len(names) + 1]
        # Where a cell is blank, only their places tell which column the others belong to.
        under = [
            [each[0] for each in cells if each.start() < name.end() and name.start() < each.end()] for name in names
        ]
        if [text for each in under for text in each] == [cell[0] for cell in cells]:
            return [*map(" ".join, under), ""]
        return [cell[0] for cell in cells] + [""] * (len(names) - len(cells)) + [line]

    return [name[0] for name in names], list(map(row, lines))
