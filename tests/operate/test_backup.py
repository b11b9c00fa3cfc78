import json
from contextlib import ExitStack
from itertools import chain
from types import SimpleNamespace

import polars as pl
import pytest

from damstream.archive.frames import pages
from damstream.clock import FOREVER, NEVER
from damstream.engine import Engine
from damstream.service import backup
from damstream.site.file import load_site
from damstream.store import Write, catalog, open_store
from damstream.types.commands import read_command
from tests.servers.damstream import eventually
from tests.servers.postgres import empty_schema
from tests.service.dams import action, is_limit, reading, site_file
from tests.service.in_process import serving, until
from tests.terminal import refused, run

METER = SimpleNamespace(total=None, done=0)


def read(path):
    return backup.BackupFile(path, METER).backup


def revisions(address, archive=None, prefix="dam"):
    with open_store(address, prefix) as store, store.archive(archive) as opened:
        return pl.concat(pages(opened.site("weir"), None, NEVER, FOREVER, revisions=True))


async def act(serve, name, **fields):
    answer = await serve.ask(read_command(json.dumps(action(name, **fields)).encode()))
    assert answer.ok, answer.message


def test_a_running_site_moves_to_workers_and_back(serve, worker, start, topics, redis_url, postgres_url, tmp_path):
    site, in_redis = site_file(tmp_path), ("--redis", redis_url, "--prefix", topics.prefix, "--archive", postgres_url)
    first = serve(site)
    first.request("/readings", [reading(0), reading(1, 120)])
    [alarm] = first.records("/sites/weir/alarms")
    assert first.request("/commands", action("acknowledge", alarm=alarm["id"]))[0] == 200
    assert "2 alarm changes and 1 audit entries" in run("backup", site, tmp_path / "one", "--data", tmp_path / "data")
    assert "another process is serving" in refused(
        "restore", tmp_path / "one", "--data", tmp_path / "data", "--replace"
    )

    run("restore", tmp_path / "one", *in_redis)
    second = worker(site, "--archive", postgres_url)
    for log in ("alarms", "alarms?after=0", "audit"):
        eventually(lambda log=log: second.records(f"/sites/weir/{log}") == first.records(f"/sites/weir/{log}"))
    topics.send([reading(1, 120), reading(2, 121)])
    assert [each["value"] for each in topics.await_records("forecasts", 1)] == [121]  # the first is known already
    run("alarms", "shelve", "weir", alarm["id"], "--until", "1d", "--why", "moving", *topics.options)
    run("backup", "weir", tmp_path / "two", *in_redis)

    run("restore", tmp_path / "two", "--data", tmp_path / "back")
    third = start("serve", site, "--data", tmp_path / "back")
    [standing] = third.records("/sites/weir/alarms")
    assert (standing["id"], standing["acknowledged_by"]) == (alarm["id"], "Duty engineer") and standing["shelved_until"]
    assert [each["action"] for each in third.records("/sites/weir/audit")] == ["acknowledge", "shelve"]

    assert "--replace" in refused("restore", tmp_path / "one", *in_redis)
    run("restore", tmp_path / "one", *in_redis, "--replace")
    run("alarms", "out-of-service", "weir", "P2", "--why", "the worker carries on from the backup", *topics.options)
    actions = [each["action"] for each in second.records("/sites/weir/audit")]
    assert actions == ["acknowledge", "shelve", "restore", "out_of_service"]
    eventually(lambda: second.metric('damstream_point_value{site="weir",point="P1"}') == 121)  # from the archive
    [replaced] = tmp_path.glob("one.replaced-*")
    assert read(replaced).dump.logs["audit"] == read(tmp_path / "two").dump.logs["audit"]


async def test_the_record_moves_whole_between_any_two_places(tmp_path, redis_url, postgres, prefix):
    async with serving(tmp_path / "data", site_file(tmp_path)) as serve:
        await serve.post(*map(reading, range(5)), reading(0, point="P2") | {"value": None, "status": "dry"})
        await serve.post(reading(1, 60))
        await act(serve, "void", point="P1", time="2023-11-15T00:00:02Z")
    wanted = revisions(tmp_path / "data")
    assert (len(wanted), wanted["note"].drop_nulls().len()) == (8, 1)
    run("backup", "weir", tmp_path / "copy", "--data", tmp_path / "data")
    with ExitStack() as schemas:
        for step, kind in enumerate(
            ["serve", "file", "postgres", "postgres", "file", "file", "serve", "postgres", "serve"]
        ):
            archive = schemas.enter_context(empty_schema(postgres)) if kind == "postgres" else tmp_path / f"{step}.db"
            place = (tmp_path / str(step),) if kind == "serve" else (redis_url, str(archive), f"{prefix}-{step}")
            flags = ("--data",) if kind == "serve" else ("--redis", "--archive", "--prefix")
            options = list(chain.from_iterable(zip(flags, place, strict=True)))
            assert "later readings" not in run("restore", tmp_path / "copy", *options)
            assert revisions(*place).equals(wanted)
            run("backup", "weir", tmp_path / "copy", "--replace", *options)


@pytest.fixture
async def gone_on(tmp_path):
    """A site with a backup from its first alarm. Since then that has cleared, and another point has one."""
    data, site = tmp_path / "data", site_file(tmp_path)
    async with serving(data, site) as serve:
        await serve.post(reading(0, 120), reading(0, point="P2"))
        run("backup", "weir", tmp_path / "old", "--data", data)
        await serve.post(*(reading(n, 10) for n in range(1, 9)), reading(1, 130, point="P2"))
        await act(serve, "acknowledge", alarm=serve.log("alarms")[-1]["id"])
        told = serve.log("alarms")
    assert [each["state"] for each in told] == ["raised", "cleared", "raised", "changed"]
    return SimpleNamespace(data=data, site=site, told=told, restore=("restore", tmp_path / "old", "--data", data))


async def loaded(data, site):
    """The alarm log, and the engine once it has been rewound."""
    async with serving(data, site) as serve:
        engine = serve.host.lease.engines["weir"]
        await until(lambda: not engine.rewinds_pending and not serve.host.lease.lock.locked())
        return serve.log("alarms"), engine


async def test_an_older_backup_keeps_the_later_readings_and_takes_back_nothing_that_people_were_told(gone_on):
    before = revisions(gone_on.data)
    assert "later readings" in run(*gone_on.restore, "--replace")
    told, engine = await loaded(gone_on.data, gone_on.site)
    assert revisions(gone_on.data).equals(before) and engine.latest()["value"].tolist() == [10, 130]
    assert told == gone_on.told
    assert [(each.id, each.acknowledged_by) for each in engine.alarms.standing()] == [(told[-1]["id"], "Duty engineer")]


async def test_later_readings_are_given_up_only_on_request_and_can_be_had_back(gone_on, tmp_path):
    before = revisions(gone_on.data)
    assert "--replace" in refused(*gone_on.restore, "--discard-newer")
    run(*gone_on.restore, "--replace", "--discard-newer")
    told, engine = await loaded(gone_on.data, gone_on.site)
    assert (len(revisions(gone_on.data)), engine.latest()["value"].tolist(), told) == (2, [120, 50], gone_on.told[:1])
    run("restore", *tmp_path.glob("old.replaced-*"), "--data", gone_on.data, "--replace")
    assert revisions(gone_on.data).equals(before)


async def test_a_state_from_before_a_recalibration_is_not_put_on_the_recalibrated_readings(gone_on):
    gone_on.site.write_text(gone_on.site.read_text() + "calibration = { offset = 1.0 }\n")
    await loaded(gone_on.data, gone_on.site)
    assert "P2 has been added, renamed or recalibrated" in refused(*gone_on.restore, "--replace")


async def test_a_backup_joins_what_a_new_service_has_gathered_since_the_disk_was_lost(gone_on, tmp_path):
    run("backup", "weir", tmp_path / "last", "--data", gone_on.data)
    async with serving(tmp_path / "new", gone_on.site) as serve:
        await serve.post(reading(20, 140), reading(20, 131, point="P2"))
    run("restore", tmp_path / "last", "--data", tmp_path / "new", "--replace")
    told, engine = await loaded(tmp_path / "new", gone_on.site)
    assert len(revisions(tmp_path / "new")) == len(revisions(gone_on.data)) + 2
    assert told[:4] == gone_on.told and engine.latest()["value"].tolist() == [140, 131]
    believed = {each["id"]: each for each in sorted(filter(is_limit, told), key=lambda each: each["seq"])}
    standing = {each.id: each.point for each in engine.alarms.standing()}
    assert {id: each["point"] for id, each in believed.items() if each["state"] != "cleared"} == standing
    assert sorted(standing.values()) == ["P1", "P2"]


@pytest.fixture
def saved(tmp_path):
    site = load_site(site_file(tmp_path))
    with open_store(tmp_path / "data") as store:
        catalog.offer(store, site)
        store.commit([store.claim(0)], {"weir": Write(Engine.create(site).changes().put)})
    run("backup", "weir", tmp_path / "weir.backup", "--data", tmp_path / "data")
    return tmp_path / "weir.backup"


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a file that"),
        (lambda data: data[:19], "damaged"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: flip(data, len(data) // 2), "damaged"),
        (lambda data: data.replace(b"backup 2", b"backup 3"), "upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_before_anything_is_written(saved, tmp_path, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    assert message in refused("restore", saved, "--data", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_state_from_a_newer_engine_is_refused(saved, tmp_path):
    copy = read(saved)
    copy.dump.entries["layout"] = b'{"format": 99}'
    backup.write(copy, (), saved, METER)
    assert "upgrade" in refused("restore", saved, "--data", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_backup_overwrites_nothing_and_makes_nothing_up(saved, tmp_path):
    data, other = ("--data", tmp_path / "data"), tmp_path / "other"
    assert "--replace" in refused("backup", "weir", saved, *data)
    run("backup", "weir", saved, *data, "--replace")
    assert "the sites there are: weir" in refused("backup", "wier", other, *data)
    assert "not a data folder" in refused("backup", "weir", other, "--data", tmp_path / "mistyped")
    assert "--archive goes with --redis" in refused("backup", "weir", other, *data, "--archive", tmp_path / "a")
    assert "cannot write" in refused("backup", "weir", other / "file", *data)
    assert not other.exists() and not (tmp_path / "mistyped").exists()


def test_an_alarm_raised_during_a_backup_is_in_both_its_state_and_its_history(saved, tmp_path, monkeypatch):
    with open_store(tmp_path / "data") as store:
        record, snapshot = store.archive().site("weir"), store.snapshot

        def interrupted(site):
            monkeypatch.undo()
            entries = snapshot(site)
            store.commit([store.claim(0)], {site: Write({"standing": b"1"}, (), {"alarms": [b"{}"]})})
            return entries

        monkeypatch.setattr(store, "snapshot", interrupted)
        dump = backup.save(store, record, saved, METER).dump
    assert "standing" in dump.entries and len(dump.logs["alarms"]) == 1


def test_a_damaged_site_is_restored_over_and_never_replaces_a_good_backup(saved, tmp_path):
    data, good = ("--data", tmp_path / "data"), saved.read_bytes()
    with open_store(tmp_path / "data") as store:
        store.commit([store.claim(0)], {"weir": Write({"layout": b"{"}, (), {"audit": [b"{}"]})})
    assert "the stored state of weir cannot be used" in refused("backup", "weir", saved, *data, "--replace")
    assert saved.read_bytes() == good
    assert "1 audit entries" in run("restore", saved, *data, "--replace")
    run("backup", "weir", tmp_path / "again", *data)
