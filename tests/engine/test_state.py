import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream.state import FORMAT, DamagedState, State
from damstream.state.wide_table import edit

CELL = np.dtype([("number", "i8"), ("weight", "f4")])
WIDTH = 512


def commit(state, entries):
    changes = state.changes()
    assert not changes.put.keys() & set(changes.delete)
    entries.update(changes.put)
    for key in changes.delete:
        entries.pop(key, None)
    return changes


def numbered(number, count=1):
    return np.array([(number, 0)] * count, CELL)


writes = st.tuples(st.just("write"), st.sampled_from("abcde"), st.integers(0, WIDTH - 1), st.integers(1, WIDTH))
orders = st.tuples(st.just("arrange"), st.lists(st.sampled_from("abcde"), unique=True))
steps = st.lists(writes | orders | st.sampled_from([("commit",), ("restart",)]), max_size=25)


@settings(max_examples=150)
@given(steps)
def test_what_is_restored_is_what_was_written(steps):
    state, entries = State("ab"), {}
    windows = {channel: np.zeros(WIDTH, int) for channel in "abcde"}
    latest = dict.fromkeys("abcde", 0)
    for number, (what, *how) in enumerate([*steps, ("restart",)], 1):
        window, head = state.wide_table("window", CELL, WIDTH), state.table("head", CELL)
        if what == "write" and how[0] in state.channels:
            row, cells = state.channels.index(how[0]), np.arange(how[1], min(how[1] + how[2], WIDTH))
            window.put(row * WIDTH + cells, numbered(number, len(cells)))
            windows[how[0]][cells] = number
            head.rows["number"][row] = latest[how[0]] = number
        elif what == "arrange":
            state.arrange(how[0])
        elif what != "write":
            commit(state, entries)
            if what == "restart":
                state = State.restore(sorted(entries.items(), reverse=number % 2))
    for row, channel in enumerate(state.channels):
        assert (
            state.wide_table("window", CELL, WIDTH).take(row * WIDTH + np.arange(WIDTH))["number"] == windows[channel]
        ).all()
        assert state.table("head", CELL).rows["number"][row] == latest[channel]


def test_one_changed_cell_writes_one_cell():
    state, entries = State(map(str, range(1000))), {}
    window = state.wide_table("window", CELL, WIDTH)
    table = state.table("table", CELL)
    commit(state, entries)
    window.put(np.array([77]), numbered(1))
    table.rows["weight"][500] = np.nan
    written = commit(state, entries).put
    assert sorted(written) == ["inventory", "page/window/journal/0", "table/table/journal/0"]
    assert all(len(data) < 2 * CELL.itemsize for key, data in written.items() if key != "inventory")
    assert commit(state, entries) == ({}, [])


def test_the_journal_does_not_outgrow_its_pages():
    state, entries = State("a"), {}
    window = state.wide_table("window", CELL, WIDTH)
    for cell in range(20 * WIDTH):
        window.put(np.array([cell % WIDTH]), numbered(cell))
        commit(state, entries)
        assert len(entries) <= WIDTH


def test_documents_come_back_and_deleted_ones_do_not():
    state, entries = State(), {}
    state.put("alarm/a/b", {"level": 1})
    state.put("alarm/c", {"level": 2})
    commit(state, entries)
    state.delete("alarm/c")
    commit(state, entries)
    restored = State.restore(entries.items())
    assert restored.keys("alarm/") == ["alarm/a/b"]
    assert restored.get("alarm/a/b", dict) == {"level": 1}


def test_a_newer_format_is_refused():
    with pytest.raises(DamagedState, match=f"format {FORMAT + 1}.*upgrade"):
        State.restore([("layout", json.dumps({"format": FORMAT + 1, "anything": "else"}).encode())])


def test_state_without_its_layout_is_refused():
    with pytest.raises(DamagedState, match="incomplete"):
        State.restore([("doc/site", b"{}")])


def test_an_edit_to_a_page_that_was_not_opened_is_an_error_and_no_silent_loss():
    state = State("a")
    edit(state.wide_table("window", CELL, WIDTH).memory, 0, 3)
    with pytest.raises(RuntimeError, match="without being opened"):
        state.changes()
