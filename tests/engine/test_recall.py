"""Windows whose old days are left to the store behave as those that hold everything."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream.clock import DAY
from damstream.engine.rings import DAILY, DAYS
from damstream.engine.windows import LoadColumns, Windows
from damstream.state import State
from damstream.types.readings import Readings
from damstream.types.site import Load, Point, Site
from tests.engine.held import held_in

POINTS = tuple(Point(id=name, quantity="flow") for name in "ab")
SITE = Site(id="weir", structure="arch", loads=(Load(id="level", role="reservoir_level"),), points=POINTS)
START = 11_000 * DAY


class Host:
    def __init__(self, recalling):
        self.entries, self.recalled = {}, []
        self.recall = self._recall if recalling else None
        self.open(State(list(SITE.index), self.recall))

    def _recall(self, keys):
        self.recalled += keys
        return [self.entries[key] for key in keys]

    def open(self, state):
        self.state, self.windows = state, Windows(SITE, state)

    def commit(self):
        put, delete = self.state.changes()
        self.entries = {key: data for key, data in (self.entries | put).items() if key not in delete}

    def read(self, first, days, value):
        day, channel = np.indices((days, 3)).reshape(2, -1)
        entries = self.windows.entries(Readings.of(channel, START + (first + day) * DAY, value + day))[0]
        late = self.windows.admit(entries, 0)
        self.windows.fold(entries)
        self.commit()
        return late

    def empty(self):
        channels = np.arange(3)
        self.windows.go_back(channels, self.windows.empty_heads(channels), np.zeros(3, DAILY))
        self.commit()

    def restart(self):
        self.commit()
        before = self.contents()
        self.open(State.restore(self.entries.items(), self.recall))
        assert self.contents() == before  # no changed cell went unrecorded
        self.open(State.restore(self.entries.items(), self.recall))  # with the old days away again

    def swap(self):
        self.state.arrange([self.state.channels[n] for n in (0, 2, 1)])
        self.open(self.state)

    def contents(self):
        columns = LoadColumns.of({"reservoir_level": self.state.channels[1]}, self.state.channels)
        loads = self.windows.loads(columns, START, START + DAYS * DAY).daily
        return [loads.tobytes(), *(held_in(self.windows, channel).tobytes() for channel in range(3))]


reads = st.tuples(st.just("read"), st.integers(0, DAYS + 500), st.integers(1, 1500), st.sampled_from([1.0, 2.0]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(reads | st.sampled_from([("restart",), ("swap",), ("empty",), ("contents",)]), max_size=12))
def test_rewinds_restarts_and_new_site_files_give_the_same_windows(steps):
    whole, sparing = Host(False), Host(True)
    for what, *how in [("read", 0, 2000, 1.0), ("read", 2000, 1, 1.0), *steps, ("contents",)]:
        assert getattr(sparing, what)(*how) == getattr(whole, what)(*how)
    assert sparing.entries == whole.entries


def test_the_next_reading_asks_the_store_for_nothing():
    host = Host(True)
    host.read(0, 2000, 1.0)
    host.read(2000, 1, 1.0)
    assert host.recalled == []


def test_after_a_long_history_only_the_latest_days_take_memory():
    hosts = Host(True), Host(False)
    for host in hosts:
        host.read(0, DAYS, 1.0)
        host.read(DAYS, 1, 1.0)
    sparing, whole = (host.state.wide_table("daily", DAILY, DAYS).memory[0].reshape(-1, 256) for host in hosts)
    assert [np.count_nonzero(pool["seen"].any(axis=1)) for pool in (sparing, whole)] == [14 + 2, 3 * 14]
