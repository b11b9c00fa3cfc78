"""Each of an operator's commands, through `serve` over HTTP and through a worker over Kafka."""

import getpass

import numpy as np
import pytest

from damstream import clock
from damstream.intake.encoding import encode
from damstream.simulate import END, Fault, simulate
from damstream.simulate.files import write_simulation
from tests.servers import free_port
from tests.servers.alertmanager import AlertmanagerServer
from tests.servers.damstream import eventually
from tests.servers.receiver import Receiver
from tests.service.dams import START, site_file
from tests.terminal import refused, run, table


def test_an_alarm_reaches_people_and_is_acknowledged_shelved_and_put_out_of_service(host, tmp_path):
    site = site_file(tmp_path)

    def send(minute, value):
        (tmp_path / "in.csv").write_text(f"time,P1\n{START + 60 * minute},{value}\n")
        run("send", site, tmp_path / "in.csv", *service.reach)

    def standing():
        return table("alarms", "list", "--csv", "--url", service.url)

    with Receiver() as hook, Receiver() as people, AlertmanagerServer(tmp_path / "alerts", people.url) as alerts:
        hook.answering.clear()
        service = host(site, "--webhook", hook.url, "--alertmanager", alerts.url)
        assert run("alarms", "list", "--url", service.url) == "No alarm is standing.\n"
        send(0, 120)
        [alarm] = eventually(standing)
        assert eventually(people.notices)[0]["annotations"]["summary"] == alarm["message"]

        run("alarms", "ack", "weir", alarm["id"], "--who", "=Inês\x1b[2J", "--why", 'seen, "at once"', *service.reach)
        run("alarms", "shelve", site, alarm["id"], "--until", "3d", "--why", "weir blocked", *service.reach)
        listed = run("alarms", "list", "weir", "--url", service.url)
        assert f"CRITICAL  weir  {alarm['id']}  limit  P1  acknowledged by =Inês [2J  shelved until 20" in listed
        eventually(lambda: alerts.firing()[0]["status"]["state"] == "suppressed")

        run("alarms", "out-of-service", "weir", "P1", "--why", "cleaning", *service.reach)
        assert standing() == []
        eventually(lambda: not alerts.firing())
        run("alarms", "in-service", "weir", "P1", "--why", "clean", *service.reach)
        send(1, 130)
        [again] = eventually(standing)
        assert again["id"] != alarm["id"]

        hook.answering.set()
        history = table("alarms", "list", "--history", "--url", service.url)
        assert [each["state"] for each in history] == ["raised", "changed", "changed", "cleared", "raised"]
        eventually(
            lambda: (
                {(each["id"], str(each["seq"])) for each in hook.bodies}
                == {(each["id"], each["seq"]) for each in history}
            )
        )

    assert "nonesuch" in refused("alarms", "ack", "weir", "nonesuch", "--why", "x", *service.reach)
    assert "P9" in refused("alarms", "replace", "weir", "P9", "--why", "x", *service.reach)
    assert "elsewhere" in refused("alarms", "in-service", "elsewhere", "P1", "--why", "x", *service.reach)
    assert "elsewhere" in refused("alarms", "audit", "elsewhere", "--url", service.url)

    audit = table("alarms", "audit", "weir", "--url", service.url)
    assert [(each["action"], each["who"], each["why"]) for each in audit] == [
        ("acknowledge", "'=Inês\x1b[2J", 'seen, "at once"'),
        ("shelve", getpass.getuser(), "weir blocked"),
        ("out_of_service", getpass.getuser(), "cleaning"),
        ("return_to_service", getpass.getuser(), "clean"),
    ]
    run("alarms", "audit", "--out", tmp_path / "audit.csv", "--url", service.url)
    assert (tmp_path / "audit.csv").read_text() == run("alarms", "audit", "--url", service.url)


def test_changes_are_accepted_and_the_outlook_follows_a_plan(host, tmp_path, request):
    first, second = (point.id for point in simulate(6, 3, 1).site.points[:2])
    dam = simulate(6, 3, 1, gaps=0, faults=[Fault("step", point, END - 20 * clock.DAY) for point in (first, second)])
    site = tmp_path / "site.toml"
    write_simulation(dam, tmp_path)
    site.write_text(site.read_text() + '\n[model]\nregions = "one"\n')
    name, service = dam.site.id, host(site)

    def send(start, end, *options):
        part = dam.readings.take(
            (dam.readings.time >= END - start * clock.DAY) & (dam.readings.time < END - end * clock.DAY)
        )
        (tmp_path / "in.jsonl").write_bytes(b"\n".join(encode(dam.site, part)))
        run("send", site, tmp_path / "in.jsonl", *options, *service.reach)

    def departing():
        return {each["point"] for each in service.records(f"/sites/{name}/alarms") if each["kind"] == "residual"}

    def next_outlook(day):
        """What the outlook of a new day expects of the first point in a month."""

        def issued():
            over_http = service.reach[0] == "--url"
            records = (
                service.records(f"/sites/{name}/outlook")
                if over_http
                else request.getfixturevalue("topics").read("outlook")
            )
            return [
                each
                for each in records
                if each["point"] == first and each["issued"] >= clock.rfc3339(END - day * clock.DAY)
            ]

        send(day, day - 2)
        return eventually(issued)[-1]["expected"]

    send(2000, 25, "--history")
    send(25, 10)
    eventually(lambda: departing() >= {first, second})

    level = dam.readings.value[dam.readings.channel == 0]
    far = level.min() if level[-1] > np.median(level) else level.max()
    plan = tmp_path / "plan.csv"
    plan.write_text(f"time,level\n{clock.rfc3339(END - 7 * clock.DAY)},{far}\n2099-01-01,{far}\n")
    unplanned = next_outlook(10)
    run("plan", site, plan, *service.reach)
    next_outlook(8)
    planned = next_outlook(6)
    run("plan", site, "--withdraw", *service.reach)
    next_outlook(4)
    assert abs(planned - unplanned) > 3 * abs(next_outlook(2) - unplanned)

    assert "new normal" in run("alarms", "accept", name, first, "--why", "grouting", *service.reach)
    assert first not in departing() and second in departing()
    answer = run("alarms", "replace", site, second, "--since", "2024-12-12", "--why", "new wire", *service.reach)
    assert "2024-12-12" in answer and second not in departing()


@pytest.fixture
def nowhere():
    return "--url", f"http://127.0.0.1:{free_port()}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shelve", "weir", "a", "--until", "tomorrow", "--why", "x"], "a span such as"),
        (["shelve", "weir", "a", "--until", "999999y", "--why", "x"], "a span such as"),
        (["shelve", "weir", "a", "--until", "2030-01-01", "--why", "x"], "no time zone"),
        (["ack", "weir", "a", "--why", " "], "needs a reason"),
        (["ack", "weir", "a", "--why", "x" * 3000], "2000"),
        (["ack", "absent.toml", "a", "--why", "x"], "absent.toml"),
    ],
)
def test_a_wrong_action_is_refused_before_it_is_sent(arguments, message, nowhere):
    assert message in refused("alarms", *arguments, *nowhere)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time,level\n2099-01-01,1\n2099-01-02,low\n", "plan.csv:3"),
        ("time,level,P1\n2099-01-01,1,2\n", "P1 is a point"),
        ("time,level\n", "0 values"),
    ],
)
def test_a_plan_with_a_fault_is_not_sent_in_part(tmp_path, content, message, nowhere):
    (tmp_path / "plan.csv").write_text(content)
    assert message in refused("plan", site_file(tmp_path, load_wait="1s"), tmp_path / "plan.csv", *nowhere)


def test_an_export_that_fails_leaves_the_earlier_one(tmp_path, nowhere):
    (tmp_path / "audit.csv").write_text("kept")
    assert "cannot reach" in run("alarms", "audit", "--out", tmp_path / "audit.csv", *nowhere, status=1)
    assert (tmp_path / "audit.csv").read_text() == "kept"
