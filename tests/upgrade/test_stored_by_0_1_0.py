"""What release 0.1.0 stored opens whole, and carries on as it would have. See make_stored.py."""

import hashlib
import json
from contextlib import closing
from functools import partial

import msgspec
import numpy as np
import pytest

from damstream.clock import MINUTE
from damstream.engine import Engine
from damstream.gateway.bookmarks import Bookmarks
from damstream.gateway.spool import Spool
from damstream.refresh import refresh
from damstream.site.file import load_site
from damstream.store import Write, catalog, open_store
from damstream.types.readings import Readings
from tests.engine.held import held_by
from tests.servers.damstream import Service, eventually
from tests.servers.receiver import Receiver
from tests.upgrade.stored import unpack

SITE = "simulated"


@pytest.fixture
def stored(tmp_path):
    return unpack("stored-0.1.0.tar.xz", tmp_path)


@pytest.fixture
def store(address, prefix):
    with open_store(address, prefix) as store:
        yield store


def load(store):
    """As the site's owner does."""
    return Engine.restore(store.entries(SITE), partial(store.pages, SITE), SITE)


def commit(store, engine):
    store.commit([store.claim(0)], {SITE: Write(*engine.changes())})


def plain(records):
    return json.loads(msgspec.json.encode(records))


def assert_alike(records, old_records):
    """In every field that 0.1.0 had. Another processor may round the last digits otherwise."""
    for record, old in zip(plain(records), old_records, strict=True):
        close = {name: pytest.approx(value, 1e-9, 1e-9) for name, value in old.items() if isinstance(value, float)}
        assert {name: record[name] for name in old} == old | close


def digest(data):
    return hashlib.sha256(data).hexdigest()


def assert_whole(engine, expected):
    assert [digest(held_by(engine, n).tobytes()) for n in range(len(engine.site.channels))] == expected["windows"]
    assert (engine.version.number, engine.regions.tolist()) == (expected["model"], expected["regions"])
    assert (engine.status.watermark, engine.waiting) == (expected["watermark"], expected["waiting"])
    history = engine.history()  # less what the alarms and the operators' actions keep out of fits
    assert [len(history.daily.value), len(history.recent.value)] == expected["fitted_on"]
    assert_alike(engine.outlook(), expected["outlook"])
    standing = sorted(engine.alarms.standing(), key=lambda alarm: alarm.id)
    assert_alike(standing, sorted(expected["standing"], key=lambda alarm: alarm["id"]))
    assert engine.alarms.out_of_service() == ["Spare"]


def test_the_site_opens_whole_before_its_migration_is_written_back_and_after(store, stored, expected):
    assert catalog.sites(store) == {SITE: load_site(stored / "site.toml")}
    logs = store.dump(SITE).logs
    assert {log: digest(repr(logs[log]).encode()) for log in expected["logs"]} == expected["logs"]
    assert sorted(store.cursors(SITE)) == ["alertmanager-1", "webhook-1"]
    for _ in ("before", "after"):
        assert_whole(Engine.restore(store.snapshot(SITE).items()), expected)
        bare = Engine.restore(store.snapshot(SITE, ()).items())  # as the page reads it
        partly = Engine.restore(store.snapshot(SITE, bare.pages([5])).items())
        assert digest(held_by(partly, 5).tobytes()) == expected["windows"][5]
        assert_whole(owner := load(store), expected)
        commit(store, owner)
    assert json.loads(store.snapshot(SITE)["layout"])["format"] > 1  # which is what makes 0.1.0 refuse it


def test_the_next_readings_give_the_forecasts_and_alarms_that_they_gave_then(store, expected):
    engine, later, outputs = load(store), Readings.of(*(np.array(c, float) for c in expected["later"])), []
    for number, now in enumerate(np.unique(later.time).tolist()):
        for call in (partial(engine.step, later.take(later.time == now), now), partial(engine.tick, now + MINUTE)):
            outputs.append(call())
            commit(store, engine)
        if number == 3:
            engine = load(store)
    assert_alike([record for out in outputs for record in out.forecasts.records()], expected["forecasts"])

    def changes(records):
        """A region alarm may now say in one change what took several in one scan."""
        fields = ("time", "id", "kind", "point", "state", "level", "since", "acknowledged_by", "shelved_until")
        return {tuple(record[name] for name in fields) for record in records}

    assert changes(plain([change for out in outputs for change in out.alarms])) == changes(expected["alarms"])


def test_the_stored_model_is_refreshed_from(stored, expected):
    with open_store(stored / "data") as store:
        engine = Engine.restore(store.entries(SITE))
    engine.take_up(refresh(engine), expected["now"])
    assert engine.version.number == expected["model"] + 1


def test_serve_delivers_what_the_webhook_had_not_been_sent(stored, expected):
    with open_store(stored / "data") as store:
        waiting = [json.loads(record) for _, record in store.read_log(SITE, "alarms", expected["delivered"])]
    assert len(waiting) >= 2
    arguments = ("serve", stored / "site.toml", "--data", stored / "data", "--webhook")
    with Receiver() as receiver, Service(stored / "service", *arguments, receiver.url) as service:
        wanted = {(change["id"], change["seq"]) for change in waiting}
        eventually(lambda: wanted <= {(change["id"], change["seq"]) for change in receiver.bodies})
        actions = [entry["action"] for entry in service.records(f"/sites/{SITE}/audit")]
    assert actions == ["accept", "acknowledge", "shelve", "out_of_service"]


async def test_a_gateway_has_its_spool_and_knows_what_it_has_read(stored, expected):
    with closing(Spool(stored / "gateway", 10**6)) as spool:
        _, messages = await spool.oldest(10**6)
    assert [[each.topic, each.site, each.value.decode()] for each in messages] == expected["spool"]
    [path] = (stored / "gateway").glob("bookmarks-*.json")
    bookmark, read = Bookmarks.load(path).files["drains.csv"], (stored / "loggers" / "drains.csv").read_bytes()
    assert (bookmark.size, bookmark.digest) == (len(read), hashlib.sha1(read).hexdigest())
