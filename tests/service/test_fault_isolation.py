"""A fault in the engine costs only what trips it. `serve` runs in this process, so that the engine can be spoiled."""

import asyncio
import json

import pytest

from damstream.clock import FOREVER
from damstream.engine import Engine
from damstream.serve.standalone import Standalone
from damstream.service.host import Host, Settings
from damstream.service.refresher import Refresher
from damstream.site.file import load_site
from damstream.store import StoreError, open_store
from damstream.store.catalog import SiteFile
from damstream.types.commands import EndHistory, TakeOutOfService
from tests.service import faulty
from tests.service.dams import is_limit, reading, site_file


class Serve(Standalone):
    async def post(self, *messages):
        await self.take_messages([json.dumps(each).encode() for each in messages], str)

    def log(self, name, site="weir"):
        return [json.loads(line) for _, line in self.host.store.read_log(site, name)]


@pytest.fixture
async def serve(tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "step", faulty.step_and_trip)
    files = [site_file(tmp_path), site_file(tmp_path, "gauged", load_wait="1s")]
    with open_store(tmp_path / "data") as store:
        serve = Serve(Host([SiteFile(load_site(file), FOREVER) for file in files], store, Settings()))
        running = asyncio.create_task(serve.run())
        await serve.loaded.wait()
        yield serve
        running.cancel()
        await asyncio.wait([running])


def trip(*arguments, **options):
    raise ZeroDivisionError("a fault in the engine")


async def test_only_the_readings_that_trip_it_are_rejected(serve):
    values = [66 if number in (7, 150) else 120 if number == 100 else 50 for number in range(200)]
    await serve.post(*[reading(number, value) for number, value in enumerate(values)])

    assert [each["value"] for each in serve.log("forecasts")] == [value for value in values if value != 66]
    assert [(each["reason"], json.loads(each["input"])["value"]) for each in serve.log("rejected")] == 2 * [
        ("engine_fault", 66)
    ]
    assert [each["value"] for each in filter(is_limit, serve.log("alarms")) if each["state"] == "raised"] == [120]
    assert "ZeroDivisionError" in serve.host.health.warnings["engine_fault"]
    stored = Engine.restore(serve.host.store.snapshot("weir").items())
    assert stored.record(0)["value"].tolist() == [value for value in values if value != 66]


async def test_a_point_that_always_trips_it_costs_no_other_point_a_reading(serve):
    await serve.post(*[each for number in range(100) for each in (reading(number, 66), reading(number, point="P2"))])
    assert [each["point"] for each in serve.log("forecasts")] == 100 * ["P2"]
    assert len(serve.log("rejected")) == 100


async def test_a_site_that_always_trips_it_is_loaded_a_bounded_number_of_times(serve, monkeypatch):
    calls = []
    monkeypatch.setattr(Engine, "step", lambda *given, **options: trip(calls.append(1)))
    await serve.post([reading(number, point=point) for number in range(2000) for point in ("P1", "P2")])
    assert len(serve.log("rejected")) == 4000 and len(calls) < 60


async def test_a_store_that_fails_within_a_step_has_no_reading_rejected(serve, monkeypatch):
    def recall_in_vain(*given, **options):
        raise StoreError("out of reach")

    monkeypatch.setattr(Engine, "step", recall_in_vain)
    with pytest.raises(StoreError):
        await serve.post(reading(0))
    assert not serve.log("rejected")


async def test_a_timer_that_trips_it_rests_and_holds_up_no_input(serve, monkeypatch):
    ticked, calls = asyncio.Event(), []
    monkeypatch.setattr(Engine, "tick", lambda *given, **options: trip(ticked.set(), calls.append(1)))
    await serve.post(reading(0, site="gauged"))
    await ticked.wait()
    await serve.post(reading(0), reading(0, 200, "gauged", "level"))
    await serve.post(reading(1))
    assert (len(serve.log("forecasts")), len(serve.log("forecasts", "gauged")), len(calls)) == (2, 1, 1)


async def test_a_command_that_trips_it_is_refused_and_changes_nothing(serve, monkeypatch):
    real = Engine.command
    monkeypatch.setattr(Engine, "command", lambda *given: trip(real(*given)))
    answer = await serve.ask(TakeOutOfService(site="weir", id="1", who="a", why="b", point="P1"))
    assert not answer.ok and "ZeroDivisionError" in answer.message
    await serve.post(reading(0))
    assert "out_of_service" not in serve.log("forecasts")[0]["flags"] and not serve.log("audit")


async def test_a_model_that_cannot_be_taken_up_is_a_failed_refresh(serve, monkeypatch):
    monkeypatch.setattr(Refresher, "_ask_process", lambda self, site: asyncio.sleep(0, b"not a model"))
    await serve.post(reading(0))
    answer = await serve.ask(EndHistory(site="weir", id="1"))
    assert not answer.ok and "no model could be fitted" in answer.message
    await serve.post(reading(1))
    assert len(serve.log("forecasts")) == 2
