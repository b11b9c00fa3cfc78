import pytest

from damstream.engine import Engine
from damstream.service import backup
from damstream.site.file import load_site
from damstream.store import Write, catalog, open_store
from tests.servers.damstream import eventually
from tests.service.dams import action, reading, site_file
from tests.terminal import refused, run


def test_a_running_site_moves_from_sqlite_to_redis_and_back(serve, worker, start, topics, redis_url, tmp_path):
    site, in_redis = site_file(tmp_path), ("--redis", redis_url, "--prefix", topics.prefix)
    first = serve(site)
    first.request("/readings", [reading(0), reading(1, 120)])
    [alarm] = first.records("/sites/weir/alarms")
    assert first.request("/commands", action("acknowledge", alarm=alarm["id"]))[0] == 200
    assert "2 alarm changes and 1 audit entries" in run("backup", site, tmp_path / "one", "--data", tmp_path / "data")
    assert "another process is serving" in refused(
        "restore", tmp_path / "one", "--data", tmp_path / "data", "--replace"
    )

    run("restore", tmp_path / "one", *in_redis)
    second = worker(site)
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
    assert [each["action"] for each in second.records("/sites/weir/audit")] == ["acknowledge", "out_of_service"]
    [replaced] = tmp_path.glob("one.replaced-*")
    assert backup.read(replaced).dump.logs["audit"] == backup.read(tmp_path / "two").dump.logs["audit"]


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
        (lambda data: data.replace(b"backup 1", b"backup 2"), "upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_before_anything_is_written(saved, tmp_path, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    assert message in refused("restore", saved, "--data", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_state_from_a_newer_engine_is_refused(saved, tmp_path):
    copy = backup.read(saved)
    copy.dump.entries["layout"] = b'{"format": 99}'
    backup.write(copy, saved)
    assert "upgrade" in refused("restore", saved, "--data", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_backup_overwrites_nothing_and_makes_nothing_up(saved, tmp_path):
    data, other = ("--data", tmp_path / "data"), tmp_path / "other"
    assert "--replace" in refused("backup", "weir", saved, *data)
    run("backup", "weir", saved, *data, "--replace")
    assert "the sites there are: weir" in refused("backup", "wier", other, *data)
    assert "holds no state" in refused("backup", "weir", other, "--data", tmp_path / "mistyped")
    assert "cannot write" in refused("backup", "weir", other / "file", *data)
    assert not other.exists() and not (tmp_path / "mistyped").exists()


def test_an_alarm_raised_during_a_backup_is_in_both_its_state_and_its_history(saved, tmp_path, monkeypatch):
    with open_store(tmp_path / "data") as store:
        snapshot = store.snapshot

        def interrupted(site):
            monkeypatch.undo()
            entries = snapshot(site)
            store.commit([store.claim(0)], {site: Write({"standing": b"1"}, (), {"alarms": [b"{}"]})})
            return entries

        monkeypatch.setattr(store, "snapshot", interrupted)
        dump = backup.take(store, "weir").dump
    assert "standing" in dump.entries and len(dump.logs["alarms"]) == 1


def test_a_damaged_site_is_restored_over_and_never_replaces_a_good_backup(saved, tmp_path):
    data, good = ("--data", tmp_path / "data"), saved.read_bytes()
    with open_store(tmp_path / "data") as store:
        store.commit([store.claim(0)], {"weir": Write({"layout": b"{"}, (), {"audit": [b"{}"]})})
    assert "the stored state of weir cannot be used" in refused("backup", "weir", saved, *data, "--replace")
    assert saved.read_bytes() == good
    assert "1 audit entries" in run("restore", saved, *data, "--replace")
    run("backup", "weir", tmp_path / "again", *data)
