"""A site whose stored state is damaged stops only itself, and people are told."""

import json
from functools import partial
from types import SimpleNamespace

import pytest
import redis
from yarl import URL

from damstream.engine import Engine
from damstream.notify.destinations import Destinations
from damstream.state import DamagedState
from damstream.store import StoreError, Write, open_store
from damstream.store.stand_in import state_name
from damstream.types.commands import Acknowledge, EndHistory
from tests.servers.receiver import Receiver
from tests.service.dams import is_limit, reading, site_file
from tests.service.in_process import serving, until

DAY = 86_400


@pytest.fixture(params=["sqlite", "redis"])
async def dams(request, tmp_path, prefix, redis_url):
    """Two sites with some state, a backup of `weir`, and the means to run them."""
    address = tmp_path / "data" if request.param == "sqlite" else redis_url
    run = partial(serving, address, site_file(tmp_path), site_file(tmp_path, "sound"), prefix=prefix)
    async with run() as serve:
        past = [reading(-DAY * day) | {"history": True} for day in range(2000, 0, -1)]
        await serve.post(past, reading(0, site="sound"))
    with open_store(address, prefix) as store:
        yield SimpleNamespace(run=run, store=store, backup=store.dump("weir"))


@pytest.fixture(autouse=True)
def no_refresh(monkeypatch):
    monkeypatch.setattr(Engine, "refresh_due", lambda self: False)


def overwrite(store, entries, delete=()):
    store.commit([], {"weir": Write(entries, delete)})
    return store.snapshot("weir")


def states(alarms):
    return [(each["kind"], each["level"], each["state"]) for each in alarms]


DAMAGE = {
    "garbled": (lambda entries: {"doc/status": b"{\xff"}, "doc/status cannot be read"),
    "cut short": (lambda entries: {"layout": entries["layout"][:50]}, "cannot be read"),
    "newer": (lambda entries: {"layout": b'{"format": 999}'}, "upgrade damstream"),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_it_is_set_aside_with_an_alarm_and_left_as_it_is(dams, damage):
    spoil, said = DAMAGE[damage]
    damaged = overwrite(dams.store, spoil(dams.backup.entries))
    for number in (1, 2):  # a restart raises nothing twice
        async with dams.run() as serve:
            receipt = await serve.post(reading(number, 120), reading(number, site="sound"))
            warning, metrics = serve.host.health.warnings["site_set_aside"], await serve.host.render_metrics()
            alarms, rejected = serve.log("alarms"), serve.log("rejected")
            assert len(serve.log("forecasts", "sound")) == 1 + number and not serve.log("forecasts")
            assert not serve.log("alarms", "sound") and serve.host.health.ok()
        assert [batch.site for batch in receipt.batches] == ["sound"]
        assert [(each.reason, each.point, each.value) for each in receipt.rejected] == [("site_set_aside", "P1", 120)]
        assert [each["reason"] for each in rejected] == number * ["site_set_aside"]
        assert states(alarms) == [("service", "critical", "raised"), ("limit", "critical", "raised")]
        assert all(text.startswith("weir is set aside") and said in text for text in (warning, alarms[0]["message"]))
        assert b'damstream_site_set_aside{site="weir"} 1' in metrics
        assert b'damstream_site_set_aside{site="sound"} 0' in metrics
    assert dams.store.snapshot("weir") == damaged


@pytest.mark.parametrize("harm", ["garbled", "gone"])
async def test_an_old_page_that_is_found_damaged_later_sets_it_aside_for_good(dams, harm):
    async with dams.run() as serve:
        await serve.post(reading(0))
        pages = [key for key in dams.store.snapshot("weir") if key.startswith("page/daily/") and "journal" not in key]
        damaged = overwrite(dams.store, *([dict.fromkeys(pages, b"junk")] if harm == "garbled" else [{}, pages]))
        late = reading(1 - 1500 * DAY, 120), reading(1, site="sound")
        with pytest.raises(StoreError, match="weir"):
            await serve.post(*late)
        await serve.reloaded()
        receipt = await serve.post(*late)  # as the sender was told to
        assert [each.reason for each in receipt.rejected] == ["site_set_aside"]
        assert len(serve.log("forecasts", "sound")) == 2
    async with dams.run() as serve:
        assert states(serve.log("alarms")) == [("service", "critical", "raised"), ("limit", "critical", "raised")]
    assert dams.store.snapshot("weir") == damaged


async def test_a_restore_brings_it_back_and_only_a_breach_that_goes_on_still_stands(dams):
    overwrite(dams.store, {"layout": b""})
    async with dams.run() as serve:
        await serve.post(reading(1, 120), reading(1, point="P2"))
        of_the_stand_in = {each["id"] for each in serve.log("alarms")}
    dams.store.load("weir", dams.backup)

    async with dams.run() as serve:
        receipt = await serve.post(reading(2, point="P2"))
        assert not receipt.rejected and not serve.host.health.warnings
        alarms = serve.log("alarms")
    assert state_name(dams.store, "weir") == "weir"
    for id in of_the_stand_in:  # the restored log had lost them, and a sink must know an alarm to end it
        assert [each["state"] for each in alarms if each["id"] == id] == ["raised", "cleared"]
    standing = Engine.restore(dams.store.snapshot("weir").items()).alarms.standing()
    assert [(each.point, each.value) for each in standing if each.kind in ("limit", "service")] == [("P1", 120)]
    assert len(of_the_stand_in) == 2 and of_the_stand_in.isdisjoint(each.id for each in standing)


async def test_a_breach_in_a_rejected_reading_outlasts_the_restore(dams):
    overwrite(dams.store, {"layout": b""})
    async with dams.run() as serve:
        await serve.post(reading(100 * 365 * DAY, 120))
    dams.store.load("weir", dams.backup)
    async with dams.run() as serve:
        assert not serve.host.health.warnings
    standing = Engine.restore(dams.store.snapshot("weir").items()).alarms.standing()
    assert [(each.point, each.value) for each in standing if each.kind in ("limit", "service")] == [("P1", 120)]


async def test_state_that_is_mended_in_place_clears_the_alarm_once(dams):
    overwrite(dams.store, {"layout": b'{"format": 999}'})
    async with dams.run():
        pass
    overwrite(dams.store, dams.backup.entries)
    async with dams.run() as serve:
        assert [each["state"] for each in serve.log("alarms")] == ["raised", "cleared"]


async def test_its_alarms_can_be_acknowledged_and_what_would_be_forgotten_is_refused(dams):
    overwrite(dams.store, {"layout": b""})
    async with dams.run() as serve:
        (alarm,) = serve.log("alarms")
        assert (await serve.ask(Acknowledge(site="weir", id="1", who="Ana", why="seen", alarm=alarm["id"]))).ok
        assert serve.log("alarms")[-1]["acknowledged_by"] == serve.log("audit")[-1]["who"] == "Ana"
        answer = await serve.ask(EndHistory(site="weir", id="2"))
        assert not answer.ok and "set aside" in answer.message


async def test_a_damaged_stand_in_is_made_anew(dams):
    overwrite(dams.store, {"layout": b""})
    async with dams.run():
        dams.store.commit([], {state_name(dams.store, "weir"): Write({"layout": b"", "damage": b""})})
    async with dams.run() as serve:
        await serve.post(reading(1, 120))
    async with dams.run() as serve:
        await serve.post(reading(2, 120))
        assert len([*filter(is_limit, serve.log("alarms"))]) == 1


async def test_a_damaged_site_file_in_the_store_is_replaced_by_the_copy_in_the_state(dams):
    async with dams.run() as serve:
        dams.store.swap_config("weir", dams.backup.config, b"junk")
        await serve.host.commit(serve.host.lease, serve.host.lease.follow_catalog)
        assert not (await serve.post(reading(0))).rejected
    assert json.loads(dams.store.configs()["weir"])["site"]["id"] == "weir"


async def test_damage_found_before_a_restore_is_not_held_against_the_restored_site(dams, monkeypatch):
    def restore_and_fail(*given, **options):
        monkeypatch.setattr(Engine, "step", step)
        dams.store.load("weir", dams.backup)
        raise DamagedState("weir", "a page has changed under it")

    async with dams.run() as serve:
        step = Engine.step
        monkeypatch.setattr(Engine, "step", restore_and_fail)
        with pytest.raises(StoreError):
            await serve.post(reading(0))
        await serve.reloaded()
        assert not (await serve.post(reading(0))).rejected


@pytest.mark.parametrize("dams", ["redis"], indirect=True)
@pytest.mark.parametrize("key", ["log:alarms", "cursors", "counts"])
async def test_when_none_of_its_alarms_can_be_delivered_the_other_sites_say_so(dams, redis_url, prefix, key):
    with redis.Redis.from_url(redis_url) as client:
        client.set(f"{prefix}:{key}:weir", "junk")
    with Receiver() as webhook:
        async with dams.run(destinations=Destinations(webhooks=[URL(webhook.url)])) as serve:
            await serve.post(reading(1, 120), reading(1, site="sound"))
            await until(lambda: webhook.bodies)
            assert len(serve.log("forecasts", "sound")) == 2
    assert (webhook.bodies[0]["site"], webhook.bodies[0]["level"]) == ("sound", "critical")
    assert "No alarm of weir can be delivered" in webhook.bodies[0]["message"]
