"""`serve`: the service in one process, with HTTP in and SQLite for state and results."""

import asyncio
import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, NoReturn

from aiohttp import web

from damstream.backoff import Backoff
from damstream.client.base import ANSWER_WAIT
from damstream.errors import InputError
from damstream.http.api import Api
from damstream.http.readings import readings_route
from damstream.intake.messages import Decoded, Received, Source
from damstream.service import receipts
from damstream.service.host import Host
from damstream.service.lease import Lease
from damstream.service.transaction import Transaction
from damstream.store import StoreError
from damstream.store.base import LOGS
from damstream.types.commands import Answer, Command
from damstream.types.records import Rejection

log = logging.getLogger(__name__)

Decode = Callable[[Lease, int], Decoded]  # from the sites in force and the time

_TRANSACTION_READINGS = 50_000  # more in one commit would save no time, and hold more memory


class _Input(NamedTuple):
    decode: Decode
    origin: str  # the source that the archive gives its readings
    stored: asyncio.Future[Decoded]
    arrived: float


class Standalone:
    """Queues input and commits it. Inputs that arrive during a commit share the next one.

    It is its own `HostOutput`: every result goes into the store, and nothing is published elsewhere.
    """

    logs = tuple(LOGS)

    def __init__(self, host: Host) -> None:
        self.host = host
        self.loaded = asyncio.Event()
        self._inputs: list[_Input] = []
        self._asked: dict[tuple[str, str], list[asyncio.Future[Answer]]] = defaultdict(list)
        self._wake = asyncio.Event()
        self._backoff = Backoff(0.25, 5)
        host.metrics.lag.set_function(lambda: len(self._inputs))

    def routes(self) -> list[web.AbstractRouteDef]:
        return [readings_route(self.take_messages), *Api(self.host, self.ask, self.logs).routes()]

    async def run(self) -> None:
        homes = {file.site.id: 0 for file in self.host.files}
        async with self.host.notifier:
            await self._run_leases(homes)

    async def _run_leases(self, homes: dict[str, int]) -> NoReturn:
        """Load the sites and serve them. After any failure, load them again."""
        while True:
            try:
                async with self.host.owning([0], homes.get, self) as lease:
                    self.loaded.set()
                    lease.spawn(self._work(lease))
                    await lease.finished()
            except Exception as error:
                expected = isinstance(error, StoreError)
                if not (expected or self.loaded.is_set()):
                    raise
                # The input of a transaction that failed is not stored, so what comes next can go on.
                log.error("%s. The sites are loaded again from their last commit", error, exc_info=not expected)
                self._fail(self._inputs, error)
                await asyncio.sleep(self._backoff.failed())

    async def take(self, decode: Decode, origin: str = "") -> Decoded:
        """Return once the readings are on disk. After a `StoreError` they may not be: send them again."""
        stored = asyncio.get_running_loop().create_future()
        self._inputs.append(_Input(decode, origin, stored, time.monotonic()))
        self.host.health.trouble("input", "readings have waited to be stored")
        self._wake.set()
        decoded: Decoded = await stored
        return decoded

    async def ask(self, command: Command) -> Answer | None:
        if not (lease := self.host.lease) or not self.host.health.ready:
            raise StoreError("the sites are being loaded")
        key, answer = (command.site, command.id), asyncio.get_running_loop().create_future()
        self._asked[key].append(answer)
        try:
            await asyncio.shield(self.host.commit(lease, lambda transaction: lease.command(command, transaction)))
            await asyncio.wait([answer], timeout=ANSWER_WAIT)
        finally:
            self._asked[key].remove(answer)
            if not self._asked[key]:
                del self._asked[key]
        return answer.result() if answer.done() else None

    async def publish(self, transaction: Transaction) -> None:
        """There is nothing to publish: the commit stores every result."""

    async def confirm(self, transaction: Transaction) -> None:
        for site, answer in transaction.answers:
            for waiting in self._asked.get((site, answer.id), ()):
                if not waiting.done():
                    waiting.set_result(answer)
        self._wake.set()  # the next tick may have moved

    async def _work(self, lease: Lease) -> None:
        while True:
            self._wake.clear()
            if self._inputs or not (delay := lease.seconds_to_tick()):
                await self._commit_inputs(lease)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(min(delay, 60)):  # the wall clock may be set meanwhile
                    await self._wake.wait()

    async def _commit_inputs(self, lease: Lease) -> None:
        waiting: list[_Input] = []
        taken: list[_Input] = []
        results: list[Decoded] = []

        def take_in(transaction: Transaction) -> None:
            """Take as many of the waiting inputs as fit in one commit."""
            inputs: list[tuple[str, Decoded]] = []
            size = 0
            for each in waiting:
                taken.append(each)
                inputs.append((each.origin, decoded := each.decode(lease, transaction.now)))
                transaction.rejected += decoded.rejected
                size += len(decoded.rejected) + sum(batch.readings.size for batch in decoded.batches)
                if size >= _TRANSACTION_READINGS:
                    break
            for origin, run in groupby(inputs, itemgetter(0)):
                senders = [decoded for _, decoded in run]
                batches = [batch for decoded in senders for batch in decoded.batches]
                outcomes = iter(lease.site_engines.step(batches, transaction, origin))
                results.extend(receipts.stored(each, islice(outcomes, len(each.batches))) for each in senders)

        async def step(transaction: Transaction) -> None:
            waiting.extend(self._inputs)
            if waiting:
                await lease.compute(take_in, transaction)
                del self._inputs[: len(taken)]
            if len(taken) == len(waiting):  # or the rest may hold the readings that a timer misses
                await lease.tick(transaction)

        try:
            await self.host.commit(lease, step, self._inputs[0].arrived if self._inputs else None)
        except BaseException as error:
            self._fail(list(taken), error)
            raise
        self.host.health.clear("input")
        self._backoff.succeeded()
        for each, decoded in zip(taken, results, strict=True):
            if not each.stored.done():
                each.stored.set_result(decoded)

    def _fail(self, inputs: list[_Input], error: BaseException) -> None:
        while inputs:
            if not (stored := inputs.pop().stored).done():
                stored.set_exception(StoreError(f"the readings could not be stored ({str(error) or 'stopping'})"))

    async def take_messages(
        self,
        payloads: Sequence[bytes],
        source: Source,
        received: Received | None = None,
        together: bool = False,
        live_only: bool = False,
        origin: str = "",
    ) -> Decoded:
        decoded = await self.take(
            lambda lease, now: lease.decoder.decode(
                payloads, now, source, received=received, together=together, live_only=live_only
            ),
            origin,
        )
        self.host.metrics.messages.inc(len(payloads))
        return decoded

    async def take_rejections(self, rejected: list[Rejection]) -> None:
        await self.take(lambda lease, now: Decoded([], rejected))


@contextmanager
def sole_user(folder: Path) -> Iterator[None]:
    """Keep other processes from serving the folder. The system lets go of the lock however this one ends."""
    # An empty database, for SQLite's locks: they work on every system.
    with closing(sqlite3.connect(folder / "lock", timeout=0)) as lock:
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            raise InputError(f"another process is serving {folder}; stop it, or choose another --data") from None
        yield
