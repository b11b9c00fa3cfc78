"""A fault in the engine costs only what trips it. `serve` runs in this process, so that the engine can be spoiled."""

import asyncio
import json
import threading

import pytest

from damstream.clock import SECOND
from damstream.engine import Engine
from damstream.intake.messages import Decoder
from damstream.refresh import refresh
from damstream.service import refresher, site_engines
from damstream.service.refresher import Refresher
from damstream.store import StoreError
from damstream.types.commands import EndHistory, TakeOutOfService
from tests.engine.held import held_by
from tests.service import faulty
from tests.service.dams import is_limit, reading, site_file
from tests.service.in_process import serving, until


@pytest.fixture
async def serve(tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "step", faulty.step_and_trip)
    async with serving(tmp_path / "data", site_file(tmp_path), site_file(tmp_path, "gauged", load_wait="1s")) as serve:
        yield serve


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
    assert held_by(stored, 0)["value"].tolist() == [value for value in values if value != 66]


async def test_a_breach_that_trips_it_still_raises_its_alarm_and_people_hear_of_the_fault(serve, monkeypatch):
    monkeypatch.setattr(Engine, "step", trip)
    await serve.post(reading(0, 120), reading(0, point="P2"))

    rejected = [(each["reason"], each["point"], each["time"], each["value"]) for each in serve.log("rejected")]
    assert rejected == [
        ("engine_fault", point, "2023-11-15T00:00:00Z", value) for point, value in [("P1", 120), ("P2", 50)]
    ]
    assert [(each["point"], each["level"], each["value"]) for each in filter(is_limit, serve.log("alarms"))] == [
        ("P1", "critical", 120)
    ]
    (fault,) = serve.service_alarms()
    assert "ZeroDivisionError" in fault["message"] and not serve.service_alarms("gauged")


async def test_a_message_that_trips_the_decoder_stops_no_other_and_every_site_hears_of_it(serve, monkeypatch):
    def decode_or_trip(self, payloads, *given, decode=Decoder.decode, **options):
        return trip() if any(b"66}" in each for each in payloads) else decode(self, payloads, *given, **options)

    monkeypatch.setattr(Decoder, "decode", decode_or_trip)
    values = [50, 66, 120, "a word", 66, 51]
    decoded = await serve.post(*[reading(number, value) for number, value in enumerate(values)])

    assert [each["value"] for each in serve.log("forecasts")] == [50, 120, 51]
    assert [(each.source, each.reason == "engine_fault") for each in decoded.rejected] == [
        ("1", True),
        ("3", False),
        ("4", True),
    ]
    assert decoded.rejected_in == [1, 3, 4]
    assert [index for batch in decoded.batches for index in batch.message] == [0, 2, 5]
    assert all("decoder failed" in serve.service_alarms(site)[0]["message"] for site in ("weir", "gauged"))


async def test_rejections_from_the_decoder_and_from_a_folder_reach_the_alarm_rules(serve, monkeypatch):
    given = []
    monkeypatch.setattr(Engine, "reject", lambda engine, rejections, now: given.append((engine.site.id, rejections)))
    decoded = await serve.post(reading(0, "a word"), reading(0, site="nowhere"))
    await serve.take_rejections(decoded.rejected)
    assert given == 2 * [("weir", decoded.rejected[:1])]


async def test_a_step_that_does_not_end_blocks_neither_the_event_loop_nor_the_metrics(serve, monkeypatch):
    await serve.post(reading(0, 51))
    before = await serve.host.render_metrics()
    began, may_end = threading.Event(), threading.Event()

    def step_slowly(*given, **options):
        output = faulty.step_and_trip(*given, **options)
        began.set()
        assert may_end.wait(60), "only the event loop could have ended the wait"
        return output

    monkeypatch.setattr(Engine, "step", step_slowly)
    monkeypatch.setattr("damstream.service.host._SCRAPE_WAIT", 0.05)
    posting = asyncio.create_task(serve.post(reading(1, 52)))
    await until(began.is_set)
    during = await serve.host.render_metrics()
    may_end.set()
    await posting
    assert all(b'damstream_point_value{site="weir",point="P1"} 51.0' in text for text in (before, during))
    assert [each["value"] for each in serve.log("forecasts")] == [51, 52]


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


async def test_a_failing_timer_raises_an_alarm_until_it_works_again(serve, monkeypatch):
    monkeypatch.setattr(site_engines, "TICK_RETRY", SECOND // 20)

    def timer_alarms():
        return [
            (each["level"], each["state"]) for each in serve.service_alarms("gauged") if "timers" in each["message"]
        ]

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "tick", trip)
        await serve.post(reading(0, site="gauged"))
        await until(timer_alarms)
    await until(lambda: serve.log("forecasts", "gauged"))
    assert timer_alarms() == [("critical", "raised"), ("critical", "cleared")]


async def test_a_warning_given_between_commits_raises_an_alarm_at_every_site(serve):
    serve.host.health.warn("input_lost", "Some input was dropped")
    await serve.post()
    assert [each["message"] for site in ("weir", "gauged") for each in serve.service_alarms(site)] == 2 * [
        "Some input was dropped."
    ]


async def test_a_refresh_that_keeps_failing_raises_an_alarm_until_one_succeeds(serve, monkeypatch):
    attempts = []

    async def fail_thrice(self, site):
        attempts.append(len(serve.service_alarms()))
        if len(attempts) <= 3:
            raise refresher.RefreshFailed("out of memory")
        return await asyncio.to_thread(lambda: refresh(Engine.restore(serve.host.store.snapshot(site).items())))

    monkeypatch.setattr(refresher, "FIRST_RETRY", 0.01)
    monkeypatch.setattr(Refresher, "_ask_process", fail_thrice)
    await serve.post([reading(86_400 * day) | {"history": True} for day in range(30)])
    await serve.ask(EndHistory(site="weir", id="1"))
    await until(lambda: len(serve.service_alarms()) == 2)
    raised, cleared = serve.service_alarms()
    assert attempts == [0, 0, 0, 1] and "out of memory" in raised["message"] and cleared["state"] == "cleared"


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
