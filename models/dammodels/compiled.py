"""Compiling a loop with Numba, so that its cached machine code never outlives its source."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, TypedDict, TypeVar, Unpack, cast

import numba

# Imports at the top level of a module. They are all absolute: ruff's TID252 sees to that.
_IMPORT = re.compile(r"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)

_Function = TypeVar("_Function", bound=Callable[..., object])


class _Options(TypedDict, total=False):
    error_model: Literal["python", "numpy"]
    fastmath: bool | set[str]
    inline: Literal["never", "always"]
    nogil: bool


def compiled(*, draws_on: Sequence[str] = (), **options: Unpack[_Options]) -> Callable[[_Function], _Function]:
    """`numba.njit` with a cache. To a type checker, the function keeps its signature.

    Numba notices a change only in the function's own file, not in the loops and constants that it takes from others.
    After an upgrade, old alarm rules would go on running. So each state of the sources has a folder of its own.
    `draws_on` names modules that the function takes code from and its own module does not import.

    A `fastmath` function is inlined in those that call it. Otherwise each caller's cache holds a copy that rounds in
    its own way, and results depend on which of them a process loads first.
    """

    def compile(function: _Function) -> _Function:
        chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        root = chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "damstream", "compiled")
        folder = os.path.expanduser(Path(root, _cache_key(function.__module__, *draws_on)))  # noqa: PTH111
        numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
        try:
            return cast(_Function, numba.njit(cache=True, forceinline="fastmath" in options, **options)(function))
        finally:
            numba.config.CACHE_DIR = chosen  # type: ignore[attr-defined]

    return compile


@cache
def _cache_key(*modules: str) -> str:
    """A digest of the source of these modules, and of all in the project that they import, however indirectly."""
    packages = {*(module.partition(".")[0] for module in modules), "dammodels", "damstream"}
    sources: dict[str, str] = {}
    names = list(modules)
    while names:
        name = names.pop()
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and name not in sources and name.partition(".")[0] in packages:
            sources[name] = Path(path).read_text(encoding="utf-8")
            for package, members, plain in _IMPORT.findall(sources[name]):
                names += [package or plain, *(f"{package}.{member}" for member in re.findall(r"\w+", members))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]
