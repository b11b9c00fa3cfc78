"""Where a source puts its input: the gateway's spool, or `serve` itself."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from damstream.backoff import Backoff
from damstream.errors import Unreachable
from damstream.intake.messages import Decoded, Received, Source
from damstream.types.records import Rejection
from damstream.types.site import Site

log = logging.getLogger(__name__)

SiteInForce = Callable[[str], Site | None]  # the destination's present site file, by id, if it is known

_Result = TypeVar("_Result")


class Destination(Protocol):
    """Takes a source's input. Each call returns once its input is on disk, or raises `Unreachable`."""

    async def take_messages(
        self, payloads: Sequence[bytes], source: Source, received: Received | None = None, *, origin: str = ""
    ) -> Decoded:
        """`origin` is the source that the archive is to give. The other arguments are those of `Decoder.decode`."""

    async def take_rejections(self, rejected: list[Rejection]) -> None: ...


async def keep_trying(call: Callable[[], Awaitable[_Result]]) -> _Result:
    """Try for as long as it takes. Meanwhile the broker, the file or the spool still has the readings."""
    backoff = Backoff(0.25, 2)
    while True:
        try:
            return await call()
        except Unreachable as error:
            if not backoff.delay:
                log.error("Readings must wait: %s", error)
            await asyncio.sleep(backoff.failed())
