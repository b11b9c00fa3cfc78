"""Working out a parsed formula on columns, with numpy. NaN is "no value", and passes through every operation."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]

DRY = -np.inf  # in a column of inputs: a dry reading


class Term(NamedTuple):
    """A node of a formula. Its inputs and numbers are known only by their places, so like formulas are equal."""

    operation: str  # "input", "number", or a key of `OPERATORS` or `FUNCTIONS`
    arguments: tuple["Term", ...] = ()
    place: int = 0
    table: tuple[tuple[float, float], ...] = ()


def _truth(test: Callable[..., NDArray[np.bool_]]) -> Callable[..., Column]:
    return lambda *columns: np.where(reduce(np.logical_or, map(np.isnan, columns)), np.nan, test(*columns))


def _finite(column: Column) -> Column:
    return np.where(np.isfinite(column), column, np.nan)


def _if_dry(read: Column, instead: Column) -> Column:
    return np.where(read == DRY, instead, read)


OPERATORS: dict[str, Callable[..., Column]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mult": np.multiply,
    "Div": lambda a, b: _finite(a / b),
    "Pow": lambda a, b: _finite(a**b) + 0 * (a + b),  # to numpy, NaN to the power 0 is 1
    "USub": np.negative,
    "UAdd": np.positive,
    "Lt": _truth(np.less),
    "LtE": _truth(np.less_equal),
    "Gt": _truth(np.greater),
    "GtE": _truth(np.greater_equal),
    "Eq": _truth(np.equal),
    "NotEq": _truth(np.not_equal),
    "And": _truth(lambda *columns: reduce(np.logical_and, columns)),
    "Or": _truth(lambda *columns: reduce(np.logical_or, columns)),
    "Not": _truth(np.logical_not),
}


class Function(NamedTuple):
    usage: str  # with "..." if it takes any more arguments
    apply: Callable[..., Column]


_OF_ONE = {"abs": np.abs, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "radians": np.radians}
_OF_ONE |= {"sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan}
FUNCTIONS = {name: Function(f"{name}(x)", apply) for name, apply in _OF_ONE.items()} | {
    "degrees": Function("degrees(x)", np.degrees),
    "exp": Function("exp(x)", lambda x: _finite(np.exp(x))),
    "ln": Function("ln(x)", lambda x: _finite(np.log(x))),
    "log10": Function("log10(x)", lambda x: _finite(np.log10(x))),
    "atan2": Function("atan2(y, x)", np.arctan2),
    "hypot": Function("hypot(a, b, ...)", lambda *columns: reduce(np.hypot, columns)),
    "min": Function("min(a, b, ...)", lambda *columns: reduce(np.minimum, columns)),
    "max": Function("max(a, b, ...)", lambda *columns: reduce(np.maximum, columns)),
    "mean": Function("mean(a, b, ...)", lambda *columns: reduce(np.add, columns) / len(columns)),
    "if": Function("if(test, a, b)", lambda test, a, b: np.where(np.isnan(test), np.nan, np.where(test != 0, a, b))),
    "if_dry": Function("if_dry(ID, x)", _if_dry),
    "table": Function("table(x, rows)", np.interp),
}


def evaluate(shape: Term, inputs: Column, numbers: Column) -> tuple[Column, NDArray[np.bool_]]:
    """`inputs` and `numbers` have a row for each place in `shape`, and a column for each value wanted.

    Returns the values, and which of them rest on a table that had to be continued past its end.
    """
    beyond_a_table = False

    def value_of(term: Term, continued: bool) -> Column:
        nonlocal beyond_a_table
        if term.operation == "number":
            return numbers[term.place]
        if term.operation == "input":
            return read[term.place]
        given = [value_of(argument, continued) for argument in term.arguments]
        if term.operation == "if_dry":
            given[0] = inputs[term.arguments[0].place]
        if term.operation != "table":
            return (OPERATORS.get(term.operation) or FUNCTIONS[term.operation].apply)(*given)
        x, (xs, ys) = given[0], np.array(term.table).T
        below, above, slope = np.minimum(x - xs[0], 0), np.maximum(x - xs[-1], 0), np.diff(ys) / np.diff(xs)
        beyond_a_table |= bool((above > below).any())
        if continued:
            return np.interp(x, xs, ys) + below * slope[0] + above * slope[-1]
        return np.interp(x, xs, ys, np.nan, np.nan)

    with np.errstate(all="ignore"):
        read = _finite(inputs)
        value = _finite(value_of(shape, True))
        # A second pass, since a table in the branch of an `if` that is not taken does not count.
        return value, np.isnan(value_of(shape, False) if beyond_a_table else value) & ~np.isnan(value)
