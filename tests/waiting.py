"""Waiting for something that another task or process will do."""

import asyncio
import time


async def eventually(look, timeout=60):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + timeout
    while not (found := look()):
        assert time.monotonic() < deadline, f"it did not happen in {timeout} s"
        await asyncio.sleep(0.05)
    return found
