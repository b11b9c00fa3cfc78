"""Joins what several sites send to one destination at the same moment."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Batcher(Generic[T]):
    """Items that come within `linger` seconds of the first, or while a batch is being sent, go in one call."""

    def __init__(self, send: Callable[[list[T]], Awaitable[None]], linger: float = 0) -> None:
        self._send, self._linger, self._sending = send, linger, asyncio.Lock()
        self._open: tuple[list[T], asyncio.Task[None]] | None = None

    async def send(self, items: Sequence[T]) -> None:
        """Returns or raises as the call that carried them did."""
        if not self._open:
            batch: list[T] = []
            self._open = batch, asyncio.create_task(self._flush(batch))
        batch, task = self._open
        batch += items
        await asyncio.shield(task)  # the other sites' items go on if this one is stopped

    async def _flush(self, batch: list[T]) -> None:
        await asyncio.sleep(self._linger)
        async with self._sending:
            self._open = None
            await self._send(batch)
