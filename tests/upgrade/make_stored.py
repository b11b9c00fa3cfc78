"""Makes `stored-0.1.0.tar.xz` with the code of release 0.1.0, which is commit 02f9856. It needs `redis-server`.

mkdir /tmp/0.1.0 && git archive 02f9856 | tar -xC /tmp/0.1.0
PYTHONPATH=/tmp/0.1.0:/tmp/0.1.0/models:/tmp/0.1.0/stream python tests/upgrade/make_stored.py

site.toml       a simulated dam, with every kind of alarm standing
data/           its data folder, as of `serve`
redis.msgpack   the same site in Redis, under the prefix `dam`: each key, with its type and content
site.backup     its backup
gateway/        a gateway's spool and bookmarks, after it read `loggers/` while Kafka was away
expected.json   what 0.1.0 read back from all this, and what it made of the readings that came next
"""

import asyncio
import hashlib
import socket
import sqlite3
import tarfile
import tempfile
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import redis
from damstream.commands import Accept, Acknowledge, EndHistory, Plan, Shelve, TakeOutOfService
from damstream.readings import Readings, Status
from prometheus_client import CollectorRegistry

from damstream import backup, state
from damstream.clock import DAY, HOUR, MINUTE, to_datetime
from damstream.engine import Engine
from damstream.notify.notifier import Destinations, Notifier
from damstream.refresh import refresh
from damstream.simulate import END, Fault, simulate
from damstream.simulate.files import site_file
from damstream.site.file import load_site
from damstream.store import Write, catalog, open_store
from tests.servers import RedisServer
from tests.servers.damstream import Service, eventually
from tests.servers.receiver import Receiver

LIVE, STORED = END - 260 * DAY, END - 34 * DAY  # the end of the history, and the last day before the state is saved
FLOOD = STORED - 14 * DAY
LOGGED = [f"Logged{number}" for number in range(5)]  # these fall silent together
RULES = "limit rate wet stuck suspect stale outage residual drift region range"
BY = {"site": "simulated", "who": "Duty engineer", "why": "Seen on the round"}


def dam(folder):
    """The site, and all its readings."""
    ids = [point.id for point in simulate(12, 3, 1).site.points]
    faults = [
        Fault("regional", ids[0], STORED - 50 * DAY),
        Fault("step", ids[6], LIVE + 20 * DAY),  # to be accepted
        Fault("drift", ids[7], LIVE, days=400),
        Fault("stuck", ids[8], STORED - 40 * DAY, days=50),
        Fault("silent", ids[9], STORED - 30 * DAY, days=40),
        Fault("step", ids[10], STORED + 10 * DAY),
    ]
    simulation = simulate(12, 3, 1, every="2d", gaps=0, faults=faults, flood=0.1, flood_onset=FLOOD)
    extra = {
        "Drain": "limit = { warning_high = 18, critical_high = 25 }",
        "Weir": "rate = { warning_high = 2 }",
        "Toe": "",
        "Gauge": "",
        "Spare": "",
    } | dict.fromkeys(LOGGED, "")
    tables = (f'\n[[points]]\nid = "{id}"\nquantity = "flow"\n{more}\n' for id, more in extra.items())
    (folder / "site.toml").write_text(site_file(simulation.site) + "".join(tables))
    site = load_site(folder / "site.toml")

    days = np.arange(-40, (END - STORED) // DAY)  # from the day of saving
    noise = np.random.default_rng(0).normal(10, 0.1, len(days)).round(2)
    series = {
        "Drain": noise + np.select([days < -3, days < 4, days < 9], [0, 10, 20]),
        "Weir": noise + 3 * np.clip(days + 3, 0, 8),
        "Toe": np.where((days < -2) | (days > 10), np.nan, noise),
        "Gauge": noise + 500 * (days == 0),
        "Spare": noise,
    } | dict.fromkeys(LOGGED, noise)
    batches = [simulation.readings]
    for id, values in series.items():
        status = np.where(np.isnan(values), Status.DRY, Status.MEASURED)
        batch = Readings.of(np.full(len(days), site.index[id]), STORED + days * DAY, values, status)
        batches.append(batch.take(((days > -14) & (days < -8)) | (days > 5)) if id in LOGGED else batch)
    return site, Readings.join(batches).in_time_order()


def commit_to(stores, engine, out, logs=("alarms", "audit")):
    append = {log: list(map(msgspec.json.encode, getattr(out, log))) for log in logs if log != "forecasts"}
    append |= {"forecasts": out.forecasts.encoded()} if "forecasts" in logs else {}
    write = Write(*engine.changes(), {log: records for log, records in append.items() if records})
    for store in stores:
        store.commit([store.claim(0)], {engine.site.id: write})


def live_through(site, readings, stores):
    """Run the site up to the day of saving, with a commit to each store after each call."""
    engine, ids = Engine.create(site), [point.id for point in site.points]
    commit = partial(commit_to, stores, engine)

    def standing(kind):
        return next(alarm.id for alarm in engine.watch.standing() if alarm.kind == kind and alarm.point)

    commit(engine.step(readings.take(readings.time < LIVE), LIVE, history=True))
    commit(engine.command(EndHistory(site=site.id, id="history"), LIVE))
    commit(engine.take_up(refresh(engine), LIVE), ["regions"])
    for now in range(LIVE, STORED, DAY):
        logs = ["alarms", "forecasts", "outlook"] if now >= STORED - 2 * DAY else ["alarms"]
        commit(engine.step(readings.take(readings.time == now), now), logs)
        commit(engine.tick(now + HOUR))
        if now == LIVE + 40 * DAY:
            commit(engine.command(Accept(**BY, id="accept", point=ids[6]), now + HOUR))
        if engine.refresh_due() and now < FLOOD:  # so that the flood stays out of range
            commit(engine.take_up(refresh(engine), now + HOUR))
    asyncio.run(deliver(site, stores))  # what follows is still to be delivered

    commit(engine.step(readings.take((readings.time == STORED) & (readings.channel > 0)), STORED))  # the level is late
    for command in (
        Acknowledge(**BY, id="acknowledge", alarm=standing("limit")),
        Shelve(**BY, id="shelve", alarm=standing("residual"), until=to_datetime(STORED + 20 * DAY)),
        TakeOutOfService(**BY, id="out", point="Spare"),
        Plan(site=site.id, id="plan", loads={"air": [(to_datetime(END), 4.0)]}),
    ):
        commit(out := engine.command(command, STORED))
        assert out.answers[0].ok, out.answers


async def deliver(site, stores):
    """Leave a webhook's cursor and an Alertmanager's. The receiver stands in for both."""
    for store in stores:
        with Receiver() as receiver:
            destinations = Destinations.parse([receiver.url], [receiver.url], None)
            async with Notifier(store, CollectorRegistry(), destinations, lambda: True) as notifier:
                delivery = asyncio.create_task(notifier.run(site.id))
                await asyncio.sleep(3)
                delivery.cancel()
        assert len(store.cursors(site.id)) == 2


def expectations(site, readings, store):
    engine = Engine.restore(store.entries(site.id))
    dump = store.dump(site.id)
    expected = {
        "now": STORED,
        "model": engine.version.number,
        "watermark": engine.status.frontier,
        "waiting": engine.waiting,
        "regions": engine.regions.tolist(),
        "windows": [hashlib.sha256(engine.record(n).tobytes()).hexdigest() for n in range(len(site.channels))],
        "fitted_on": [len(panel.value) for panel in engine.history()[1:3]],
        "standing": engine.watch.standing(),
        "outlook": engine.outlook(),
        "logs": {log: hashlib.sha256(repr(records).encode()).hexdigest() for log, records in dump.logs.items()},
        "delivered": msgspec.json.decode(dump.cursors["webhook-1"])["position"],
    }
    rules = {key.split("/")[2] for key in dump.entries if key.startswith("doc/alarm/")}
    assert rules == set(RULES.split()), rules
    later = readings.take((readings.time > STORED) | ((readings.time == STORED) & (readings.channel == 0)))
    outputs = []
    for now in np.unique(later.time).tolist():
        outputs += engine.step(later.take(later.time == now), now), engine.tick(now + MINUTE)
    return expected | {
        "later": [column.tolist() for column in later],
        "forecasts": [record for out in outputs for record in out.forecasts.records()],
        "alarms": [change for out in outputs for change in out.alarms],
    }


def redis_keys(url):
    """By content, because the output of DUMP can be read only by a Redis at least as new."""
    with redis.Redis.from_url(url, protocol=2) as client:
        read = {b"hash": client.hgetall, b"stream": client.xrange}
        return [(key, kind := client.type(key), read[kind](key)) for key in sorted(client.keys())]


def run_gateway(folder, scratch):
    (folder / "loggers").mkdir()
    (folder / "loggers" / "drains.csv").write_text("time,Drain,Weir\n2024-12-01,11.5,9\n2024-12-02,12.5,oops\n")
    with socket.socket() as no_kafka:
        no_kafka.bind(("127.0.0.1", 0))
        options = ("--data", folder / "gateway", "--watch", folder / "loggers")
        kafka = ("--kafka", f"127.0.0.1:{no_kafka.getsockname()[1]}")
        gateway = Service(scratch, "gateway", folder / "site.toml", *options, *kafka)
        gateway.ready = gateway.listening
        with gateway:
            eventually(lambda: any((folder / "gateway").glob("bookmarks-*.json")))
            reading = {"site": "simulated", "point": "Drain", "time": "2024-12-03T00:00:00Z", "value": 13.5}
            assert gateway.request("/readings", reading)[0] == 200
            gateway.stop()
    with closing(sqlite3.connect(folder / "gateway" / "spool.sqlite")) as spool:
        return [(topic, site, value.decode()) for _, topic, site, value in spool.execute("SELECT * FROM spool")]


@contextmanager
def stores_of(site, folder, scratch):
    """SQLite and Redis. What they have at the end is left in the folder, with a backup."""
    assert state.FORMAT == 1, "this is not 0.1.0"
    with RedisServer(scratch) as server, open_store(folder / "data") as sqlite, open_store(server.url) as shared:
        for store in (sqlite, shared):
            catalog.offer(store, site)
        yield [sqlite, shared]
        backup.write(backup.take(sqlite, site.id), folder / "site.backup")
        (folder / "redis.msgpack").write_bytes(msgspec.msgpack.encode(redis_keys(server.url)))


def make(name, fill):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        expected = fill(Path(folder), Path(scratch))
        Path(folder, "expected.json").write_bytes(msgspec.json.encode(expected))
        with tarfile.open(Path(__file__).with_name(name), "w:xz") as archive:
            for path in sorted(Path(folder).iterdir()):
                archive.add(path, path.name)


def main(folder, scratch):
    site, readings = dam(folder)
    with stores_of(site, folder, scratch) as stores:
        live_through(site, readings, stores)
        expected = expectations(site, readings, stores[0])
    return expected | {"spool": run_gateway(folder, scratch)}


if __name__ == "__main__":
    make("stored-0.1.0.tar.xz", main)
