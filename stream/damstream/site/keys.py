"""Checking a site file's tables against the types that they fill, with messages that name the key and the fix."""

from collections.abc import Collection
from functools import cache
from math import isfinite
from typing import Any

import msgspec
from msgspec import inspect

from damstream.errors import InputError
from damstream.intake.spelling import did_you_mean, fold
from damstream.intake.values import read_value
from damstream.types.listing import listing

TomlTable = dict[str, Any]  # as it was written, or as `checked` has converted it
Kinds = dict[str, inspect.Type]

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@cache
def kinds_of(struct: type, *without: str) -> Kinds:
    """The type of each field of a struct."""
    info = inspect.type_info(struct)
    assert isinstance(info, inspect.StructType)
    return {field.name: field.type for field in info.fields if field.name not in without}


def table(given: object, where: str) -> TomlTable:
    if not isinstance(given, dict):
        raise InputError(f"{where} must be a table of keys and values, not {given!r}")
    return given


def tables(given: object, name: str) -> list[TomlTable]:
    if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        raise InputError(f"each of `{name}` must be a table that starts with [[{name}]], in double brackets")
    return given


def only(given: TomlTable, known: Collection[str], where: str) -> None:
    for key in given:
        if key not in known:
            fix = did_you_mean(key, known) or f"; the keys here are {listing(known, 20)}"
            raise InputError(f"{where}: unknown key `{key}`{fix}")


def require(given: TomlTable, where: str, **examples: str) -> None:
    for key, example in examples.items():
        if given.get(key) in (None, ""):
            raise InputError(f'{where}: `{key}` is missing; add a line such as {key} = "{example}"')


def checked(given: object, kinds: Kinds, where: str) -> TomlTable:
    """The table with every value in the type that its key calls for."""
    keys = table(given, where)
    only(keys, kinds, where)
    return {key: _convert(value, kinds[key], f"{where}: `{key}`") for key, value in keys.items()}


def _convert(value: object, kind: inspect.Type, where: str) -> object:
    match kind:
        case inspect.UnionType(types=(inspect.FloatType(), inspect.StrType(), *_)) if _is_formula(value):
            return _convert(value, inspect.StrType(), where)
        case inspect.UnionType(types=options):
            return _convert(value, next(each for each in options if not isinstance(each, inspect.NoneType)), where)
        case inspect.Metadata(type=inner):
            return _convert(value, inner, where)
        case inspect.StructType(cls=struct):
            return struct(**checked(value, kinds_of(struct), where))
        case inspect.DictType(value_type=inner):
            return {key: _convert(item, inner, f"{where}.{key}") for key, item in table(value, where).items()}
        case inspect.VarTupleType(item_type=inner):
            return tuple(_convert(item, inner, where) for item in (value if isinstance(value, list) else [value]))
        case inspect.TupleType(item_types=inner):
            if not isinstance(value, list) or len(value) != len(inner):
                raise InputError(f"{where} must be {len(inner)} numbers in square brackets, not {value!r}")
            return tuple(_convert(item, each, where) for item, each in zip(value, inner, strict=True))
        case inspect.LiteralType(values=choices):
            for choice in choices:
                if fold(str(choice)) == fold(str(value)):
                    return choice
            names = [str(choice) for choice in choices]
            raise InputError(
                f"{where} is {value!r}, not one of {listing(map(repr, names))}{did_you_mean(str(value), names)}"
            )
        case inspect.FloatType() | inspect.IntType():
            return _number(value, isinstance(kind, inspect.IntType), where)
        case inspect.BoolType():
            if fold(str(value)) not in _TRUTH:
                raise InputError(f"{where} must be true or false, not {value!r}")
            return _TRUTH[fold(str(value))]
        case inspect.StrType():
            if not isinstance(value, str):
                raise InputError(f"{where} must be text in quotes, not {value!r}")
            return value.strip()
    return msgspec.to_builtins(value)


def _is_formula(value: object) -> bool:
    return isinstance(value, str) and not isfinite(read_value(value, {}).number)


def _number(value: object, whole: bool, where: str) -> float:
    number = read_value(value, {}).number
    if not isfinite(number) or (whole and number % 1):
        raise InputError(f"{where} must be a {'whole ' * whole}number, not {value!r}")
    return int(number) if whole else number
