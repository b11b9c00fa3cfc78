"""The commit order. Every change to a site's state goes through `commit`, in `worker` and in `serve`.

Each reading changes the state and the archive once, and outputs go out at least once. A crash before step 3 repeats
the transaction from the stored state, once its batch has been taken back out of the archive. A crash after step 3
leaves only work that is picked up from the store.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

import msgspec

from damstream import clock
from damstream.archive import Batch, SiteWriter
from damstream.service.archiving import BATCH
from damstream.service.lease import Lease
from damstream.service.transaction import Transaction
from damstream.state import DamagedState, decoding
from damstream.store import Claim, Fenced, StoreError, Write
from damstream.store.base import LOGS, NO_SITE
from damstream.store.stand_in import site_of

Step = Callable[[Transaction], Awaitable[object]]


class HostOutput(Protocol):
    """Where a host's results go."""

    logs: tuple[str, ...]  # the kinds of record that the commit appends to the store's logs

    async def publish(self, transaction: Transaction) -> None: ...

    async def confirm(self, transaction: Transaction) -> None: ...


class _Unsaved(NamedTuple):
    claims: list[Claim]
    writes: dict[str, Write]
    batches: dict[SiteWriter, Batch]  # those that go into the store's own transaction


async def commit(lease: Lease, step: Step, host_output: HostOutput) -> Transaction:
    async with lease.lock:
        if lease.ended:
            raise Fenced("the sites are being loaded again")
        transaction = Transaction(clock.wall())
        try:
            # 1. Decode, step the engines, and let the alarm rules see what was rejected or has gone wrong.
            await step(transaction)
            await lease.conclude(transaction)
            # 2. Publish forecasts, rejections and forwards, and meanwhile write the archive. Wait for both.
            preparing = asyncio.create_task(lease.compute(_prepare, lease, transaction, host_output.logs))
            try:
                await host_output.publish(transaction)
            except BaseException:
                preparing.cancel()
                raise
            unsaved = await preparing
            # 3. Atomically: check the claims, then write the state, the input's positions and the alarms to deliver.
            lease.next_ticks |= await lease.compute(_save, lease, transaction, unsaved)
            # 4. Answer the commands, and let Kafka know the offsets.
            await host_output.confirm(transaction)
        except DamagedState as error:
            # The transaction is given up. The next lease sets the site aside, and the input is taken again.
            lease.damage[site_of(error.site)] = error
            lease.end(failure := StoreError(str(error)))
            raise failure from error
        except BaseException as error:
            lease.end(error)
            raise
    return transaction


def _prepare(lease: Lease, transaction: Transaction, logs: tuple[str, ...]) -> _Unsaved:
    """Gather what the store is to get, and write the archive unless it shares the store's transaction."""
    appends: dict[str, dict[str, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    if "rejected" in logs:
        for rejection in transaction.rejected[-LOGS["rejected"] :]:
            for site in (NO_SITE, rejection.site) if rejection.site in lease.engines else (NO_SITE,):
                appends[site]["rejected"].append(msgspec.json.encode(rejection))
    writes = transaction.writes | {site: Write(append=records) for site, records in appends.items()}
    changed, batches = appends.keys() - {NO_SITE}, {}
    for site in transaction.outputs:
        engine = lease.engines[site]
        append = {log: records for log in logs if log != "rejected" and (records := transaction.records(site, log))}
        with decoding(site, "what has changed in it"):
            put, delete = changes = engine.changes()
        if site in lease.loader.set_aside:
            engine.take_revisions()  # what a stand-in takes in is not kept
        elif batch := lease.archiving.batch(engine, changes, append, transaction):
            batches[writer := lease.archiving.writers[site]] = batch
            put[BATCH] = b"%d" % writer.next_batch
        if put or delete or append:
            changed.add(site)
            other = writes.get(name := lease.loader.state_name(site), Write())
            put = {**put, **other.put}
            writes[name] = Write(put, [key for key in (*delete, *other.delete) if key not in put])
            writes[site] = writes.get(site, Write())._replace(append=append | appends.get(site, {}))

    homes = set(map(lease.home, changed))
    claims = [
        claim._replace(position=transaction.positions.get(partition, claim.position))
        for partition, claim in lease.claims.items()
        if partition in transaction.positions or partition in homes
    ]
    if lease.store.holds_archive:
        return _Unsaved(claims, writes, batches)
    lease.archiving.write(batches)
    return _Unsaved(claims, writes, {})


def _save(lease: Lease, transaction: Transaction, unsaved: _Unsaved) -> dict[str, int]:
    """Write the transaction to the store. Returns the time of each changed site's next timer."""
    claims, writes, batches = unsaved
    if claims or writes:
        with lease.store.transaction():
            lease.archiving.write(batches)
            transaction.log_ends = lease.loader.commit(claims, writes)
        # A new dict, since the event loop may be reading the old one.
        lease.claims = lease.claims | {claim.partition: claim._replace(commits=claim.commits + 1) for claim in claims}
    return {site: lease.site_engines.next_tick(site) for site in transaction.outputs}
