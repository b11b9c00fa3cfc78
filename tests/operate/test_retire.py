from damstream.clock import DAY, SECOND, wall
from damstream.engine import Engine
from damstream.site.file import load_site
from damstream.types.commands import Recommission, Retire
from damstream.types.readings import Readings
from tests.servers.damstream import damstream, eventually
from tests.servers.receiver import Receiver
from tests.service.dams import START, site_file
from tests.terminal import refused, run, table


def test_a_retired_site_is_quiet_keeps_its_record_and_can_come_back(host, tmp_path):
    site, rows = site_file(tmp_path), tmp_path / "rows.csv"

    def send(minute, value):
        rows.write_text(f"time,P1\n2023-11-15T00:0{minute}:00Z,{value}\n")
        return damstream("send", site, rows, *service.reach)

    with Receiver() as hook:
        service = host(site, "--webhook", hook.url)
        send(0, 120)
        assert "not retired" in refused("retire", "weir", "--undo", "--why", "a slip", *service.reach)
        assert "Alarms cleared: 1" in run("retire", "weir", "--why", "Demolished", "--who", "Ana", *service.reach)
        raised, cleared = eventually(lambda: len(hook.bodies) == 2 and hook.bodies)
        assert (cleared["id"], cleared["state"]) == (raised["id"], "cleared")
        assert "weir was retired by Ana" in cleared["message"] and "Demolished" in cleared["message"]

        service.stop()
        service.start()
        assert "weir was retired by Ana" in send(1, 500).stderr
        assert "retire --undo" in refused("alarms", "out-of-service", "weir", "P1", "--why", "gone", *service.reach)
        [summary] = service.records("/sites")
        assert (summary["retired"], summary["alarms"]) == (True, 0)
        assert 'site="weir",point' not in service.request("/metrics")[1]
        run("export", site, "--url", service.url, "--out", tmp_path / "record.csv")
        assert [line.split(",")[2] for line in (tmp_path / "record.csv").read_text().splitlines()] == ["value", "120.0"]
        run("report", "weir", "--url", service.url, "--out", tmp_path / "report.html")

        run("retire", "weir", "--undo", "--why", "Wrong dam", "--who", "Ben", *service.reach)
        again = eventually(lambda: [each for each in hook.bodies[2:] if each != cleared])[0]  # a stop may repeat it
    assert (again["state"], again["point"], again["since"]) == ("raised", "P1", raised["since"])
    assert again["id"] != raised["id"] and not send(2, 121).stderr
    trail = [(each["action"], each["who"], each["why"]) for each in table("alarms", "audit", "--url", service.url)]
    assert trail == [("retire", "Ana", "Demolished"), ("recommission", "Ben", "Wrong dam")]


def test_neither_silence_nor_a_rewind_nor_the_service_raises_an_alarm_at_a_retired_site(tmp_path):
    engine, now = Engine.create(load_site(site_file(tmp_path, cadence="1h"))), wall()
    by = {"site": "weir", "who": "Ana", "why": "Sold"}
    engine.step(Readings.of([0], [START * SECOND], [120]), now)
    engine.command(Retire(id="1", **by), now)
    engine.rewind_all(now)
    outputs = engine.settle(now), engine.tick(now + DAY), engine.service_alarm("timers", 2, "failed", now)
    assert not any(out.alarms for out in outputs) and not engine.alarms.standing()
    assert [each.kind for each in engine.command(Recommission(id="2", **by), now + DAY).alarms] == ["limit"]
    assert not engine.tick(now + DAY).alarms  # the instruments have their time to be heard again
    assert [each.kind for each in engine.tick(now + 2 * DAY).alarms] == ["stale", "stale"]
