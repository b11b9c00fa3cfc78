"""Telling a lasting problem from one that passes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable


async def poll_outage(problem: Callable[[], str | None], after: float, every: float) -> AsyncIterator[str | None]:
    """Check for a problem `every` so many seconds, for ever.

    Yields None if there is none, and the problem once it has lasted `after` seconds. Until then it yields nothing.
    """
    sound_at = time.monotonic()
    while True:
        await asyncio.sleep(every)
        if not (found := problem()):
            sound_at = time.monotonic()
            yield None
        elif time.monotonic() - sound_at >= after:
            yield found
