import json

import numpy as np
import pytest
import redis

from damstream.clock import DAY, HOUR, wall
from damstream.engine import Engine
from damstream.kafka.connection import home
from damstream.store import Write, open_store
from damstream.types.readings import Readings
from tests.engine.held import held_by
from tests.servers.damstream import eventually
from tests.servers.receiver import Receiver
from tests.service.dams import action, is_limit, reading, site_file
from tests.service.in_process import serving
from tests.terminal import refused, run
from tests.upgrade.stored import unpack


def stored_engine(data):
    with open_store(data) as store:
        return Engine.restore(store.snapshot("simulated").items())


def empty(url, prefix):
    """As if Redis had been lost, for this prefix alone."""
    with redis.Redis.from_url(url) as client:
        client.delete(*client.keys(f"{prefix}:*"))


async def test_a_damaged_site_comes_back_with_its_model_its_alarms_and_what_people_did(tmp_path, monkeypatch):
    """This dam has every kind of alarm standing, an accepted change, and a point out of service."""
    monkeypatch.setattr(Engine, "refresh_due", lambda self: False)
    data = unpack("stored-0.1.0.tar.xz", tmp_path) / "data"
    now = json.loads((tmp_path / "expected.json").read_bytes())["now"]
    monkeypatch.setattr("damstream.clock.wall", lambda: now)
    async with serving(data, tmp_path / "site.toml"):
        pass  # which gives it an archive
    assert "left as it is" in run("rebuild", "--data", data)
    assert "its sites are: simulated" in refused("rebuild", "simulted", "--data", data)
    before = stored_engine(data)
    with open_store(data) as store:
        history = store.dump("simulated")
        store.commit([], {"simulated": Write(dict.fromkeys(history.entries, b"junk"))})

    assert f"with model {before.version.number}" in run("rebuild", "--data", data, "--who", "Ana")
    after = stored_engine(data)

    def standing(engine):
        return [(a.id, a.kind, a.level, a.since, a.acknowledged_by, a.shelved_until) for a in engine.alarms.standing()]

    assert standing(after) == standing(before) and len(standing(before)) > 10
    assert after.alarms.out_of_service() == ["Spare"]
    fits = [engine.alarms.fit_restrictions(now) for engine in (before, after)]
    assert fits[0].breaks == fits[1].breaks != {}
    del fits[1].excluded["Gauge"]  # its wild reading was waiting for the level, and has now been judged
    assert fits[0].excluded == fits[1].excluded
    for channel in range(len(before.site.channels)):
        for field in ("time", "value"):
            np.testing.assert_allclose(held_by(after, channel)[field], held_by(before, channel)[field], 1e-12)
    with open_store(data) as store:
        rebuilt = store.dump("simulated")
    assert (rebuilt.cursors, rebuilt.logs["alarms"]) == (history.cursors, history.logs["alarms"])
    *earlier, (_, last) = rebuilt.logs["audit"]
    assert (earlier, json.loads(last)["action"], json.loads(last)["who"]) == (history.logs["audit"], "rebuild", "Ana")

    # The rules have their evidence again: the next readings give the alarms that they would have given.
    later = Readings.of(*(np.array(c, float) for c in json.loads((tmp_path / "expected.json").read_bytes())["later"]))
    later = later.take(later.time <= now + 4 * DAY)
    for engine in (before, after):
        engine.resume(now)
        engine.step(later, now + HOUR)
        engine.tick(now + 2 * HOUR)
    assert standing(after) == standing(before)
    for engine in (before, after):
        engine.tick(now + 30 * DAY)
    assert {(a.kind, a.point) for a in after.alarms.standing()} == {(a.kind, a.point) for a in before.alarms.standing()}


@pytest.fixture
def place(redis_url, postgres_url, topics):
    return "--redis", redis_url, "--prefix", topics.prefix, "--archive", postgres_url


def values(service, site="weir"):
    return [(each["revision"], each["value"]) for each in service.records(f"/sites/{site}/readings?revisions=true")]


def test_a_redis_lost_under_a_running_worker_loses_no_reading_and_no_alarm(worker, topics, place, redis_url, tmp_path):
    with Receiver() as hook:
        service = worker(site_file(tmp_path), *place, "--webhook", hook.url)
        topics.send([reading(0, 60), reading(0, 6), reading(1, 120)])
        [alarm] = eventually(lambda: hook.bodies[:])
        assert service.request("/commands", action("acknowledge", alarm=alarm["id"]))[0] == 200

        empty(redis_url, topics.prefix)
        topics.send([reading(2, 121), reading(3, 122)])
        assert {each["reason"] for each in topics.await_records("rejected", 2)} == {"site_set_aside"}
        assert "Rebuilt weir" in run("rebuild", *place)

        eventually(lambda: len(values(service)) >= 5 and not service.warnings())
        assert values(service) == [(0, 60), (1, 6), (0, 120), (0, 121), (0, 122)]  # the slip was not read again
        [standing] = service.records("/sites/weir/alarms")
        assert (standing["id"], standing["acknowledged_by"]) == (alarm["id"], "Duty engineer")
        assert [each["action"] for each in service.records("/sites/weir/audit")][-2:] == ["acknowledge", "rebuild"]
        logged = {(each["id"], each["seq"]) for each in service.records("/sites/weir/alarms?after=0")}
        eventually(lambda: logged == {(each["id"], each["seq"]) for each in hook.bodies})


def test_what_was_unread_or_undelivered_when_redis_was_lost_follows_the_rebuild(
    worker, topics, place, redis_url, tmp_path
):
    def at(days_ago, value):
        return reading(0, value) | {"time": (wall() - days_ago * DAY) // 10**6}

    service = worker(site_file(tmp_path), *place)
    old = [at(9, 120), *(at(8 - n / 10, 10) for n in range(12))]
    topics.send([*old, at(0.9, 130), *(at(0.8 - n / 20, 10) for n in range(12))])
    told = topics.await_records("alarms", 4, is_limit)
    service.stop()
    empty(redis_url, topics.prefix)
    topics.send([at(0, 140)])
    run("rebuild", *place)
    with Receiver() as hook:
        service = worker(site_file(tmp_path), *place, "--webhook", hook.url)
        got = eventually(lambda: len(found := list(filter(is_limit, hook.bodies))) >= 3 and found)
    assert [each for each in got if each["value"] != 140] == told[2:]  # not the alarm that cleared last week
    assert len(values(service)) == 27 and not service.warnings()


def test_a_site_reads_again_what_it_missed_and_its_neighbour_does_not(worker, topics, place, redis_url, tmp_path):
    other = next(name for name in map("dam{}".format, range(99)) if home(name, 2) == home("weir", 2))
    service = worker(site_file(tmp_path), site_file(tmp_path, other), *place)
    topics.send([reading(0, 1)])
    topics.await_records("forecasts", 1)
    service.stop()
    with open_store(redis_url, topics.prefix) as store:
        store.commit([], {"weir": Write({"layout": b"junk"})})
    service.start()
    topics.send([reading(1, 2), reading(0, 30, site=other), reading(0, 3, site=other), reading(2, 3)])
    topics.await_records("rejected", 2)
    assert f"{other} is left as it is" in run("rebuild", *place)
    eventually(lambda: len(values(service)) == 3)
    assert (values(service), values(service, other)) == ([(0, 1), (0, 2), (0, 3)], [(0, 30), (1, 3)])
    assert len(topics.read("rejected")) == 2 and not service.warnings()
