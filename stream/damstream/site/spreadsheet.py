"""Points listed in a spreadsheet: a row each, or several rows with dates, under the site file's own keys."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import inspect

from damstream.errors import InputError
from damstream.intake.charset import contents
from damstream.intake.header import find_header
from damstream.intake.sheets import Sheet, as_text, binary_sheets, is_text
from damstream.intake.spelling import did_you_mean, fold
from damstream.intake.values import Notation, find_notation, read_value
from damstream.site.channels import FEED_KEYS, check_keys, keys_of, merged
from damstream.site.keys import Kinds, TomlTable, kinds_of, only, table
from damstream.types.listing import listing
from damstream.types.site import Bounds, Calibration, FileSettings, Point

_AXES = ("x", "y", "z")
_NUMBER = inspect.FloatType()
_NESTED = {"limit": Bounds, "rate": Bounds, "calibration": Calibration}
_COLUMNS: Kinds = (
    {key: kind for key, kind in keys_of(Point).items() if key not in (*_NESTED, "valid", "position")}
    | {f"{name}.{key}": kind for name, struct in _NESTED.items() for key, kind in kinds_of(struct).items()}
    | dict.fromkeys((*_AXES, "valid.low", "valid.high"), _NUMBER)
    | {"from": inspect.StrType()}
)
_SPELLINGS = {fold(key.replace(".", " ")): key for key in _COLUMNS} | {"point": "id"}
_SPELLINGS |= {fold(key): f"limit.{key}" for key in kinds_of(Bounds)}

Row = tuple[str, dict[str, str]]  # where it is, and its cells by key


def read_points(spec: TomlTable, path: Path, files: FileSettings) -> dict[str, TomlTable]:
    """The keys of each point of one [[point_tables]], as if it had been written under [[points]]."""
    where = "[[point_tables]]"
    only(spec, ["file", "columns", "ignore", *keys_of(Point)], where)
    columns = table(spec.get("columns", {}), f"{where}: `columns`")
    only(columns, _COLUMNS, f"{where}: `columns`")
    ignore = spec.get("ignore", [])
    spellings = _SPELLINGS | {_spelling(str(header)): key for key, header in columns.items()}
    spellings |= {_spelling(str(header)): "" for header in (ignore if isinstance(ignore, list) else [ignore])}
    rows = list(_rows(path, spellings, set(columns), files.encoding))
    numbers = [cell for _, cells in rows for key, cell in cells.items() if _is_number(_COLUMNS[key])]
    notation = find_notation(numbers, files.decimal, ";", path.name)

    shared = {key: value for key, value in spec.items() if key in keys_of(Point)}
    points: dict[str, TomlTable] = {}
    undated = set()
    for where, cells in rows:
        if "id" not in cells:
            if not points and all(read_value(cell, {}, notation).reason for cell in cells.values()):
                continue  # units under the header
            raise InputError(f"{where}: the row has no `id`")
        name, since = cells["id"], cells.pop("from", None)
        keys = _keys(cells, notation, where)
        check_keys(keys, keys_of(Point), where)
        if since:
            keys["changes"] = [{"from": since} | {key: keys.pop(key) for key in FEED_KEYS if key in keys}]
        elif name in undated:
            raise InputError(f"{where}: {name!r} is listed twice; give the later row a date in a column `from`")
        else:
            undated.add(name)
        points[name] = merged(points.get(name, shared), keys)
    return points


def _spelling(header: str) -> str:
    return fold(header.replace(".", " "))


def _rows(path: Path, spellings: dict[str, str], needed: set[str], encoding: str | None) -> Iterator[Row]:
    def recognise(cell: str) -> bool:
        return _spelling(cell) in spellings

    data = contents(path)
    if is_text(data):
        text = as_text(data, path.name, encoding)
        names, line, separator = find_header(text, recognise, spaced=False)
        try:
            body: Iterable[Iterable[object]] = list(csv.reader(io.StringIO(text, newline=None), delimiter=separator))[
                line:
            ]
        except csv.Error as error:
            raise InputError(f"{path.name}: {error}") from None
    else:
        sheets = binary_sheets(data, path.name, path.stem, recognise, lambda _: None)
        sheet = max(
            sheets,
            key=lambda sheet: (sum(map(recognise, sheet.names)), not sheet.hidden),
            default=Sheet("", "", [], [], 1),
        )
        names, line, body = sheet.names, sheet.first_line - 1, zip(*sheet.columns, strict=True)

    if not any(names):
        raise InputError(f"{path.name} is empty")
    keys = [spellings.get(_spelling(name), "") for name in names]
    for name in names:
        # Registers have many columns of their own, but a misspelt limit must not be passed over.
        if not recognise(name) and (fix := did_you_mean(_spelling(name), _SPELLINGS, 0.85)):
            raise InputError(f"{path.name}: unknown column {name!r}{fix} If not, list it under `ignore`")
    for key in sorted(({"id"} | needed) - {*keys}):
        fix = f'name it with columns = {{ {key} = "..." }}'
        raise InputError(f"{path.name}: no column for `{key}` among {listing(map(repr, names))}; {fix}")
    for key in {key for key in keys if key and keys.count(key) > 1}:
        raise InputError(f"{path.name}: more than one column gives `{key}`; list the others under `ignore`")
    for number, row in enumerate(body, line + 1):
        cells = ["" if cell is None else str(cell).strip() for cell in row]
        if any(cells[len(keys) :]):
            raise InputError(f"{path.name}, line {number}: more cells than the header has; put quotes around 1,5")
        if found := {key: cell for key, cell in zip(keys, cells, strict=False) if key and cell}:
            yield f"{path.name}, line {number}", found


def _is_number(kind: inspect.Type) -> bool:
    return any(isinstance(each, inspect.FloatType) for each in getattr(kind, "types", [kind]))


def _keys(cells: dict[str, str], notation: Notation, where: str) -> TomlTable:
    def number(cell: str) -> float | str:
        value = read_value(cell, {}, notation)
        return cell if value.reason else value.number

    keys: TomlTable = {}
    for column, cell in cells.items():
        value: object = cell
        if column == "was":  # an id may have spaces, or look like a number
            value = [name for name in cell.split(";") if name.strip()]
        elif isinstance(_COLUMNS[column], inspect.VarTupleType):
            value = [number(each) for each in cell.replace(", ", " ").replace(";", " ").split()]
        elif _is_number(_COLUMNS[column]):
            value = number(cell)
        outer, _, key = column.rpartition(".")
        (keys.setdefault(outer, {}) if outer else keys)[key] = value
    if position := [keys.pop(axis) for axis in _AXES if axis in keys]:
        if len(position) < len(_AXES):
            raise InputError(f"{where}: a position needs all of x, y and z")
        keys["position"] = position
    return keys
