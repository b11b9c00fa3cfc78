"""One `serve` whose store also holds other hosts' sites: one in an alarm storm, and some with damaged state."""

import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect

from damstream import clock
from damstream.engine import Engine
from damstream.site.file import load_site
from damstream.store import catalog, open_store
from damstream.store.base import Write
from damstream.store.sqlite import FILE
from damstream.types.readings import Readings
from tests.servers.damstream import Service
from tests.service.dams import START, reading, site_file
from tests.terminal import run, table

STORM = 10_000
DAMAGE = {
    "garbled": "UPDATE entries SET value = x'00ff' WHERE site = 'garbled'",
    "gone": "DELETE FROM entries WHERE site = 'gone'",
    "served": "UPDATE entries SET value = x'00ff' WHERE site = 'served'",
    "charts": "UPDATE entries SET value = x'00ff' WHERE site = 'charts' AND page",
    "log": "UPDATE logs SET block = CAST('{' AS BLOB) WHERE site = 'log'",
}


def store_breaches(store, file, values):
    """Each point reads its value. The limits are 90 for a warning and 100 for a critical alarm."""
    file.write_text(file.read_text().replace("critical_high = 100", "critical_high = 100, warning_high = 90"))
    engine, time = Engine.create(load_site(file)), START * clock.SECOND
    output = engine.step(Readings.of(np.arange(len(values)), [time] * len(values), values), time)
    catalog.offer(store, engine.site)
    logs = {"alarms": [msgspec.json.encode(alarm) for alarm in output.alarms]}
    store.commit([store.claim(1)], {engine.site.id: Write(*engine.changes(), logs)})


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with open_store(folder / "data") as store:
        names = [f"P{number}" for number in range(STORM)]
        store_breaches(store, site_file(folder, "storm", names), np.where(np.arange(STORM) < 1000, 95.0, 120.0))
        for name in DAMAGE:
            store_breaches(store, site_file(folder, name), [120.0, 50.0])
        catalog.offer(store, load_site(site_file(folder, "unloaded")))
    with closing(sqlite3.connect(folder / "data" / FILE)) as db, db:
        assert all(db.execute(statement).rowcount for statement in DAMAGE.values())
    served = site_file(folder), folder / "served.toml", site_file(folder, "pipes", ("high", "gone_dry", "wet"))
    with Service(folder, "serve", *served, "--data", folder / "data") as service:
        service.request("/readings", reading(0, 120))
        # Only now: a host that finds a site with no usable configuration raises an alarm on each of its other sites.
        with closing(sqlite3.connect(folder / "data" / FILE)) as db, db:
            db.execute("INSERT INTO configs VALUES ('config', CAST('{' AS BLOB))")
        yield service


def show(tab, fleet, site):
    tab.goto(f"{fleet.url}/?site={site}")
    expect(tab.locator(".contact")).to_have_text("In contact")
    return tab.locator("#alarms li")


def test_every_site_is_listed_and_a_damaged_one_has_a_critical_alarm(fleet):
    sites = {each["site"]: each for each in fleet.records("/sites")}
    assert (sites["weir"]["alarms"], sites["weir"]["problem"], sites["storm"]["alarms"]) == (1, None, STORM)
    assert [name for name in sites if sites[name]["set_aside"]] == ["served"]
    listed = table("alarms", "list", "--csv", "--url", fleet.url)
    for name in ("garbled", "gone", "config", "served"):
        assert sites[name]["alarms"] == 1 and "cannot be used" in sites[name]["problem"]
        assert [(each["kind"], each["level"]) for each in listed if each["site"] == name] == [("service", "critical")]
    assert {each["site"] for each in listed} == set(sites) - {"unloaded", "pipes"}


@pytest.mark.parametrize("site", DAMAGE)
def test_a_damaged_site_gets_no_report(fleet, site):
    for source in (["--url", fleet.url], ["--data", fleet.folder / "data"]):
        assert "cannot be" in run("report", site, *source, "--out", fleet.folder / "report.html", status=1)
    assert not (fleet.folder / "report.html").exists()


# Commands cannot run in this process beside Playwright's event loop, so the browser's tests come last.


@pytest.mark.parametrize("site", ["garbled", "gone", "config", "served"])
def test_the_page_shows_a_damaged_site_as_such(tab, fleet, site):
    alarms = show(tab, fleet, site)
    expect(alarms).to_have_class(["critical"])
    expect(tab.locator(".damaged #banner")).to_contain_text("cannot be used")
    assert tab.title().startswith("DAMAGED") and "No alarm" not in tab.locator("main").inner_text()
    tab.get_by_label("Site").select_option("weir")
    expect(alarms).to_contain_text(["P1"])
    expect(tab.locator(".damaged")).to_have_count(0)


@pytest.mark.parametrize("site", ["charts", "log"])
def test_damage_to_charts_or_logs_hides_no_standing_alarm(tab, fleet, site):
    expect(show(tab, fleet, site)).to_contain_text(["P1"])
    expect(tab.locator(".damaged #banner")).to_contain_text("cannot be used")


def test_in_a_storm_the_most_urgent_alarms_come_first_and_any_can_be_found(tab, fleet):
    with tab.expect_response("**/page/overview*") as overview:
        alarms = show(tab, fleet, "storm")
    assert int(overview.value.headers["content-length"]) < 1e6
    expect(alarms).to_have_class(["critical"] * 50)
    expect(tab.locator(".tiles")).to_contain_text("9,000 critical, 10,000 not acknowledged")
    expect(tab.locator("#alarms")).to_contain_text("8,950 more critical alarms not acknowledged")
    tab.get_by_role("button", name="9,950 more…").click()
    expect(alarms).to_have_count(200)
    tab.get_by_label("Find an alarm").fill("P9876")
    expect(alarms).to_have_count(1)
    expect(alarms.get_by_role("button", name="Acknowledge")).to_be_visible()
    expect(tab.locator("#alarms")).to_contain_text("1 of 10,000 alarms")


def test_an_alarm_with_no_response_text_shows_its_rules_advice(tab, fleet):
    [alarm] = fleet.records("/sites/weir/alarms")
    expect(show(tab, fleet, "weir").locator(".response")).to_have_text(f"Advice: {alarm['advice']}")


def test_a_kind_is_drawn_by_what_its_rule_concerns_and_an_unknown_one_is_still_shown(tab, fleet):
    overview = fleet.request("/page/overview?site=weir")[1]
    kinds = ["rejected", "added_later", "residual"]
    overview["alarms"] = [overview["alarms"][0] | {"id": kind, "kind": kind, "level": "warning"} for kind in kinds]
    overview["acceptable"] = ["residual"]
    tab.route("**/page/overview*", lambda route: route.fulfill(json=overview))
    alarms = show(tab, fleet, "weir")
    expect(alarms).to_have_class(["warning", "warning", "instrument"])
    expect(alarms.locator(".actions")).to_have_text(
        ["AcknowledgeShelve", "AcknowledgeShelveAccept change", "AcknowledgeShelveTake out of service"]
    )


def test_a_limit_alarm_can_be_accepted_only_where_a_dry_reading_or_new_water_holds_it(tab, fleet):
    def send(point, *values):
        for number, value in enumerate(values, 1):
            given = {"status": value} if value == "dry" else {"value": value}
            assert (
                fleet.request("/readings", {"site": "pipes", "point": point, "time": START + number} | given)[0] == 200
            )

    send("high", 120)
    send("gone_dry", 120, "dry")
    send("wet", "dry", "dry", "dry", 5)
    alarms = show(tab, fleet, "pipes")
    expect(alarms).to_have_count(3)
    for point in ("gone_dry", "wet"):
        alarms.filter(has_text=f"{point} ").get_by_role("button", name="Accept change").click()
        tab.get_by_label("Who").fill("Ana")
        tab.get_by_label("Why").fill("dipped by hand")
        tab.locator("dialog .primary").click()
        expect(tab.locator("#audit")).to_contain_text(point)
    expect(alarms).to_contain_text(["high"])
    expect(alarms.locator(".actions")).to_have_text(["AcknowledgeShelve"])
