import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damstream.clock import DAY, HOUR, YEAR
from damstream.engine.history import history_of
from damstream.engine.rings import DAYS, DUPLICATE, NEW, POINT_READINGS, TOO_OLD
from damstream.engine.windows import LoadColumns, Windows
from damstream.state import State
from damstream.types.readings import Readings
from damstream.types.site import Load, Point, Site

START = 40 * YEAR // DAY * DAY
LEVEL, RAIN, POINT = range(3)
SITE = Site(
    id="dam",
    structure="arch",
    loads=(Load(id="H", role="reservoir_level"), Load(id="R", role="rainfall")),
    points=(Point(id="P", quantity="displacement"),),
)


def windows():
    return Windows(SITE, State(list(SITE.index)))


def put(windows, channel, times, values):
    entries, verdicts = windows.admit(Readings.of([channel] * len(times), START + np.array(times), values), 0)
    windows.fold(entries[verdicts == NEW])
    return entries, verdicts.tolist()


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), min_size=1, max_size=60), st.integers(1, 60))
def test_in_any_order_the_last_value_for_a_time_stands_once(readings, batch):
    held = windows()
    for start in range(0, len(readings), batch):
        slots, values = zip(*readings[start : start + batch], strict=True)
        put(held, POINT, [slot * 6 * HOUR for slot in slots], values)
    last = dict(sorted(dict(readings).items()))
    assert held.raw(POINT)["value"].tolist() == list(last.values())
    days = sorted({slot // 4 for slot in last})
    means = [np.mean([value for slot, value in last.items() if slot // 4 == day]) for day in days]
    assert held.days(POINT)[0]["value"] == pytest.approx(means)


def test_a_daily_reading_that_has_left_the_ring_is_still_known_and_can_be_corrected():
    held, days = windows(), np.arange(2 * POINT_READINGS)
    put(held, POINT, days * DAY, days)
    entries, verdicts = put(held, POINT, [DAY, 2 * DAY, 2 * DAY], [1, 7, 7])
    assert verdicts == [DUPLICATE, NEW, DUPLICATE]
    assert entries["revision"][1] == 1
    assert held.days(POINT)[0]["value"][:4].tolist() == [0, 1, 7, 3]


def test_an_hourly_reading_that_has_left_the_ring_is_not_counted_twice():
    held, hours = windows(), np.arange(2 * POINT_READINGS)
    put(held, POINT, hours * HOUR, hours)
    assert put(held, POINT, [HOUR], [1])[1] == [TOO_OLD]
    assert held.days(POINT)[0]["used"][0] == 24


def test_history_sent_after_live_readings_takes_its_place():
    held, hours = windows(), np.arange(24 * 40)
    put(held, POINT, hours[-10:] * HOUR, hours[-10:])
    assert set(put(held, POINT, hours[:-10] * HOUR, hours[:-10])[1]) == {NEW}
    assert held.raw(POINT)["value"].tolist() == hours[-POINT_READINGS:].tolist()
    assert held.days(POINT)[0]["value"] == pytest.approx(hours.reshape(-1, 24).mean(axis=1))


def test_the_oldest_days_roll_out_and_cannot_displace_newer_ones():
    held, days = windows(), np.arange(DAYS + 100)
    put(held, POINT, days * DAY, days)
    put(held, POINT, [0], [-1])
    assert held.days(POINT)[0]["value"].tolist() == days[100:].tolist()


def test_loads_are_those_up_to_the_moment_and_rain_adds_up_over_the_day():
    held = windows()
    put(held, LEVEL, [HOUR, 3 * HOUR], [200, 201])
    put(held, RAIN, [HOUR, 2 * HOUR, 3 * HOUR], [1, 2, 4])
    columns = LoadColumns.of({"reservoir_level": "H", "rainfall": "R"}, list(SITE.index))
    moments = held.moments(columns, START + np.array([0, 2 * HOUR, 3 * HOUR, DAY]))
    np.testing.assert_array_equal(moments.value, [[np.nan, np.nan], [200, 3], [201, 7], [201, 0]])
    assert moments.age[:, 0] * 24 == pytest.approx([np.inf, 1, 0, 21])
    np.testing.assert_array_equal(held.loads(columns, START, START + DAY).daily, [[200.5, 7], [np.nan, np.nan]])


def test_a_days_mean_is_fitted_against_the_days_mean_loads():
    hours = np.arange(48)
    times = np.tile(START + hours * HOUR, 2)
    history = history_of(SITE, Readings.of(np.repeat([LEVEL, POINT], 48), times, [*(200 + hours), *hours]))
    assert history.daily.value == pytest.approx([11.5, 35.5])
    assert history.daily.moments.value[:, 0] == pytest.approx([211.5, 235.5])
    assert history.recent.value.tolist() == hours.tolist()
    assert history.swing == pytest.approx([np.arange(24).std(ddof=1)], rel=0.01)
