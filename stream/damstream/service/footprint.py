"""Keeping a scoring process small. Together these save about a tenth of a worker with a large dam."""

import asyncio
import ctypes
import sys
from typing import NoReturn

from numba.core.registry import cpu_target

_TRIM_EVERY = 10  # seconds


def load_numba() -> None:
    """Now, and not at the first reading. Numba would load SciPy's linear algebra too, which scoring never uses."""
    hidden = "scipy.linalg" not in sys.modules
    if hidden:
        sys.modules["scipy.linalg"] = None  # type: ignore[assignment]
    cpu_target.target_context.refresh()
    if hidden:
        del sys.modules["scipy.linalg"]


async def give_memory_back() -> NoReturn:
    """glibc keeps what a backlog or a new model needed for a moment, unless it is asked for it."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        if trim:
            trim(0)
        await asyncio.sleep(_TRIM_EVERY)
