"""Talking to a running service, over HTTP or through Kafka. Use a client as `async with`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from damstream.errors import Unreachable
from damstream.types.commands import Answer, Command
from damstream.types.records import Receipt

ANSWER_WAIT = 20.0  # seconds that POST /commands waits before it says "ask again"


class Client(ABC):
    @abstractmethod
    async def __aenter__(self) -> Self: ...

    @abstractmethod
    async def __aexit__(self, *exception: object) -> None: ...

    @abstractmethod
    async def send(self, site: str, payloads: Sequence[bytes]) -> Receipt | None:
        """Return once the messages are safe. Through Kafka the receipts come later, if they are expected."""

    async def expect_receipts(self, site: str) -> None:
        """Before `send`: ask for the receipts that it does not return itself."""
        return

    async def later_receipts(self) -> list[Receipt]:
        """Those receipts; none unless they all come."""
        return []

    @abstractmethod
    async def _ask(self, command: Command) -> Answer | None:
        """Send a command, and wait a while for its answer."""

    async def command(self, command: Command, timeout: float | None = 60) -> Answer:
        """The answer, which comes after the commit. The command is resent until then; its id makes that harmless."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while (answer := await self._ask(command)) is None:
                    pass
                return answer
        raise Unreachable(f"no answer in {timeout:g} s; is the service running? It may still carry the command out")
