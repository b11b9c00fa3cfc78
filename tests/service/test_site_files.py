"""Site files that change under a running service."""

import asyncio
import os

import pytest
from click.testing import CliRunner

from damstream.cli import main
from damstream.clock import DAY, wall
from damstream.site.file import load_site
from damstream.site.watched import WatchedFile
from damstream.store import catalog, open_store
from damstream.types.commands import Configure
from tests.servers.damstream import eventually
from tests.service.dams import is_limit, reading, site_file
from tests.service.in_process import serving, until


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("damstream.service.site_files.POLL", 0.01)


def edit(path, old, new):
    assert old in path.read_text()
    draft = path.with_suffix(".draft")
    draft.write_text(path.read_text().replace(old, new, 1))
    draft.replace(path)


def limit_in_force(store):
    return catalog.sites(store)["weir"].points[0].limit.critical_high


def test_a_file_is_read_again_once_it_has_stopped_changing_and_so_is_its_point_table(tmp_path):
    path, table = site_file(tmp_path), tmp_path / "points.csv"
    file = WatchedFile(path)
    assert not file.poll()
    path.write_text(path.read_text() + '[[point_tables]]\nfile = "points.csv"\nquantity = "flow"\n')
    assert [file.poll(), file.poll(), file.poll()] == [False, True, False]
    assert "points.csv" in file.problem and len(file.site.points) == 2
    table.write_text("id,was,retired\nP3,W 1;2,2020-01-01\n")
    assert [file.poll(), file.poll(), file.problem] == [False, True, None]
    assert (file.site.points[0].was, file.site.points[0].retired) == (("W 1", "2"), 18_262 * DAY)
    edit(path, '"weir"', '"other"')
    assert (file.poll(), file.poll(), file.site.id) == (False, True, "weir")
    assert "needs a restart" in file.problem


async def test_serve_follows_its_file_and_tells_of_one_that_it_cannot_take(tmp_path):
    path = site_file(tmp_path)
    async with serving(tmp_path / "data", path) as serve:
        warnings = serve.host.health.warnings
        await serve.post(reading(0, 90))
        edit(path, "critical_high = 100", "critical_high = 80")
        await until(lambda: serve.log("audit"))
        (entry,), (alarm,) = serve.log("audit"), filter(is_limit, serve.log("alarms"))
        assert entry["detail"] == "P1: limit.critical_high was 100 and is 80."
        assert (entry["who"].startswith(f"{path} on "), entry["why"]) == (True, "the file was changed")

        edit(path, "critical_high = 80", "critical_hi = 70")
        await until(serve.service_alarms)
        assert "did you mean 'critical_high'" in warnings["site_file"]
        edit(path, "critical_hi = 70", "critical_high = 80")
        edit(path, '"P1"', '"W1"')
        await until(lambda: 'was = ["P1"]' in serve.service_alarms()[-1]["message"])
        assert "P1" in catalog.sites(serve.host.store)["weir"].index

        edit(path, '"W1"', '"W1"\nwas = ["P1"]')
        await until(lambda: serve.service_alarms()[-1]["state"] == "cleared")
        assert "site_file" not in warnings
        await serve.post(*(reading(number, 10, point="P1" if number % 2 else "W1") for number in range(1, 9)))
        last = list(filter(is_limit, serve.log("alarms")))[-1]
        assert (last["id"], last["point"], last["state"]) == (alarm["id"], "W1", "cleared")
        assert len(serve.host.lease.engines["weir"].archived(["W1"])) == 9


async def test_a_file_that_only_the_sites_owner_finds_fault_with_is_told_of_too(tmp_path):
    async with serving(tmp_path / "data", site_file(tmp_path)) as serve:
        await serve.post(reading(0))
        catalog.offer(serve.host.store, load_site(site_file(tmp_path / "other", points=["P2"])))
        await serve.host.commit(serve.host.lease, serve.host.lease.follow_catalog)
        await until(serve.service_alarms)
        assert "P1 has a record" in serve.service_alarms()[0]["message"]
        assert (await serve.post(reading(1))).rejected == []


async def test_a_command_outlasts_a_touch_and_a_restart_but_not_an_edit(tmp_path):
    path, data, sent = site_file(tmp_path), tmp_path / "data", site_file(tmp_path / "sent")
    edit(sent, "100", "70")
    async with serving(data, path) as serve:
        assert (await serve.ask(Configure(site="weir", id="1", config=load_site(sent), who="Ada", why="review"))).ok
        assert [(each["who"], each["why"]) for each in serve.log("audit")] == [("Ada", "review")]
    async with serving(data, path) as serve:
        file = serve.host.files[0]
        saved = file.written
        path.touch()
        await until(lambda: file.written != saved)
        await asyncio.sleep(0.05)
        assert limit_in_force(serve.host.store) == 70
        edit(path, "100", "60")
        await until(lambda: limit_in_force(serve.host.store) == 60)
    edit(path, "60", "100")
    os.utime(path, (0, 0))
    async with serving(data, path) as serve:  # nobody else can have brought the one in force
        assert limit_in_force(serve.host.store) == 100


def test_copies_dated_in_the_future_do_not_take_turns(tmp_path):
    paths = site_file(tmp_path / "a"), site_file(tmp_path / "b")
    edit(paths[1], "100", "70")
    for path in paths:
        os.utime(path, (wall() / 1e6 + 3600,) * 2)
    files = [WatchedFile(path) for path in paths]
    with open_store(tmp_path / "data") as store:
        assert [catalog.offer(store, file.site, file.written) for file in files * 2] == [True, True, False, True]


async def test_a_start_without_a_point_that_has_a_record_is_refused_and_changes_nothing(tmp_path):
    data = tmp_path / "data"
    async with serving(data, site_file(tmp_path)) as serve:
        await serve.post(reading(0))

    def stored():
        with open_store(data) as store:
            return store.configs(), dict(store.entries("weir"))

    before, files = stored(), [site_file(tmp_path, "new"), site_file(tmp_path, points=["P2"])]
    result = CliRunner().invoke(main, ["serve", *map(str, files), "--data", str(data), "--listen", "127.0.0.1:0"])
    assert result.exit_code == 2
    assert f"{files[1]}: P1 has a record" in result.output and "retired = " in result.output
    assert stored() == before


def test_a_worker_and_a_gateway_with_an_old_copy_through_kafka(tmp_path, worker, start, topics, redis_url):
    def run(*arguments):
        return CliRunner().invoke(main, [*map(str, arguments), *topics.options])

    path, copy, loggers = site_file(tmp_path), site_file(tmp_path / "dam"), tmp_path / "loggers"
    edit(path, 'unit = "l/s"', 'unit = "l/s"\ncalibration = { scale = 2 }')
    edit(copy, 'unit = "l/s"', 'unit = "l/s"\ncalibration = { scale = 9 }\nvalid = [0, 50]')
    loggers.mkdir()
    (loggers / "a.csv").write_text("time,P1\n2023-11-15T00:00Z,10\n")
    service = worker(path)
    start("gateway", copy, "--data", tmp_path / "spool", "--watch", loggers, *topics.options)
    assert topics.await_records("forecasts", 1)[0]["value"] == 20

    without = site_file(tmp_path / "without", points=["P2"])
    refused = run("worker", without, "--redis", redis_url, "--listen", "127.0.0.1:0"), run("configure", without)
    assert [(each.exit_code, "P1 has a record" in each.output) for each in refused] == [(2, True)] * 2

    for each in (path, copy):
        each.write_text(each.read_text() + '[[points]]\nid = "P3"\nquantity = "flow"\n')
    eventually(lambda: service.records("/sites/weir/audit"))
    (loggers / "b.csv").write_text("time,P3\n2023-11-15T00:00Z,3\n")
    assert topics.await_records("forecasts", 2)[1]["point"] == "P3"

    edit(copy, "scale = 9", "scale = 3")
    done = run("configure", copy, "--who", "Ada")
    assert (done.exit_code, "calibration.scale was 2 and is 3" in done.output) == (0, True)
    (tmp_path / "again.csv").write_text("time,P1\n2023-11-15T00:00Z,10\n2023-11-15T01:00Z,99\n")
    sent = run("send", path, tmp_path / "again.csv")
    assert "The service took them as: 1 duplicate, 1 rejected." in sent.output
    assert [(each["action"], each["point"]) for each in service.records("/sites/weir/audit")] == [
        ("configure", "P3"),
        ("configure", "P1"),
        ("recalibrate", "P1"),
    ]
