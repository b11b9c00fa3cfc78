import numpy as np
import pytest

from damstream.clock import DAY, HOUR, YEAR
from damstream.engine.history import history_of
from damstream.engine.rings import DAYS, POINT_READINGS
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
    entries = windows.entries(Readings.of([channel] * len(times), START + np.array(times), values))[0]
    windows.admit(entries, 0)
    windows.fold(entries)


@pytest.mark.parametrize("later", [1, 30, 2 * POINT_READINGS])
def test_going_back_and_on_again_gives_the_windows_of_the_new_readings(later):
    held, wanted, hours, channels = windows(), windows(), np.arange(300 + later), np.array([POINT])
    put(held, POINT, hours[:300] * HOUR, hours[:300])
    saved = held.heads[channels], held.latest_days(channels)
    put(held, POINT, hours[300:] * 2 * HOUR, -hours[300:])
    held.go_back(channels, *saved)
    put(held, POINT, hours[300:] * HOUR, hours[300:])
    put(wanted, POINT, hours * HOUR, hours)
    assert held.raw(POINT).tobytes() == wanted.raw(POINT).tobytes()
    assert held.days(POINT)[0].tobytes() == wanted.days(POINT)[0].tobytes()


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
