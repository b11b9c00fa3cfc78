"""Where a source puts its input: the gateway's spool, or `serve` itself."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from damstream.errors import Unreachable
from damstream.intake.messages import Decoded
from damstream.types.records import Rejection

log = logging.getLogger(__name__)

_RETRY = 1.0  # seconds


class Destination(Protocol):
    """Each call returns once its input is on disk, or raises `Unreachable`."""

    async def take_messages(self, payloads: Sequence[bytes], source: Callable[[int], str]) -> Decoded: ...

    async def take_rejections(self, rejected: list[Rejection]) -> None: ...


async def retry_until_stored(take: Callable[..., Awaitable[object]], *given: Any) -> None:
    """Try for as long as it takes. Meanwhile the broker or the file still has the readings."""
    warned = False
    while True:
        try:
            await take(*given)
            return
        except Unreachable as error:
            if not warned:
                log.error("Taking no more readings for now: %s", error)
            warned = True
            await asyncio.sleep(_RETRY)
