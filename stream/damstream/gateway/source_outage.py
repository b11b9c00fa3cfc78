"""Telling a site's people when a broker or a folder has been out of use for long. Its readings are not arriving."""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from damstream.gateway.destination import Destination, keep_trying
from damstream.intake.rejections import Reason, reject

AFTER = 300.0  # seconds: longer than a broker's restart
_AGAIN = 12 * 3600  # seconds. The alarm clears a day after the latest report


async def report_source_outages(
    name: str, problem: Callable[[], str | None], sites: Sequence[str], destination: Destination, after: float = AFTER
) -> None:
    """Run until cancelled. A report is a rejection, which reaches the site's alarms from a gateway too."""
    due = time.monotonic() + after
    while True:
        await asyncio.sleep(after / 20)
        if not (why := problem()):
            due = time.monotonic() + after
        elif time.monotonic() >= due:
            message = f"No reading can be fetched from the source {name}: {why}"
            gaps = [reject(site, Reason.INPUT_GAP, name, "", message) for site in sites]
            await keep_trying(partial(destination.take_rejections, gaps))
            due = time.monotonic() + _AGAIN
