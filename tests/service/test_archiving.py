"""The store and the archive stay in step, or people are told. `serve` runs in this process, on Redis as a worker is."""

import asyncio
import threading
from functools import partial
from types import SimpleNamespace

import pytest
import redis

from damstream.archive import Archive
from damstream.engine import Engine, RewindJob, rewind_queue
from damstream.service import rewinder
from damstream.store import StoreError, open_store
from damstream.store.redis import RedisStore
from damstream.store.sqlite import SqliteStore
from tests.engine.held import held_by
from tests.service.dams import is_limit, reading, site_file
from tests.service.in_process import serving, until


@pytest.fixture(autouse=True)
def no_refresh(monkeypatch):
    monkeypatch.setattr(Engine, "refresh_due", lambda self: False)


@pytest.fixture
async def dam(tmp_path, prefix, redis_url):
    """A site with two readings, and the means to run it."""
    run = partial(serving, redis_url, site_file(tmp_path), prefix=prefix)
    async with run() as serve:
        await serve.post(reading(0), reading(1))
    with open_store(redis_url, prefix) as store, store.archive() as archive, redis.Redis.from_url(redis_url) as client:
        yield SimpleNamespace(run=run, store=store, archive=archive, redis=client)


def archived(archive):
    """P1's revision numbers and values in force."""
    return archive.site("weir").between(["P1"])[["revision", "value"]].tolist()


def windows(store):
    return held_by(Engine.restore(store.snapshot("weir").items()), 0)["value"].tolist()


def fail_once(monkeypatch, owner, name):
    real = getattr(owner, name)

    def fail(*given):
        monkeypatch.setattr(owner, name, real)
        raise StoreError("out of reach")

    monkeypatch.setattr(owner, name, fail)


@pytest.mark.parametrize("failing", [(RedisStore, "commit"), (Archive, "write")], ids=["store", "archive"])
async def test_a_commit_that_fails_on_either_side_leaves_neither_changed(dam, monkeypatch, failing):
    again = reading(2, 120), reading(2, 121)
    async with dam.run() as serve:
        fail_once(monkeypatch, *failing)
        with pytest.raises(StoreError):
            await serve.post(*again)
        await serve.reloaded()
        assert archived(dam.archive) == [(0, 50), (0, 51)] and not dam.archive.site("weir").log("alarms")
        assert (await serve.post(*again)).outcomes["new"] == 1
        assert archived(dam.archive)[2:] == [(1, 121)] and not serve.host.health.warnings
        assert dam.archive.site("weir").log("alarms") == dam.store.read_log("weir", "alarms") != []


async def test_serve_writes_the_archive_in_the_stores_own_transaction(tmp_path, monkeypatch):
    async with serving(tmp_path / "data", site_file(tmp_path)) as serve:
        fail_once(monkeypatch, SqliteStore, "commit")
        monkeypatch.setattr(Archive, "claim", lambda *given: fail_for_good())  # so nothing is taken back
        with pytest.raises(StoreError):
            await serve.post(reading(0))
        assert not archived(serve.host.archive)


def fail_for_good():
    raise StoreError("out of reach")


async def test_an_owner_that_has_been_replaced_cannot_write_over_its_successor(dam):
    async with dam.run() as stale, dam.run() as successor:
        await successor.post(reading(2, 60))
        with pytest.raises(StoreError, match="claimed again"):
            await stale.post(reading(2, 70), reading(3, 70))
        assert archived(dam.archive)[2:] == [(0, 60)]


async def test_an_owner_that_loads_late_takes_back_nothing_of_its_successor(dam, monkeypatch):
    async with dam.run() as stale, dam.run() as successor:
        await successor.post(reading(2, 60))
        with pytest.raises(StoreError, match="no longer held"):
            await asyncio.to_thread(stale.host.lease.archiving.claim, "weir")
        await successor.post(reading(3, 61))
        assert archived(dam.archive)[2:] == [(0, 60), (0, 61)]


async def test_a_site_whose_state_is_gone_does_not_start_afresh(dam, prefix):
    kept = dam.archive.site("weir").entries()
    dam.redis.delete(*dam.redis.keys(f"{prefix}:*"))
    async with dam.run() as serve:
        assert [each.reason for each in (await serve.post(reading(2, 120))).rejected] == ["site_set_aside"]
        (alarm,) = serve.service_alarms()
        assert alarm["level"] == "critical" and "damstream rebuild" in alarm["message"]
        assert [each["value"] for each in filter(is_limit, serve.log("alarms"))] == [120]
    assert dam.archive.site("weir").entries() == kept and len(archived(dam.archive)) == 2


async def test_a_state_older_than_its_archive_catches_up_with_it(dam):
    older = dam.store.dump("weir")
    async with dam.run() as serve:
        await serve.post(reading(1, 70))
        await serve.post(reading(2, 120))
    dam.store.load("weir", older)
    async with dam.run() as serve:
        await until(lambda: windows(dam.store) == [50, 70, 120])
        assert [each["value"] for each in filter(is_limit, serve.log("alarms"))] == [120]


async def test_an_archive_that_takes_the_place_of_a_lost_one_starts_from_the_windows_with_an_alarm(dam):
    dam.archive.forget("weir")
    async with dam.run() as serve:
        (alarm,) = serve.service_alarms()
        assert alarm["level"] == "critical" and "has lost the latest readings of weir" in alarm["message"]
        assert (await serve.post(reading(0, 60))).outcomes["corrected"] == 1
    assert archived(dam.archive) == [(1, 60), (0, 51)] and windows(dam.store) == [60, 51]


@pytest.fixture
def every_rewind_is_large(monkeypatch):
    monkeypatch.setattr(rewind_queue, "_SMALL", 0)
    monkeypatch.setattr(rewinder, "FIRST_RETRY", 0.01)


async def test_scoring_goes_on_while_a_large_rewind_reads_the_archive(dam, every_rewind_is_large, monkeypatch):
    began, may_end = threading.Event(), threading.Event()

    def run_slowly(job, run=RewindJob.run):
        began.set()
        assert may_end.wait(60)
        run(job)

    monkeypatch.setattr(RewindJob, "run", run_slowly)
    async with dam.run() as serve:
        await serve.post(reading(0, 60))
        await until(began.is_set)
        await serve.post(reading(2, 120, point="P2"))
        assert [each["point"] for each in filter(is_limit, serve.log("alarms"))] == ["P2"]
        assert b'damstream_rewinds_pending{site="weir"} 1' in await serve.host.render_metrics()
        may_end.set()
        await until(lambda: windows(dam.store) == [60, 51])


@pytest.mark.parametrize("failing", [(RewindJob, "run"), (Engine, "finish_rewind")], ids=["reading", "computing"])
async def test_a_rewind_that_keeps_failing_raises_an_alarm_until_it_works(
    dam, every_rewind_is_large, monkeypatch, failing
):
    def states():
        return [each["state"] for each in serve.service_alarms() if "readings of weir" in each["message"]]

    async with dam.run() as serve:
        with monkeypatch.context() as patch:
            patch.setattr(*failing, lambda *given: 1 / 0)
            await serve.post(reading(0, 60))
            await until(states)
            assert serve.host.metrics.registry.get_sample_value("damstream_rewind_failures_total") >= 3
            assert (await serve.post(reading(2, 120, point="P2"))).outcomes["new"] == 1
        await until(lambda: states() == ["raised", "cleared"])
    assert windows(dam.store) == [60, 51]
