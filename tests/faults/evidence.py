"""Reads what a store holds into plain lists, for the checker."""

import json

from msgspec import to_builtins

from damstream.clock import DAY, SECOND
from damstream.engine import Engine
from damstream.engine.windows import Windows
from damstream.state import State
from tests.faults.checker import Evidence, Window


def log_of(store, sites, log):
    return [json.loads(line) for site in sites for _, line in store.read_log(site, log)]


def gather(store, sites, *, forecasts, rejected, deliveries):
    standing, windows = [], {}
    for site in sites:
        entries = store.snapshot(site).items()
        engine = Engine.restore(entries)
        standing += to_builtins(engine.alarms.standing())
        held = Windows(engine.site, State.restore(entries))
        windows |= {(site, channel): _window(held, number) for channel, number in engine.site.index.items()}
    return Evidence(forecasts, rejected, deliveries, log_of(store, sites, "alarms"), standing, windows)


def _window(windows, channel):
    raw, (summaries, times) = windows.raw(channel), windows.days(channel)
    return Window(
        list(zip((raw["time"] // SECOND).tolist(), raw["value"].tolist(), strict=True)),
        dict(zip((times // DAY).tolist(), summaries[["seen", "used", "value"]].tolist(), strict=True)),
    )
