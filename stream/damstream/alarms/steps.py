"""Compiling the steps of many rules into one loop, so that a rule adds nanoseconds a reading and no Python call."""

from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Protocol, TypeVar, cast

import numba

from dammodels.compiled import compiled
from damstream.alarms.fields import Fields

Loop = TypeVar("Loop", bound=Callable[..., tuple[int, int]])
Steps = Callable[[Fields, Fields, Fields, Fields], int]


class Stepping(Protocol):
    """What this module needs of a rule's class."""

    __module__: str
    name: str
    runs_first: bool
    step: Callable[..., bool]


def run_steps(row: object, settings: Fields, shared: Fields, reading: Fields) -> int:
    """Run each rule's step on its own field of `row`. Bit n of the result is set if rule n has something to report.

    A loop calls this name, and `with_steps` binds it to the steps of the rules in force.
    """
    raise NotImplementedError


def with_steps(loop: Loop, rules: Sequence[Stepping]) -> Loop:
    """`loop`, compiled with `run_steps` standing for these rules."""
    return cast(Loop, _compile(loop, *rules))  # type: ignore[arg-type]  # a class is hashable


@cache
def _compile(loop: FunctionType, *rules: Stepping) -> object:
    steps: Steps = _no_steps
    for bit, rule in sorted(enumerate(rules), key=lambda numbered: not numbered[1].runs_first):
        steps = _followed_by(steps, rule.name, rule.step, 1 << bit)
    # As a global and not in a closure, because Numba's cache cannot tell that two closures are the same.
    bound = FunctionType(loop.__code__, loop.__globals__ | {run_steps.__name__: steps})
    return compiled(draws_on=[rule.__module__ for rule in rules], error_model="numpy")(bound)


@numba.njit
def _no_steps(row: object, settings: Fields, shared: Fields, reading: Fields) -> int:
    return 0


def _followed_by(earlier: Steps, name: str, step: Callable[..., bool], bit: int) -> Steps:
    @numba.njit
    def steps(row: dict[str, Fields], settings: Fields, shared: Fields, reading: Fields) -> int:
        reports = earlier(row, settings, shared, reading)  # type: ignore[arg-type]
        return reports | bit if step(row[name], settings, shared, reading) else reports

    return steps  # type: ignore[return-value]
