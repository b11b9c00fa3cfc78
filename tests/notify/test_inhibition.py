"""Alertmanager's inhibition rules, against the real one."""

import json
from datetime import UTC, datetime, timedelta
from urllib.request import Request, urlopen

import msgspec
import pytest

from tests.notify.changes import SITE, change, storm
from tests.notify.waiting import eventually
from tests.servers.alertmanager import AlertmanagerServer


def critical_mutes_warning(*equal):
    return {"source_match": {"severity": "critical"}, "target_match": {"severity": "warning"}, "equal": equal}


# From Alertmanager's examples/ha/alertmanager.yml, and from Debian's /etc/prometheus/alertmanager.yml.
STOCK = [
    critical_mutes_warning("alertname", "dev", "instance"),
    critical_mutes_warning("alertname", "cluster", "service"),
]
DEBIAN_GROUPS = ["alertname", "cluster", "service"]
# The dead-man alert has its own name, so it would mute warnings under these.
NAMELESS = [critical_mutes_warning("dev", "instance"), critical_mutes_warning("cluster", "service")]


@pytest.fixture
def stock(tmp_path, people):
    with AlertmanagerServer(
        tmp_path / "stock", people.url, group_by=DEBIAN_GROUPS, inhibit_rules=STOCK + NAMELESS
    ) as server:
        yield server


def post(server, path, body):
    urlopen(
        Request(f"{server.url}/api/v2/{path}", json.dumps(body).encode(), {"Content-Type": "application/json"})
    ).close()


async def test_no_alert_of_ours_mutes_another_under_the_stock_rules(outbox, stock, people):
    async with outbox.delivering([stock.url], sites=[SITE, "weir"]):
        await eventually(lambda: len(stock.firing("DamstreamSilent")) == 2)
        outbox.commit([change("breach", level="critical", point="P1")])
        await eventually(stock.firing)
        outbox.commit([change("same point", kind="drift", point="P1"), change("other point", point="P2")])
        outbox.commit([change("other dam", site="weir", point="P1")])
        await eventually(lambda: len(stock.firing()) == 4)
        assert [alert["status"]["inhibitedBy"] for alert in stock.firing()] == [[]] * 4
        await eventually(lambda: len({notice["labels"]["alarm"] for notice in people.notices()}) == 4)
        assert outbox.notifier.warnings() == []


async def test_any_inhibition_shows_and_people_are_told(outbox, people, other, tmp_path):
    rules = [{"source_match": {"alertname": "Maintenance"}, "target_match": {"severity": "warning"}}]
    with AlertmanagerServer(tmp_path / "own", people.url, inhibit_rules=rules) as server:
        source = {
            "labels": {"alertname": "Maintenance"},
            "endsAt": (datetime.now(UTC) + timedelta(hours=1)).isoformat(),
        }
        post(server, "alerts", [source])
        async with outbox.delivering([server.url], [other.url], silent_after="5s"):
            outbox.change("a", "raised")
            notice, *_ = await eventually(people.notices)
            assert notice["labels"]["kind"] == "delivery" and "inhibits" in notice["annotations"]["summary"]
            assert outbox.gauge("inhibited", "alertmanager-1") == 1
            assert "inhibit_rules" in outbox.notifier.warnings()[0]

            post(
                server,
                "alerts",
                [source | {"startsAt": "2020-01-01T00:00:00Z", "endsAt": datetime.now(UTC).isoformat()}],
            )
            await eventually(lambda: [body["state"] for body in other.bodies[1:]] == ["raised", "cleared"])
            assert (outbox.gauge("inhibited", "alertmanager-1"), outbox.notifier.warnings()) == (0, [])


async def test_what_0_1_0_left_firing_goes_on_under_the_new_labels(outbox, stock, people):
    outbox.commit([standing := change("standing", level="critical"), ended := change("ended", point="P2")])
    outbox.commit([change("ended", "cleared", point="P2")])
    ledger = {
        f"{each.level}/{each.id}": {"change": each, "started": 1, "over": False, "accepted": 1}
        for each in (standing, ended)
    }
    cursor = {"position": 2, "standing": [], "ledger": {"alerts": ledger}, "format": 1}
    outbox.store.set_cursor(SITE, "alertmanager-1", msgspec.json.encode(cursor))
    now = datetime.now(UTC)
    times = {"startsAt": (now - timedelta(hours=1)).isoformat(), "endsAt": (now + timedelta(days=30)).isoformat()}
    dead_man = {"alertname": "DamstreamSilent", "site": SITE, "severity": "critical", "armed": "2020-01-01T00:00:00Z"}
    matchers = [{"name": name, "value": value, "isRegex": False} for name, value in dead_man.items()]
    post(stock, "silences", times | {"matchers": matchers, "createdBy": "damstream", "comment": "Renewed"})
    old = [
        {
            "alertname": "DamAlarm",
            "site": SITE,
            "kind": "limit",
            "severity": each.level,
            "alarm": each.id,
            "point": each.point,
        }
        for each in (standing, ended, change("in no cursor"))
    ]
    post(stock, "alerts", [times | {"labels": labels} for labels in [*old, dead_man]])

    def firing():
        return sorted(
            (each["labels"].get("alarm", "dead man"), "service" in each["labels"]) for each in stock.get("alerts")
        )

    async with outbox.delivering([stock.url]):
        await eventually(lambda: firing() == [("dead man", True), ("standing", True)])
    assert people.notices("DamstreamSilent") == []


async def test_a_storm_is_a_few_messages_with_the_regions_alarm_first(outbox, people, tmp_path):
    with AlertmanagerServer(tmp_path / "grouped", people.url, group_by=["alertname"]) as server:
        async with outbox.delivering([server.url]):
            outbox.commit(storm(1200))
            await eventually(lambda: people.bodies and len(people.bodies[-1]["alerts"]) == 1201)
    labels = [alert["labels"] for alert in people.bodies[-1]["alerts"]]
    assert labels[0]["alarm"] == "region"
    assert [each["severity"] for each in labels] == ["critical"] * 121 + ["warning"] * 1080


async def test_an_alert_that_is_refused_blocks_no_other(outbox, people):
    people.status = lambda alerts: 400 if any(alert["labels"]["alarm"] == "odd" for alert in alerts) else 200
    async with outbox.delivering([people.url]):
        outbox.commit([change("a", point="P1"), change("odd", point="P2"), change("b", point="P3")])
        await eventually(lambda: {alert["labels"]["alarm"] for body in people.bodies for alert in body} == {"a", "b"})
        await eventually(lambda: "refuses" in "".join(outbox.notifier.warnings()))
