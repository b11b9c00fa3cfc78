"""State written by one release and opened by a later one, whose records and documents differ."""

import json

import msgspec
import numpy as np
import pytest

import damstream.state
from damstream.engine import join
from damstream.state import FORMAT, DamagedState, State
from damstream.state.migrations import STEPS
from damstream.types.readings import Readings
from damstream.types.site import Load, Point, Site

OLD = np.dtype([("time", "i8"), ("rule", [("level", "i1"), ("sums", "f4", (2,))])])
NEW = np.dtype([("added", "f8"), ("rule", [("sums", "f8", (2,)), ("count", "i4"), ("level", "i2")]), ("time", "i8")])
WIDTH = 512
CELLS = np.arange(3 * WIDTH)


def records(count):
    return np.array([(n + 1, (n % 100, (n, -n))) for n in range(count)], OLD)


def assert_widened(found, count):
    assert not found["added"].any() and not found["rule"]["count"].any()
    assert (found["time"] == records(count)["time"]).all()
    assert all((found["rule"][name] == records(count)["rule"][name]).all() for name in ("level", "sums"))


class Entries(dict):
    def commit(self, state):
        put, delete = state.changes()
        self.update(put)
        for key in delete:
            self.pop(key, None)

    def owner(self):
        return State.restore(self.items(), lambda keys: [self[key] for key in keys], "weir")

    def reader(self, keys=()):
        return State.restore(item for item in self.items() if not item[0].startswith("page/") or item[0] in keys)


@pytest.fixture
def stored():
    """A table and a window, each with pages and a journal."""
    entries, state = Entries(), State("abc")
    table, window = state.table("table", OLD), state.wide_table("window", OLD, WIDTH)
    table.rows[:] = records(1)
    window.put(CELLS[:-1], records(len(CELLS))[:-1])
    state.put("document", {"name": "a", "parts": [{"size": 1, "colour": "red"}]})
    entries.commit(state)
    table.rows[1:] = records(3)[1:]
    window.put(CELLS[-1:], records(len(CELLS))[-1:])
    entries.commit(state)
    assert {"page/window/0", "page/window/journal/0"} <= entries.keys()
    return entries


@pytest.fixture
def next_format(monkeypatch):
    def add(step):
        monkeypatch.setitem(STEPS, damstream.state.FORMAT + 1, step)
        monkeypatch.setattr(damstream.state, "FORMAT", max(STEPS))

    return add


def test_added_and_widened_fields_need_no_step(stored):
    for _ in ("as stored", "as written back"):
        owner = stored.owner()
        table, window = owner.table("table", NEW), owner.wide_table("window", NEW, WIDTH)
        assert_widened(table.rows, 3)
        assert_widened(window.take(CELLS), len(CELLS))
        stored.commit(owner)
    assert "added" in stored["layout"].decode()


@pytest.mark.parametrize(
    ("fields", "lost"),
    [
        ([("time", "i8")], "rule"),
        ([("time", "i8"), ("rule", [("level", "i1")])], "rule.sums"),
        ([("time", "i4"), OLD.descr[1]], "time"),
        ([("time", "f8"), OLD.descr[1]], "time"),
        ([("time", "i8"), ("rule", [("level", "u1"), ("sums", "f4", (1,))])], "rule.level, rule.sums"),
        ([("time", "i8"), ("rule", "f8")], "rule"),
    ],
)
def test_a_dropped_or_narrowed_field_is_an_error(stored, fields, lost):
    with pytest.raises(DamagedState, match=rf"of weir .* drop or narrow \({lost}\)"):
        stored.owner().table("table", np.dtype(fields))


def test_a_document_may_gain_a_field_but_not_lose_one(stored):
    def document(*fields):
        part = msgspec.defstruct("Part", fields)
        return stored.owner().get("document", msgspec.defstruct("Document", [("name", str), ("parts", list[part])]))

    assert document(("size", int), ("colour", str), ("added", int, 7)).parts[0].added == 7
    with pytest.raises(DamagedState, match=r"the document document .* \(colour\)"):
        document(("size", int))


def test_steps_run_in_order_for_readers_and_once_for_the_owner(stored, next_format):
    def split(state):
        state.table("levels", np.dtype([("level", "i4")])).rows["level"] = state.stored_rows("table")["rule"]["level"]
        state.copy_table("table", "table", np.dtype([("time", "i8")]))
        state.copy_table("window", "renamed", NEW)
        state.drop_table("window")

    def double(state):
        state.stored_rows("levels")["level"] *= 2
        state.set_blob("note", state.get("document", dict)["name"].encode())
        state.delete("document")

    next_format(split)
    next_format(double)
    for _ in ("as stored", "as written back"):
        reader, owner = stored.reader(set(stored.reader().window_keys([0]))), stored.owner()
        for state, cells in ((reader, CELLS[:WIDTH]), (owner, CELLS)):
            assert state.stored_rows("levels").tolist() == [(0,), (2,), (4,)]
            assert state.stored_rows("table").tolist() == [(1,), (2,), (3,)]
            assert (state.get_blob("note"), state.keys("document")) == (b"a", [])
            assert_widened(state.wide_table("renamed", NEW, WIDTH).take(cells), len(cells))
        stored.commit(owner)
    assert json.loads(stored["layout"])["format"] == FORMAT + 2
    assert not [key for key in stored if key.startswith("page/window/")]


def test_readings_that_wait_for_their_loads_gain_a_field_too(monkeypatch):
    loads, points = (Load(id="level", role="reservoir_level"),), (Point(id="p", quantity="flow"),)
    site, stored, state = (
        Site(id="weir", structure="arch", loads=loads, points=points),
        Entries(),
        State(["level", "p"]),
    )
    waiting, entries = join.Join(site, state), np.zeros(1, join.ENTRY)
    entries["channel"], entries["time"], entries["value"] = 1, 5, 2.5
    waiting.release(entries, np.array([0]), waiting.advance(Readings.of([1], [5], [2.5]), day=None), 0)
    stored.commit(state)

    monkeypatch.setattr(join, "ENTRY", np.dtype([("added", "i8"), *join.ENTRY.descr]))
    join.Join(site, state := stored.owner())
    stored.commit(state)
    assert join.Join(site, stored.owner()).expire(2**62)[["added", "time", "value"]].tolist() == [(0, 5, 2.5)]
