"""A dam engineer's dealings with the record, through `serve` and through a worker on Kafka, Redis and PostgreSQL.

Each host is started once, and each test has a site of its own there.
"""

import asyncio
import csv
import json
import math
import random
import uuid
from collections import Counter
from contextlib import ExitStack, suppress

import msgspec
import pytest

from damstream.cli import main
from damstream.clock import SECOND, rfc3339
from damstream.kafka.answering import ReceiptListener
from damstream.kafka.connection import Kafka
from damstream.site.file import parse_site
from tests.servers.damstream import eventually
from tests.servers.forked import ForkedService
from tests.servers.postgres import empty_schema
from tests.service import faulty
from tests.service.dams import START, action
from tests.service.topics import Topics

MINUTE, HOUR, DAY = 60, 3600, 86_400
OUTCOMES = "new", "duplicate", "late", "corrected", "history", "rejected"
POINTS = "P1", "P2", "P3"
PAST = range(-730, 0)  # days


def site_text(name, p1='id = "P1"\nunit = "m"\nlimit = { critical_high = 300 }'):
    """`p1` are the keys of the first point, or None to leave it out."""
    text = f'[site]\nid = "{name}"\nstructure = "embankment"\n[loads]\nreservoir_level = "level"\n'
    text += '[model]\nregions = "one"\nload_wait = "1s"\n'
    for place, keys in enumerate([p1, 'id = "P2"\nunit = "m"', 'id = "P3"\nunit = "m"']):
        text += f'[[points]]\n{keys}\nquantity = "piezometric_level"\nposition = [{place}, 0, 0]\n' if keys else ""
    return text


def offset(metres):
    return f'id = "P1"\nunit = "m"\ncalibration = {{ offset = {metres} }}'


SITES = dict.fromkeys(["backfill", "older", "export", "typo", "rename", "removal", "retire", "years", "void", "sent"])
SITES |= {"offset": offset(169), "unit": 'id = "P1"\nunit = "mm"'}


def scan(day, **added):
    """A day's readings: each point follows the level, with 3 cm of noise."""
    level, noise = 220 + 5 * math.sin(day / 58) + 2 * math.sin(day / 9), random.Random(day).gauss
    values = {"level": level} | {point: 100 + level / 2 + noise(0, 0.03) + added.get(point, 0) for point in POINTS}
    return {"time": START + day * DAY, "values": {name: round(value, 3) for name, value in values.items()}}


def reading(seconds, value, point="P1"):
    return {"time": START + seconds, "values": {point: value}}


def when(seconds):
    return rfc3339((START + seconds) * SECOND)


class Dam:
    """One site of a running service. `topics` is None for `serve`."""

    def __init__(self, service, topics, name):
        self.service, self.topics, self.name = service, topics, name

    def send(self, messages, history=False):
        """What the sender is told."""
        body = [each | {"site": self.name, "history": history} for each in messages]
        if self.topics:
            (receipt,) = msgspec.to_builtins(asyncio.run(self._produce(body)))
        else:
            status, receipt = self.service.request("/readings", body)
            assert status == 200 or not receipt["readings"]
        assert receipt["readings"] == sum(receipt[name] for name in OUTCOMES[:-1])
        return {name: receipt[name] for name in OUTCOMES if receipt[name]}

    async def _produce(self, body):
        async with ReceiptListener(Kafka(self.topics.address, self.topics.prefix), self.name, patience=60) as listener:
            await asyncio.to_thread(self.topics.send, [body], key=self.name.encode(), headers=listener.headers)
            return await listener.collect(1)

    def command(self, name, **fields):
        """The answer, however long it takes."""
        signed = {} if name == "end_history" else action(name)
        body = signed | {"action": name, "site": self.name, "id": uuid.uuid4().hex} | fields
        return eventually(lambda: (reply := self.service.request("/commands", body))[0] != 202 and reply[1])

    def configure(self, p1):
        return self.command("configure", config=json.loads(msgspec.json.encode(parse_site(site_text(self.name, p1)))))

    def load_history(self, scans):
        self.send(scans, history=True)
        assert self.command("end_history")["ok"]

    def settle(self):
        """Wait for its rewinds, and for the model that they may call for."""
        series = [f'damstream_{name}{{site="{self.name}"}} 0' for name in ("rewinds_pending", "refresh_due")]
        eventually(lambda: all(each in self.service.request("/metrics")[1] for each in series))

    def get(self, path):
        return self.service.records(f"/sites/{self.name}/{path}")

    def values(self, point="P1"):
        return {each["time"]: each["value"] for each in self.get(f"readings?point={point}&limit=10000")}

    def forecast(self, day, point="P1"):
        """As it was issued, and is kept in the archive."""
        return self.get(f"readings?revisions=true&point={point}&from={when(day * DAY)}&to={when(day * DAY)}")[-1]

    def alarms(self):
        return [each for each in self.get("alarms") if each["kind"] != "stale"]

    def audit(self):
        return [(each["action"], each["point"]) for each in self.get("audit")]


@pytest.fixture(scope="module", params=["serve", "kafka"])
def running(request, tmp_path_factory):
    folder, topics = tmp_path_factory.mktemp(request.param), None
    for name, p1 in SITES.items():
        (folder / f"{name}.toml").write_text(site_text(name, p1) if p1 else site_text(name))
    with ExitStack() as stack:
        arguments = "serve", "--data", folder / "data"
        if request.param == "kafka":
            kafka, redis_url, postgres = map(request.getfixturevalue, ["kafka", "redis_url", "postgres"])
            topics, archive = (
                Topics(kafka, f"test-{uuid.uuid4().hex[:10]}"),
                stack.enter_context(empty_schema(postgres)),
            )
            arguments = "worker", *topics.options, "--partitions", 2, "--redis", redis_url, "--archive", archive
        files, program = sorted(folder.glob("*.toml")), faulty.program("refresh-stays")
        service = stack.enter_context(ForkedService(folder, *arguments, *files, program=program))
        yield service, topics
        assert not service.warnings() and "Traceback" not in service.output(), service.output()


@pytest.fixture
def dam(running):
    return lambda name: Dam(*running, name)


def run(*arguments):
    with suppress(SystemExit):
        main([*map(str, arguments)])


def test_two_weeks_back_filled_newest_first_are_kept_and_a_breach_among_them_is_told(dam):
    dam = dam("backfill")
    assert dam.send([reading(10 * MINUTE * n, 200 + n / 100) for n in range(6)]) == {"new": 6}
    back_fill = [reading(-10 * MINUTE * n, 350 if n == 1900 else 200 + n % 7 / 100) for n in range(1, 2017)]
    assert dam.send(back_fill) == {"late": 2016}
    dam.settle()
    assert len(dam.values()) == 2022
    raised = [each for each in dam.get("alarms?after=0") if (each["kind"], each["state"]) == ("limit", "raised")]
    assert [(each["level"], each["value"]) for each in raised] == [("critical", 350)]
    assert dam.send([*back_fill, reading(HOUR, 200), reading(HOUR, 1, "P9")]) == {
        "duplicate": 2016,
        "new": 1,
        "rejected": 1,
    }


def test_older_history_loaded_after_going_live_keeps_the_boundary_day(dam):
    dam, record = dam("older"), [reading(HOUR * n, 200 + n % 5 / 10) for n in range(-100, 400)]
    assert dam.send(record[112:]) == {"new": 388}  # from a noon, and more than a window of raw readings
    assert dam.send(record[:112], history=True) == {"history": 112}
    assert list(dam.values().values()) == [each["values"]["P1"] for each in record]


def test_a_corrected_export_sent_as_history_replaces_its_readings(dam):
    dam, record = dam("export"), [reading(HOUR * n, 200 + n % 5) for n in range(600)]
    assert dam.send(record, history=True) == {"history": 600}
    record[3:5] = reading(3 * HOUR, 190), reading(4 * HOUR, 191)
    assert dam.send(record, history=True) == {"duplicate": 598, "corrected": 2}
    assert list(dam.values().values()) == [each["values"]["P1"] for each in record]
    assert dam.audit() == [("correct", "P1")]


def test_a_corrected_typo_leaves_no_alarm_spoils_no_forecast_and_hides_no_step(dam):
    dam = dam("typo")
    dam.load_history(map(scan, PAST))
    dam.send([scan(0), scan(1), scan(2, P1=9)])
    assert [each["point"] for each in dam.alarms()] == ["P1"]
    assert dam.send([scan(2)]) == {"duplicate": 3, "corrected": 1}
    assert not dam.alarms()

    dam.send([scan(3)])
    forecast = dam.forecast(3)
    assert forecast["predicted"] == pytest.approx(forecast["value"], abs=0.15)
    outlook = dam.topics.read("outlook") if dam.topics else dam.get("outlook")
    bands = [each["upper"] - each["lower"] for each in outlook if (each["site"], each["point"]) == ("typo", "P1")]
    assert max(bands[-3:]) < 1.5 * max(bands[:3])

    dam.send([scan(day, P2=1) for day in range(4, 9)])
    (neighbour,) = dam.alarms()
    assert neighbour["point"] == "P2" and "does so too" not in neighbour["message"]
    dam.send([scan(day, P1=1, P2=1) for day in range(9, 14)])
    assert [each["since"] for each in dam.alarms() if each["point"] == "P1"] == [when(9 * DAY)]


def test_an_offset_that_is_put_right_reaches_the_whole_record_and_good_data_raises_nothing(dam):
    dam, record = dam("offset"), [scan(day, P1=-196) for day in range(PAST.start, 10)]
    dam.load_history(record[:-10])
    assert dam.configure(offset(196))["ok"]
    assert dam.send(record[:-10], history=True) == {"duplicate": 4 * len(PAST)}
    assert dam.command("end_history")["ok"]
    assert list(dam.values().values()) == pytest.approx([scan(day)["values"]["P1"] for day in PAST])
    dam.send(record[-10:])
    assert not dam.get("alarms?after=0")
    assert dam.forecast(9)["expected"] == pytest.approx(scan(9)["values"]["P1"], abs=0.15)
    assert {("configure", "P1"), ("recalibrate", "P1")} <= {*dam.audit()}


def test_a_renamed_point_keeps_its_record_its_model_and_its_critical_alarm(dam):
    dam = dam("rename")
    dam.load_history(map(scan, PAST))
    dam.send([scan(day, P1=2.5) for day in range(6)])
    (before,), record = dam.alarms(), dam.values()
    assert before["level"] == "critical"
    assert dam.configure('id = "PZ1"\nwas = ["P1"]\nunit = "m"')["ok"]
    dam.settle()
    assert dam.values("PZ1") == record

    later = [scan(day, P1=2.5) for day in range(6, 12)]
    for each in later:
        each["values"]["PZ1"] = each["values"].pop("P1")
    assert dam.send(later) == {"new": 24}
    assert [(each["id"], each["point"], each["level"]) for each in dam.alarms()] == [(before["id"], "PZ1", "critical")]
    forecast = dam.forecast(11, "PZ1")
    assert forecast["value"] - forecast["expected"] == pytest.approx(2.5, abs=0.15)


def test_a_change_from_millimetres_to_metres_converts_the_record_and_raises_nothing(dam):
    dam, in_millimetres = dam("unit"), list(map(scan, PAST))
    for each in in_millimetres:
        each["values"]["P1"] *= 1000
    dam.load_history(in_millimetres)
    assert "from mm to m" in dam.configure('id = "P1"\nunit = "m"')["message"]
    dam.settle()
    dam.send(map(scan, range(10)))
    assert list(dam.values().values()) == pytest.approx([scan(day)["values"]["P1"] for day in range(PAST.start, 10)])
    assert not dam.get("alarms?after=0")
    assert dam.forecast(9)["expected"] == pytest.approx(scan(9)["values"]["P1"], abs=0.15)


def test_a_point_with_a_record_is_retired_and_not_removed_so_its_past_stays(dam):
    dam = dam("removal")
    dam.send(map(scan, range(3)))
    refusal = dam.configure(None)
    assert not refusal["ok"] and "was = " in refusal["message"] and "retired = " in refusal["message"]
    assert dam.configure(f'id = "P1"\nunit = "m"\nretired = {when(5 * DAY)[:10]}')["ok"]
    assert dam.send([scan(6)]) == {"new": 3, "rejected": 1}
    assert list(dam.values()) == [when(day * DAY) for day in range(3)]


def test_a_retired_site_ends_its_alarms_takes_no_reading_and_keeps_its_record(dam):
    dam = dam("retire")
    dam.send([reading(0, 350)])
    assert dam.alarms() and dam.command("retire")["ok"] and not dam.alarms()
    assert dam.send([reading(1, 200)]) == {"rejected": 1}
    assert dam.values() == {when(0): 350} and ("retire", None) in dam.audit()


def test_history_of_twenty_five_years_is_kept_whole(dam):
    dam, record = dam("years"), [scan(day) for day in range(-25 * 365, 0, 14)]
    assert dam.send(record, history=True) == {"history": 4 * len(record)}
    assert list(dam.values().values()) == [each["values"]["P1"] for each in record]


def test_a_wrongly_dated_reading_is_voided_and_the_export_and_the_audit_trail_say_so(dam, tmp_path):
    def exported(*options):
        run("export", "void", "--url", dam.service.url, "--out", tmp_path / "out.csv", *options)
        rows = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
        return [(each["time"], each["value"] and float(each["value"]), each["revision"]) for each in rows]

    dam = dam("void")
    dam.send([reading(0, 200), reading(1, 201), reading(1, 202), reading(365 * DAY, 350)])
    assert [each["kind"] for each in dam.alarms()] == ["limit"]
    assert dam.command("void", point="P1", time=when(365 * DAY))["ok"]
    assert dam.command("note", point="P1", time=when(0))["ok"]
    assert dam.configure('id = "P1"\nunit = "m"\nlimit = { critical_high = 310 }')["ok"]
    assert not dam.alarms()
    assert dam.send([reading(2, 203), reading(365 * DAY, 350)]) == {"new": 1, "duplicate": 1}

    assert exported() == [(when(0), 200, "1"), (when(1), 202, "1"), (when(2), 203, "0")]
    assert Counter(time for time, *_ in exported("--revisions")) == {
        when(0): 2,
        when(1): 2,
        when(2): 1,
        when(365 * DAY): 2,
    }
    assert dam.audit() == [(name, "P1") for name in ("correct", "void", "note", "configure")]
    assert "critical_high was 300 and is 310" in dam.get("audit")[-1]["detail"]


def test_send_says_what_became_of_a_file(dam, tmp_path, capsys):
    dam = dam("sent")
    dam.send([reading(60, 200), reading(120, 201)])
    rows = "".join(f"{when(seconds)},{value}\n" for seconds, value in [(0, 199), (60, 200), (120, 202), (180, 203)])
    (tmp_path / "new.csv").write_text(f"time,P1\n{rows}")
    way = dam.topics.options if dam.topics else ("--url", dam.service.url)
    run("send", dam.service.folder / "sent.toml", tmp_path / "new.csv", *way)
    assert "1 new, 1 late, 1 corrected, 1 duplicate" in capsys.readouterr().out
