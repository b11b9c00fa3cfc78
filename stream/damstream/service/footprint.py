"""Keeping a scoring process small. Together these save about a tenth of a worker with a large dam."""

import asyncio
import ctypes
import sys
from typing import NoReturn

from numba.core.registry import cpu_target

_TRIM_EVERY = 10  # seconds
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


def load_numba() -> None:
    """Now, and not at the first reading. Numba would load SciPy's linear algebra too, which scoring never uses."""
    hidden = "scipy.linalg" not in sys.modules
    if hidden:
        sys.modules["scipy.linalg"] = None  # type: ignore[assignment]
    cpu_target.target_context.refresh()
    if hidden:
        del sys.modules["scipy.linalg"]


def reuse_memory() -> None:
    """Have glibc keep one heap for all threads, and not unmap each batch's buffers only to fault the next one's in."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


async def give_memory_back() -> NoReturn:
    """glibc keeps what a backlog or a new model needed for a moment, unless it is asked for it."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while True:
        if trim:
            trim(0)
        await asyncio.sleep(_TRIM_EVERY)
