"""One suite for both stores."""

from itertools import islice

import pytest
import redis
from msgspec.structs import replace

from damstream.errors import InputError
from damstream.state import DamagedState
from damstream.store import Fenced, Write, base, catalog, open_store
from damstream.types.site import Point, Site


@pytest.fixture(params=["sqlite", "redis"])
def address(request, tmp_path):
    return tmp_path / "data" if request.param == "sqlite" else request.getfixturevalue("redis_url")


@pytest.fixture
def store(address, prefix):
    with open_store(address, prefix) as store:
        yield store


def write(store, site="a", **parts):
    store.commit([store.claim(0)], {site: Write(**parts)})


def lines(first, last):
    return [b'{"n":%d}' % number for number in range(first, last + 1)]


def site(*points):
    return Site(id="a", structure="arch", points=tuple(Point(id=point, quantity="flow") for point in points))


def test_a_commit_is_there_for_the_next_process(store, address, prefix):
    entries = {"layout": b"\x00\xff", "doc/é:1": b"", "page/1": b"one"}
    store.commit([store.claim(3)._replace(position=b"17")], {"a": Write(entries), "a:b": Write({"layout": b"other"})})
    with open_store(address, prefix) as later:
        assert later.claim(3) == (3, 2, 1, b"17")
        assert dict(later.entries("a")) == later.snapshot("a") == entries
        assert (later.revision("a"), later.revision("unknown")) == (1, 0)


def test_pages_come_last_and_can_be_left_out(store):
    write(store, put={"page/1": b"1", "table/x": b"x", "page/2": b"2", "page/3": b"3", "doc/y": b"y"})
    write(store, delete=["page/3", "doc/y", "doc/never"])
    assert next(iter(dict(store.entries("a")))) == next(iter(store.snapshot("a"))) == "table/x"
    assert store.snapshot("a", ()) == {"table/x": b"x"}
    assert store.snapshot("a", ["page/2", "page/3"]) == {"table/x": b"x", "page/2": b"2"}


def test_a_commit_may_have_any_number_of_entries(store):
    pages = {f"page/{number}": b"%d" % number for number in range(20_000)}
    write(store, put=pages)
    assert dict(store.entries("a")) == pages
    write(store, delete=list(pages))
    assert store.snapshot("a") == {}


def test_one_stale_claim_stops_the_whole_commit(store):
    held, lost = store.claim(0), store.claim(1)
    store.claim(1)
    with pytest.raises(Fenced, match="partition 1"):
        store.commit([held._replace(position=b"9"), lost], {"a": Write({"k": b"v"}, (), {"alarms": lines(1, 1)})})
    assert (store.snapshot("a"), store.log_end("a", "alarms"), store.claim(0).position) == ({}, 0, b"")


def test_a_commit_is_not_made_twice(store):
    claim, writes = store.claim(0), {"a": Write(append={"alarms": lines(1, 1)})}
    store.commit([claim], writes)
    with pytest.raises(Fenced):
        store.commit([claim], writes)
    store.commit([claim._replace(commits=1)], writes)
    assert store.log_end("a", "alarms") == 2


@pytest.mark.parametrize(("after", "limit"), [(0, None), (0, 1), (499, 3), (1200, 500), (1203, None)])
def test_a_log_reads_the_same_however_it_was_appended(store, after, limit):
    for first, last in [(1, 1), (2, 1100), (1101, 1203)]:
        write(store, append={"alarms": lines(first, last)})
    assert store.read_log("a", "alarms", after, limit) == list(enumerate(lines(1, 1203), 1))[after:][:limit]


def test_logs_are_bounded_but_the_audit_trail_and_the_alarms_are_whole(store):
    write(store, append={"rejected": lines(1, 12_000), "audit": lines(1, 12_000)})
    assert store.read_log("a", "rejected") == list(enumerate(lines(2001, 12_000), 2001))
    assert len(store.read_log("a", "audit")) == 12_000
    write(store, append={"alarms": lines(1, 120_000)})
    assert store.read_log("a", "alarms", limit=1) == [(1, *lines(1, 1))]


def test_a_dump_moves_a_site_and_fences_its_running_host(store, tmp_path):
    with open_store(tmp_path / "other") as other:
        catalog.offer(other, site("p"))
        write(other, put={"doc/a": b"a", "page/1": b"1"}, append={"rejected": lines(1, 11_000), "audit": lines(1, 2)})
        other.set_cursor("a", "hook", b"2")
        dump = other.dump("a")
    write(store, put={"page/old": b"old"}, append={"alarms": lines(1, 5)})
    running = store.claim(0)

    store.load("a", dump)
    assert store.dump("a") == dump
    assert (store.log_end("a", "rejected"), store.log_end("a", "alarms")) == (11_000, 0)
    with pytest.raises(Fenced):
        store.commit([running], {})


def test_a_setting_keeps_its_first_value(store):
    assert [store.setting("partitions", count) for count in (8, 12)] == [8, 8]


def test_state_in_a_newer_format_is_refused(address, prefix, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(base, "FORMAT", base.FORMAT + 1)
        open_store(address, prefix).close()
    with pytest.raises(InputError, match="upgrade"):
        open_store(address, prefix)


def test_an_old_site_file_comes_back_only_if_it_is_saved_again(store):
    old, new = site("p"), site("p", "q")
    assert catalog.offer(store, old, written=1) and catalog.offer(store, new, written=1)
    revision = catalog.revision(store)
    assert not catalog.offer(store, old, written=1)
    assert (catalog.sites(store), catalog.revision(store)) == ({"a": new}, revision)
    assert catalog.offer(store, old)
    assert catalog.sites(store) == {"a": old}
    assert catalog.revision(store) > revision


def test_one_damaged_configuration_hides_no_other_and_its_site_file_replaces_it(store):
    catalog.offer(store, site("p"))
    for name, config in {"b": b'{"site": {"id', "c": b"", "d": store.configs()["a"]}.items():
        store.swap_config(name, None, config)
    sites, damaged = catalog.read(store)
    assert sites == {"a": site("p")}
    assert {name: error.site for name, error in damaged.items()} == {"b": "b", "c": "c", "d": "d"}
    for name in "bcd":
        assert catalog.offer(store, replace(site("q"), id=name), written=1)
    assert sorted(catalog.sites(store)) == [*"abcd"]


@pytest.mark.parametrize(
    "damage",
    [
        ("SET", "state:b", "text"),
        ("SET", "pages:b", "text"),
        ("SET", "counts:b", "text"),
        ("SET", "log:alarms:b", "text"),
        ("HSET", "counts:b", "revision", "text"),
        ("HSET", "counts:b", "alarms", "text"),
        ("DEL", "counts:b"),
    ],
    ids=" ".join,
)
def test_a_damaged_redis_key_never_leaves_half_a_commit(redis_url, prefix, damage):
    part = Write({"doc/x": b"x", "page/1": b"1"}, (), {"alarms": lines(1, 2), "audit": lines(1, 1)})
    with open_store(redis_url, prefix) as store, redis.Redis.from_url(redis_url) as client:
        store.commit([store.claim(0)], {"b": part})
        dump = store.dump("b")
        client.execute_command(damage[0], f"{prefix}:{damage[1]}", *damage[2:])
        with pytest.raises(DamagedState, match="of b cannot be used"):
            store.commit([store.claim(0)._replace(position=b"9")], {"a": part, "b": part})
        assert (store.snapshot("a"), store.claim(0).position) == ({}, b"")
        with pytest.raises(DamagedState, match="of b cannot be used"):
            list(store.entries("b"))

        assert store.dump("b", salvage=True).logs["audit"] == dump.logs["audit"]
        store.load("b", dump)
        assert dict(store.entries("b")) == dump.entries
        write(store, "b", append={"alarms": lines(3, 3)})
        assert store.read_log("b", "alarms") == list(enumerate(lines(1, 3), 1))


def test_a_corrupt_part_of_the_file_is_the_damage_of_the_site_that_it_holds(tmp_path):
    with open_store(tmp_path) as store:
        write(store, "a", put={"doc/x": b"a"})
        write(store, "b", put={"doc/x": b"b" * 50_000})
    data = (tmp_path / "damstream.sqlite").read_bytes()
    (tmp_path / "damstream.sqlite").write_bytes(data[: -5 * 4096] + b"\xff" * 5 * 4096)
    with open_store(tmp_path) as store:
        assert dict(store.entries("a")) == {"doc/x": b"a"}
        with pytest.raises(DamagedState, match=r"of b cannot be used.*malformed"):
            list(store.entries("b"))


def test_a_load_that_is_given_up_half_way_leaves_the_store_usable(store):
    write(store, put={"doc/a": b"a", "page/1": b"1", "page/2": b"2"})
    for taken in (1, 2):
        entries = store.entries("a")
        assert len(list(islice(entries, taken))) == taken
        write(store, "b", put={"doc/b": b"b"})


def test_a_commit_made_while_a_site_is_being_read_is_no_damage(store, monkeypatch):
    read_log = store.read_log

    def overtaken(site, log, *where):
        write(store, append={log: lines(1, 1)})
        return read_log(site, log, *where)

    write(store, put={"doc/a": b"a"})
    monkeypatch.setattr(store, "read_log", overtaken)
    assert dict(store.entries("a")) == {"doc/a": b"a"}


def test_a_commit_says_where_each_log_now_ends(store):
    store.commit([], {"a": Write(append={"alarms": [b"1"]})})
    writes = {"a": Write(append={"alarms": 1200 * [b"2"], "audit": [b"3"]}), "b": Write(append={"alarms": [b"4"]})}
    assert store.commit([], writes) == {("a", "alarms"): 1201, ("a", "audit"): 1, ("b", "alarms"): 1}


def test_redis_goes_with_one_archive_and_each_service_has_a_default_of_its_own(redis_url, prefix, tmp_path):
    with open_store(redis_url, prefix) as store, store.archive(str(tmp_path / "first")) as first:
        with store.archive(str(tmp_path / "second")) as second:  # as two workers that start together
            store.bind_archive(first)
            with pytest.raises(InputError, match=r"made at .*first, and .*second is another"):
                store.bind_archive(second)
        for address in (str(tmp_path / "second"), None):
            with pytest.raises(InputError, match="the same --archive"):
                store.archive(address)
        assert not store.default_archive().exists()
        with open_store(redis_url, f"{prefix}-2") as other_prefix, open_store(f"{redis_url}/1", prefix) as other_redis:
            assert len({each.default_archive() for each in (store, other_prefix, other_redis)}) == 3
