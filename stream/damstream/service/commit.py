"""The commit order. Every change to a site's state goes through `commit`, in `worker` and in `serve`.

Each reading changes the state once, and outputs go out at least once. A crash before step 3 repeats the turn from the
stored state; a crash after it leaves only work that is picked up from the store.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import msgspec

from damstream import clock
from damstream.service.tenure import Tenure
from damstream.service.turn import Turn
from damstream.store import Fenced, Write
from damstream.store.base import LOGS, NO_SITE

Step = Callable[[Turn], Awaitable[object]]

_WRITER = ThreadPoolExecutor(1, "commit")  # its own, so that a commit never queues behind readers


class Outlet(Protocol):
    """Where a host's results go."""

    logs: tuple[str, ...]  # those that are kept in the store

    async def publish(self, turn: Turn) -> None: ...

    async def confirm(self, turn: Turn) -> None: ...


async def commit(tenure: Tenure, step: Step, outlet: Outlet) -> Turn:
    async with tenure.lock:
        if tenure.ended:
            raise Fenced("the sites are being loaded again")
        turn = Turn(clock.wall())
        try:
            # 1. Decode, and step the engines.
            await step(turn)
            # 2. Put out forecasts, rejections and forwards, and wait until they are acknowledged.
            await outlet.publish(turn)
            # 3. At once: check the claims, then write the state, the input's positions and the alarms to deliver.
            await save(tenure, turn, outlet.logs)
            # 4. Say so: answer the commands, and let Kafka know the offsets.
            await outlet.confirm(turn)
        except BaseException as error:
            tenure.end(error)
            raise
    return turn


async def save(tenure: Tenure, turn: Turn, logs: tuple[str, ...]) -> None:
    appends: dict[str, dict[str, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    if "rejected" in logs:
        for rejection in turn.rejected[-LOGS["rejected"] :]:
            for site in (NO_SITE, rejection.site) if rejection.site in tenure.engines else (NO_SITE,):
                appends[site]["rejected"].append(msgspec.json.encode(rejection))
    writes = {site: Write(append=records) for site, records in appends.items()}
    for site in turn.outputs:
        append = {log: records for log in logs if log != "rejected" and (records := turn.records(site, log))}
        put, delete = tenure.engines[site].changes()
        if put or delete or append:
            writes[site] = Write(put, delete, append | appends.get(site, {}))
        tenure.schedule_tick(site)

    homes = {tenure.home(site) for site in writes if site != NO_SITE}
    claims = [
        claim._replace(position=turn.positions.get(partition, claim.position))
        for partition, claim in tenure.claims.items()
        if partition in turn.positions or partition in homes
    ]
    if claims or writes:
        await asyncio.get_running_loop().run_in_executor(_WRITER, tenure.store.commit, claims, writes)
        tenure.claims |= {claim.partition: claim._replace(commits=claim.commits + 1) for claim in claims}
