"""Parsing a formula. Python's `ast` finds its structure, and nothing of it is ever compiled or run."""

import ast
import math
import re
from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, NoReturn

from damstream.errors import InputError
from damstream.formulas.evaluation import FUNCTIONS, OPERATORS, Term

LONGEST = 10_000  # characters: a rating table of several hundred rows
MOST_INPUTS = 100
DEEPEST = 150  # operations, one inside another

_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"(?P<quoted>`(?:[^`]|``)+`)|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<function>{_NAME}(?=\s*\())"
    rf"|(?P<name>{_NAME})|(?P<sign>\*\*|[<>=!]=|[-+*/^<>(),\[\]])|\S"
)
_WORDS = ("and", "or", "not")
_QUOTING = "an id with other characters than letters, digits and _ goes in backticks, as in `PZ-1`"
_INSTEAD = {"=": "compare with ==", "×": "write *", "·": "write *", "−": "write -", ";": "part arguments with a comma"}


class Expression(NamedTuple):
    shape: Term
    inputs: tuple[str, ...]  # the names, by their places in `shape`
    numbers: tuple[float, ...]


@lru_cache(1 << 15)
def parse(text: str) -> Expression:
    """Raises InputError, with the place and the fix.

    >>> parse("(PZ1 - `PZ-2`) / 12.5")[1:]
    (('PZ1', 'PZ-2'), (12.5,))
    """
    if len(text) > LONGEST:
        raise InputError(f"it has {len(text):,} characters, and the most is {LONGEST:,}; split it into several points")
    return _Parser(text).expression()


def quoted(id: str) -> str:
    """An id as a formula has it."""
    return id if re.fullmatch(_NAME, id) and id.lower() not in (*_WORDS, "pi") else f"`{id.replace('`', '``')}`"


def check_quoting(text: str, ids: Collection[str]) -> None:
    """Of `ids`, which need backticks, none may stand bare: PZ-1 could be read as PZ less one."""
    bare = re.sub("`(?:[^`]|``)+`", " ", text)
    for id in ids:
        if id in bare and not id.replace(".", "").isdigit() and re.search(rf"(?<!\w){re.escape(id)}(?!\w)", bare):
            raise InputError(f"write the id {id!r} in backticks, as {quoted(id)}")


class _Parser:
    """`ast` gets only signs and made-up names, so none of Python's own words, strings or literals can reach it."""

    def __init__(self, text: str) -> None:
        self._text, self._inputs, self._numbers = text, dict[str, int](), list[float]()
        self._tokens: dict[int, re.Match[str]] = {}  # by their offsets in `_source`
        self._source = ""
        for token in _TOKEN.finditer(text):
            self._tokens[offset := len(self._source)] = token
            if not token.lastgroup:
                self._refuse(offset, f"{token[0]!r} is not understood; {_INSTEAD.get(token[0], _QUOTING)}")
            stays = token.lastgroup == "sign" or token[0].lower() in _WORDS
            self._source += (token[0].lower().replace("^", "**") if stays else "x") + " "

    def expression(self) -> Expression:
        if not self._source:
            raise InputError('it is empty; write one such as "(PZ1 - PZ2) / 12.5"')
        try:
            tree = ast.parse(self._source, mode="eval")
        except SyntaxError as error:
            if "too many" in error.msg:
                self._too_deep(0)
            problem = "an operator or a value is missing; write a product with *, and a condition as if(test, a, b)"
            unpaired = re.search("never closed|unmatched|does not match", error.msg)
            self._refuse(
                (error.offset or len(self._source)) - 1, "this bracket has no partner" if unpaired else problem
            )
        except (RecursionError, MemoryError):
            self._too_deep(0)
        shape = self._term(tree.body, 0)
        if len(self._inputs) > MOST_INPUTS:
            raise InputError(f"it has over {MOST_INPUTS} inputs; split it into several points")
        return Expression(shape, tuple(self._inputs), tuple(self._numbers))

    def _term(self, node: ast.expr, depth: int) -> Term:
        if depth > DEEPEST:
            self._too_deep(node.col_offset)

        def applied(operator: ast.AST, *arguments: ast.expr) -> Term:
            if (name := type(operator).__name__) not in OPERATORS:
                self._refuse(node.col_offset, "this operator is not known")
            return Term(name, tuple(self._term(each, depth + 1) for each in arguments))

        match node:
            case ast.Name():
                return self._value(node)
            case ast.BinOp():
                return applied(node.op, node.left, node.right)
            case ast.UnaryOp():
                return applied(node.op, node.operand)
            case ast.BoolOp():
                return applied(node.op, *node.values)
            case ast.Compare(ops=[operator], comparators=[other]):
                return applied(operator, node.left, other)
            case ast.Compare():
                self._refuse(node.col_offset, "compare two things at a time, as in a < x and x < b")
            case ast.Call(func=ast.Name(), keywords=[]):
                return self._call(node, depth + 1)
        return self._refuse(node.col_offset, "a value is expected; write decimals with a point, and group with ( )")

    def _value(self, node: ast.Name) -> Term:
        token = self._tokens[node.col_offset]
        if token["number"] or token[0].lower() == "pi":
            self._numbers.append(self._number(node) if token["number"] else math.pi)
            return Term("number", place=len(self._numbers) - 1)
        name = token[0][1:-1].replace("``", "`") if token["quoted"] else token[0]
        return Term("input", place=self._inputs.setdefault(name, len(self._inputs)))

    def _number(self, node: ast.expr) -> float:
        sign = 1
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            sign, node = -1, node.operand
        text = isinstance(node, ast.Name) and self._tokens[node.col_offset]["number"]
        if not text or not math.isfinite(number := float(text)):
            self._refuse(node.col_offset, "a plain number is expected, below 1e308")
        return sign * number

    def _call(self, node: ast.Call, depth: int) -> Term:
        at, given = node.func.col_offset, node.args
        if (name := self._tokens[at][0].lower()) not in FUNCTIONS:
            near = ["ln", "log10"] if name == "log" else get_close_matches(name, FUNCTIONS, 1, 0.75)
            fix = f"write {' or '.join(near)}" if near else f"write a product with *, or use {', '.join(FUNCTIONS)}"
            self._refuse(at, f"there is no function {self._tokens[at][0]!r}; {fix}")
        usage = FUNCTIONS[name].usage
        if len(given) < usage.count(",") if "..." in usage else len(given) != usage.count(",") + 1:
            self._refuse(at, f"{name} has {len(given)} argument{'s' * (len(given) != 1)}; write {usage}")
        if name == "table":
            return Term(name, (self._term(given[0], depth),), table=self._table(given[1]))
        arguments = tuple(self._term(each, depth) for each in given)
        if name == "if_dry" and arguments[0].operation != "input":
            self._refuse(at, f"only a point or a load can be dry; write {usage}")
        return Term(name, arguments)

    def _table(self, node: ast.expr) -> tuple[tuple[float, float], ...]:
        given, rows = node.elts if isinstance(node, ast.List) else [], []
        for row in given if len(given) > 1 else [None]:
            if not isinstance(row, ast.List) or len(row.elts) != 2:
                self._refuse((row or node).col_offset, "write two or more rows of [x, y], as in [[0, 0], [0.1, 4.4]]")
            rows.append((self._number(row.elts[0]), self._number(row.elts[1])))
        for row, (before, after) in zip(given[1:], pairwise(rows), strict=True):
            if after[0] <= before[0]:
                self._refuse(row.col_offset, f"{after[0]:g} follows {before[0]:g}; put the rows in rising order of x")
        return tuple(rows)

    def _too_deep(self, offset: int) -> NoReturn:
        self._refuse(offset, f"it is over {DEEPEST} operations deep; split it into several points")

    def _refuse(self, offset: int, problem: str) -> NoReturn:
        at = self._tokens[max(each for each in self._tokens if each <= max(offset, 0))].start()
        raise InputError(f"at character {at + 1}, {self._text[at : at + 30]!r}: {problem}") from None
