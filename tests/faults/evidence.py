"""Reads what a store and its archive hold into plain lists, for the checker."""

import json
from contextlib import closing

from msgspec import to_builtins

from damstream.clock import DAY, SECOND
from damstream.engine import Engine
from damstream.engine.windows import Windows
from damstream.state import State
from tests.faults.checker import Evidence, Window


def log_of(store, sites, log):
    return [json.loads(line) for site in sites for _, line in store.read_log(site, log)]


def gather(store, archive, sites, *, sql, forecasts, rejected, deliveries):
    """`sql` is a connection of the database's own driver, by which the readings are read."""
    standing, windows = [], {}
    for site in sites:
        entries = store.snapshot(site).items()
        engine = Engine.restore(entries)
        standing += to_builtins(engine.alarms.standing())
        held = Windows(engine.site, State.restore(entries))
        windows |= {(site, channel): _window(held, number) for channel, number in engine.site.index.items()}
    query = "SELECT site, point, micros / 1000000, revision, value, status FROM reading_revisions"
    with closing(sql):
        rows = sql.execute(query).fetchall()
    archived = [json.loads(line) for site in sites for _, line in archive.site(site).log("alarms")]
    return Evidence(forecasts, rejected, deliveries, log_of(store, sites, "alarms"), standing, windows, rows, archived)


def _window(windows, channel):
    raw, (summaries, times) = windows.raw(channel), windows.days(channel)
    return Window(
        list(zip((raw["time"] // SECOND).tolist(), raw["value"].tolist(), strict=True)),
        dict(zip((times // DAY).tolist(), summaries[["seen", "used", "value"]].tolist(), strict=True)),
    )
