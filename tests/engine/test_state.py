import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream.state import FORMAT, DamagedState, State

CELL = np.dtype([("number", "i8"), ("weight", "f4")])
WIDTH = 512


def commit(state, entries):
    changes = state.changes()
    assert not changes.put.keys() & set(changes.delete)
    entries.update(changes.put)
    for key in changes.delete:
        entries.pop(key, None)
    return changes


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
        window, head = state.table("window", CELL, WIDTH), state.table("head", CELL)
        if what == "write" and how[0] in state.channels:
            row, cells = state.channels.index(how[0]), np.arange(how[1], min(how[1] + how[2], WIDTH))
            window.rows["number"][row, cells] = windows[how[0]][cells] = number
            head.rows["number"][row] = latest[how[0]] = number
            window.touch(row * WIDTH + cells)
        elif what == "arrange":
            state.arrange(how[0])
        elif what != "write":
            commit(state, entries)
            if what == "restart":
                state = State.restore(sorted(entries.items(), reverse=number % 2))
    for row, channel in enumerate(state.channels):
        assert (state.table("window", CELL, WIDTH).rows["number"][row] == windows[channel]).all()
        assert state.table("head", CELL).rows["number"][row] == latest[channel]


def test_one_changed_cell_writes_one_cell():
    state, entries = State(map(str, range(1000))), {}
    window = state.table("window", CELL, WIDTH)
    commit(state, entries)
    window.touch(77)
    (entry,) = commit(state, entries).put.values()
    assert len(entry) < 2 * CELL.itemsize
    assert commit(state, entries) == ({}, [])


def test_the_journal_does_not_outgrow_its_pages():
    state, entries = State("a"), {}
    window = state.table("window", CELL, WIDTH)
    for cell in range(20 * WIDTH):
        window.touch(cell % WIDTH)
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
