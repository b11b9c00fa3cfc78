"""Starts `serve` on a temporary folder, and uses it over HTTP as any client would."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from damstream import clock
from damstream.client.http import HttpClient
from damstream.demo.detection import match_alarms
from damstream.demo.show import show_alarms, show_forecasts, show_regions
from damstream.http.listener import Listener
from damstream.intake.encoding import encode
from damstream.serve.standalone import Standalone
from damstream.service.host import Host, Settings
from damstream.simulate import END, KINDS, Simulation, simulate
from damstream.site.watched import SiteFile
from damstream.store import open_store
from damstream.types.commands import EndHistory
from damstream.types.readings import Readings
from damstream.types.records import AlarmChange, Forecast, Membership

T = TypeVar("T")

POINTS, YEARS = 30, 4
LIVE_DAYS = 170  # the simulator plants its faults in the last 150
# Silence is judged by the wall clock, on which the demo's days do not pass.
_FAULTS = [kind for kind in KINDS if kind != "silent"]


async def run(listener: Listener, seed: int, *, stay: bool) -> None:
    console = Console(highlight=False)
    dam = simulate(POINTS, YEARS, seed, faults=_FAULTS)
    console.print(f"A simulated arch dam: {POINTS} points, read daily for {YEARS} years, with faults near the end.")
    with TemporaryDirectory(prefix="damstream-demo-") as folder, open_store(Path(folder)) as store:
        service = Standalone(Host([SiteFile(dam.site, clock.FOREVER)], store, store.archive(), Settings()))
        async with listener.serving(service.routes()) as url, asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(service.run())
            await service.loaded.wait()
            console.print(f"Its page is at {url}/\n")
            async with HttpClient(url, listener.authenticator.token) as client:
                await _feed(console, client, dam)
                await _show(console, client, dam)
            if stay:
                console.print(f"\nOpen {url}/ to see the map and each point. Ctrl-C ends the demo.")
            else:
                console.print("\nTo look at the page, run `damstream demo --stay`.")
                serving.cancel()


async def _feed(console: Console, client: HttpClient, dam: Simulation) -> None:
    site, readings = dam.site, dam.readings
    day_starts = np.searchsorted(readings.time, END - np.arange(LIVE_DAYS, 0, -1) * clock.DAY)
    history, *days = (readings.take(rows) for rows in np.split(np.arange(readings.size), day_starts))

    async def send(part: Readings, *, past: bool = False) -> None:
        await client.send(site.id, list(encode(site, part, history=past)))

    async def fit(command: EndHistory) -> None:
        if not (answer := await client.command(command, timeout=None)).ok:
            raise RuntimeError(answer.message)

    await _stage(console, f"Loading {history.size:,} past readings", lambda part: send(part, past=True), [history])
    await _stage(console, "Finding regions and fitting models", fit, [EndHistory(site=site.id, id="demo")])
    await _stage(console, f"Streaming the last {LIVE_DAYS} days", send, days)
    console.print()


async def _stage(console: Console, title: str, step: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    columns = TextColumn(f"{title} …"), BarColumn(), TimeElapsedColumn()
    if not console.is_terminal:
        console.print(f"{title} …")
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=len(items) if len(items) > 1 else None)
        for item in items:
            await step(item)
            progress.advance(task)
        progress.update(task, total=len(items))


async def _show(console: Console, client: HttpClient, dam: Simulation) -> None:
    site = dam.site.id
    regions = {member.point: member.region for member in await client.log(site, "regions", Membership)}
    show_regions(console, dam, regions)
    show_forecasts(console, dam, await client.log(site, "forecasts", Forecast))
    show_alarms(console, match_alarms(dam.faults, await client.log(site, "alarms", AlarmChange), regions))
