"""The commit order. Every change to a site's state goes through `commit`, in `worker` and in `serve`.

Each reading changes the state once, and outputs go out at least once. A crash before step 3 repeats the transaction
from the stored state; a crash after it leaves only work that is picked up from the store.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec

from damstream import clock
from damstream.service.lease import Lease
from damstream.service.transaction import Transaction
from damstream.state import DamagedState, decoding
from damstream.store import Fenced, StoreError, Write
from damstream.store.base import LOGS, NO_SITE
from damstream.store.stand_in import site_of

Step = Callable[[Transaction], Awaitable[object]]


class HostOutput(Protocol):
    """Where a host's results go."""

    logs: tuple[str, ...]  # the kinds of record that the commit appends to the store's logs

    async def publish(self, transaction: Transaction) -> None: ...

    async def confirm(self, transaction: Transaction) -> None: ...


async def commit(lease: Lease, step: Step, host_output: HostOutput) -> Transaction:
    async with lease.lock:
        if lease.ended:
            raise Fenced("the sites are being loaded again")
        transaction = Transaction(clock.wall())
        try:
            # 1. Decode, step the engines, and let the alarm rules see what was rejected or has gone wrong.
            await step(transaction)
            await lease.conclude(transaction)
            # 2. Publish forecasts, rejections and forwards, and wait until they are acknowledged.
            await host_output.publish(transaction)
            # 3. Atomically: check the claims, then write the state, the input's positions and the alarms to deliver.
            lease.next_ticks |= await lease.compute(_save, lease, transaction, host_output.logs)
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


def _save(lease: Lease, transaction: Transaction, logs: tuple[str, ...]) -> dict[str, int]:
    """Write the transaction to the store. Returns the time of each changed site's next timer."""
    appends: dict[str, dict[str, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    if "rejected" in logs:
        for rejection in transaction.rejected[-LOGS["rejected"] :]:
            for site in (NO_SITE, rejection.site) if rejection.site in lease.engines else (NO_SITE,):
                appends[site]["rejected"].append(msgspec.json.encode(rejection))
    writes = transaction.writes | {site: Write(append=records) for site, records in appends.items()}
    changed = appends.keys() - {NO_SITE}
    for site in transaction.outputs:
        append = {log: records for log in logs if log != "rejected" and (records := transaction.records(site, log))}
        with decoding(site, "what has changed in it"):
            put, delete = lease.engines[site].changes()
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
    if claims or writes:
        lease.loader.commit(claims, writes)
        # A new dict, since the event loop may be reading the old one.
        lease.claims = lease.claims | {claim.partition: claim._replace(commits=claim.commits + 1) for claim in claims}
    return {site: lease.site_engines.next_tick(site) for site in transaction.outputs}
