"""Tells people that the service runs but does not work. It does without the outbox, as the store may be what fails."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn

from damstream.notify import own_alarms
from damstream.notify.sink import Route, Undelivered
from damstream.types.records import AlarmChange

log = logging.getLogger(__name__)


async def report_outages(route: Route, problems: Callable[[], list[str]], after: float, every: float) -> NoReturn:
    """Tell a route when `problems` have lasted `after` seconds, and when they end. `every` is seconds a check."""
    site = min(route.sites, default="damstream")
    sink, healthy_at = route.open(site, {}), time.monotonic()
    told: AlarmChange | None = None
    while True:
        await asyncio.sleep(every)
        try:
            if not (found := problems()):
                healthy_at = time.monotonic()
                if told:
                    await sink.deliver([own_alarms.following(told, "cleared", "damstream is working again.")])
                    told = None
            elif not told and time.monotonic() - healthy_at >= after:
                alarm = own_alarms.outage(site, found)
                await sink.deliver([alarm])
                told = alarm
        except Undelivered as error:
            log.warning("%s cannot be told how the service is: %s", route.name, error)
