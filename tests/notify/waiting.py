"""Waiting without holding up the event loop."""

import asyncio

from tests.servers import damstream


async def eventually(check):
    return await asyncio.to_thread(damstream.eventually, check, 60)
