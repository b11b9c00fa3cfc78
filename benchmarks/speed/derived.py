"""What derived points add to the CPU time of a scan through `serve`: from its messages to the commit."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from benchmarks.speed.fleet import fitted_dam
from damstream import clock
from damstream.formulas.language import quoted
from damstream.serve.standalone import Standalone
from damstream.service.host import Host, Settings
from damstream.site.watched import WatchedFile
from damstream.store import open_store

POINTS = 1000
FORMS = {"single": 1, "scan": 50}  # readings a message
_WARM_UP, _SCANS = 10, 144


def _with_differences(site):
    """For each point, its difference from the next over a distance of their own."""
    ids = [quoted(point.id) for point in site.points]
    derived = [
        structs.replace(point, id=f"D{n}", formula=f"({ids[n]} - {ids[n - 1]}) / {10 + n % 7}")
        for n, point in enumerate(site.points)
    ]
    return structs.replace(site, points=(*site.points, *derived))


def _messages(dam, scan, per_message):
    names, now = [each.id for each in dam.engine.site.channels if not each.formula], dam.time(scan)
    values, head = dam.record.values(np.array([now]), dam.every, 0)[0].tolist(), {"site": "site-0"}
    head["time"], read = clock.rfc3339(now), list(zip(names, values, strict=True))
    if per_message == 1:
        return [msgspec.json.encode(head | {"point": name, "value": value}) for name, value in read]
    return [
        msgspec.json.encode(head | {"values": dict(read[n : n + per_message])})
        for n in range(0, len(read), per_message)
    ]


async def _serving(stack, dam):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    store = stack.enter_context(open_store(folder, "dam"))

    def with_formulas(text):
        for point in dam.engine.site.points:
            if point.formula:
                text = text.replace(f'id = "{point.id}"\n', f'id = "{point.id}"\nformula = "{point.formula}"\n')
        return text

    files = [WatchedFile(file, only_copy=True) for file in dam.install(1, store, folder, with_formulas)]
    serve = Standalone(Host(files, store, stack.enter_context(store.archive()), Settings()))
    running = asyncio.create_task(serve.run())
    stack.push_async_callback(asyncio.wait, [running])
    stack.callback(running.cancel)
    await serve.loaded.wait()
    return serve


async def _costs(dams, per_message):
    """Milliseconds a scan. The sites take turns, so that each meets the same machine."""
    async with AsyncExitStack() as stack:
        serves, spent = {name: await _serving(stack, dam) for name, dam in dams.items()}, dict.fromkeys(dams, 0.0)
        for scan in range(_WARM_UP + _SCANS):
            for name, dam in dams.items():
                messages, start = _messages(dam, scan, per_message), time.process_time()
                await serves[name].take_messages(messages, str)
                spent[name] += (time.process_time() - start) * (scan >= _WARM_UP)
        for name, dam in dams.items():
            latest = serves[name].host.lease.engines["site-0"].latest()[len(dam.engine.site.loads) :]
            assert (latest["time"] == dam.time(scan)).all() and np.isfinite(latest["expected"]).all(), name
    return {name: 1000 * seconds / _SCANS for name, seconds in spent.items()}


def derived(rig=None):
    dams = {
        "measured": fitted_dam(POINTS),
        "with_derived": fitted_dam(POINTS, extend=_with_differences),
        "twice_measured": fitted_dam(2 * POINTS),
    }
    return {"derived": {form: asyncio.run(_costs(dams, per_message)) for form, per_message in FORMS.items()}}
