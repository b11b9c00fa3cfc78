"""Scans in which every point of a dam breaches at once. What that costs is in `benchmarks/speed/storm.py`."""

import copy
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from damstream.alarms.neighbours import Neighbours
from damstream.alarms.scan import LONGEST_WAIT, PAUSE
from damstream.clock import DAY, MINUTE, SECOND
from damstream.replay import Replay
from damstream.simulate import END, simulate
from damstream.state import State
from damstream.types.commands import EndHistory, TakeOutOfService
from damstream.types.site import Bounds, ModelSettings
from tests.alarms.timeline import Timeline, point, site_of

POINTS = 80
DAM = simulate(POINTS, 2.2, 0, gaps=0)
SITE = structs.replace(DAM.site, model=ModelSettings(regions="one", outlook_days=()))
LIVE, FIRST = END - 10 * DAY, len(SITE.loads)


@pytest.fixture(scope="module")
def loaded():
    dam = Timeline(SITE, now=LIVE)
    dam.step(DAM.readings.take(DAM.readings.time < LIVE), history=True)
    dam.engine.command(EndHistory(site=SITE.id, id="history"), LIVE)
    dam.refit()
    dam.reload()
    return dam


@pytest.fixture
def dam(loaded):
    dam = copy.copy(loaded)
    dam.engine, dam.changes = None, []
    dam.reload()
    return dam


def scan(day, departed):
    """A day's readings, with these points far off."""
    readings = DAM.readings.take(DAM.readings.time // DAY == LIVE // DAY + day)
    readings.value[FIRST + np.array(departed, int)] += 2.5 * DAM.spread[list(departed)]
    return readings


def regions(dam):
    return [(change.state, change.value) for change in dam.changes if change.kind == "region"]


@pytest.mark.parametrize("pieces", [1, POINTS])
def test_a_storm_is_one_region_alarm_with_one_record_a_scan(dam, pieces):
    for day, count in enumerate([40, POINTS, POINTS, 30, 30, 30, 0, 0, 0]):
        dam.wait(DAY)
        readings = scan(day, range(count))
        for rows in np.array_split(np.arange(readings.size), pieces):
            dam.step(readings.take(rows))
        dam.wait(PAUSE)
        if day == 1:
            assert regions(dam) == [("raised", 40), ("changed", POINTS)]
    assert regions(dam)[2:] == [("changed", 30), ("cleared", None)]


def test_a_gateway_that_takes_long_to_go_round_gives_one_change_a_round_and_no_long_wait(dam):
    for day in range(2):
        dam.wait(DAY)
        readings, began = scan(day, range(POINTS)), dam.now
        readings.time[FIRST:] += np.arange(POINTS) * SECOND
        for row in range(readings.size):
            dam.step(readings.take([row]))
            dam.wait(SECOND)
            assert regions(dam) or dam.now - began < LONGEST_WAIT + (FIRST + 1) * SECOND
        dam.wait(MINUTE)
        assert len(regions(dam)) == day + 1
    assert regions(dam)[-1] == ("changed", POINTS)


def test_a_scan_that_a_restart_cuts_short_still_gets_its_region_alarm(dam):
    dam.step(scan(0, range(POINTS)))
    dam.restart()
    dam.wait(PAUSE)
    assert regions(dam) == [("raised", POINTS)]
    dam.act(TakeOutOfService, point=SITE.points[0].id)
    assert regions(dam)[1:] == [("changed", POINTS - 1)]


def test_a_replay_that_ends_on_the_storm_has_its_region_alarm():
    small = simulate(4, 2.2, 0, gaps=0, every="7d")
    last_round = np.flatnonzero(small.readings.channel >= FIRST)[-4:]
    small.readings.value[last_round] += 2 * small.spread
    replay = Replay(
        structs.replace(small.site, model=structs.replace(SITE.model, refit_every="1y")),
        small.readings.take(slice(last_round[-1] + 1)),
    )
    last = [alarm for output in replay for alarm in output.alarms][-1]
    assert (last.kind, last.state) == ("region", "raised")


def test_a_sentence_compares_a_point_with_a_bounded_number_of_neighbours():
    names = [f"P{n}" for n in range(500)]
    dam = Timeline(site_of(*(point(name, limit=Bounds(critical_high=1)) for name in names)))
    dam.read(**dict.fromkeys(names, 2.0))
    assert Counter(change.state for change in dam.changes) == {"raised": 500}
    assert dam.changes[100].message.endswith("; 20 of its 40 neighbours do too (P80, P81, P82 and 17 more).")


@given(st.lists(st.none() | st.tuples(*[st.integers(0, 4).map(float)] * 3), min_size=1, max_size=30))
def test_the_nearest_points_are_those_that_a_full_search_finds(positions):
    site = site_of(*(point(f"P{n}", position=position) for n, position in enumerate(positions)))
    placed = {n: np.array(position) for n, position in enumerate(positions) if position}
    for n, found in enumerate(Neighbours(site, State(list(site.index))).nearest):
        others = placed.keys() - {n} if n in placed else ()
        assert found.tolist() == sorted(sorted(others, key=lambda m: (np.square(placed[m] - placed[n]).sum(), m))[:8])
