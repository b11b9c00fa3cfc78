"""Compiling a loop with Numba, so that its cached machine code never outlives its source."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with a cache.

    Numba notices a change only in the function's own file, not in the loops and constants that it takes from others.
    After an upgrade, old alarm rules would go on running. So each state of the sources has a folder of its own.
    """

    def compile(function: Callable[..., Any]) -> Any:
        package = sys.modules[function.__module__.partition(".")[0]]
        stamp = _stamp(Path(function.__code__.co_filename).parent) + _stamp(Path(package.__path__[0]))
        chosen = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        root = chosen or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "damstream", "compiled")
        numba.config.CACHE_DIR = os.path.expanduser(Path(root, stamp))  # type: ignore[attr-defined]  # noqa: PTH111
        try:
            return numba.njit(cache=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = chosen  # type: ignore[attr-defined]

    return compile


@cache
def _stamp(folder: Path) -> str:
    """Of the modules directly in a folder. A loop may draw on those beside it and those at the top of its package."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).hexdigest()[:8]
