"""Readings that are less than a measurement: bounds, and values with no correction for temperature."""

import numpy as np
import pytest

from damstream.clock import DAY, HOUR, to_datetime
from damstream.types.commands import Reinstate, Void
from damstream.types.flags import UNCORRECTED
from damstream.types.readings import Readings, Status
from damstream.types.site import Bounds, Calibration, Feed
from tests.alarms.timeline import Timeline, point, site_of, wavy

ABOVE, BELOW = Status.ABOVE, Status.BELOW


def watched(**limit):
    dam = Timeline(site_of(point(limit=Bounds(**limit))))
    dam.series(P=wavy(40))
    return dam


def bound(dam, side, value=np.nan):
    dam.wait(DAY)
    dam.step(Readings.of([0], [dam.now], [value], [side]))
    return sorted(dam.told())


@pytest.mark.parametrize(
    ("side", "value", "told"),
    [
        (ABOVE, 120, ["limit P raised critical"]),
        (ABOVE, np.nan, ["limit P raised critical"]),
        (ABOVE, 115, ["limit P raised warning", "suspect P raised warning"]),
        (ABOVE, 50, ["suspect P raised warning"]),
        (BELOW, 90, ["limit P raised critical"]),
        (BELOW, 200, ["suspect P raised warning"]),
    ],
)
def test_a_bound_breaches_the_limits_that_it_is_sure_to(side, value, told):
    assert bound(watched(critical_low=90, warning_high=110, critical_high=120), side, value) == told


def test_a_bound_ends_only_a_breach_on_its_other_side():
    dam = watched(critical_high=120)
    bound(dam, ABOVE)
    assert "P reads above its range, above its critical limit of 120 m" in dam.last.message
    assert bound(dam, BELOW, 130) == []
    assert bound(dam, ABOVE, 100) == ["suspect P raised warning"]
    assert "P reads more than 100 m" in dam.last.message
    assert bound(dam, BELOW, 100) == ["limit P cleared", "suspect P cleared"]


def test_a_bound_is_in_no_window_and_outlasts_a_rewind_and_a_void():
    dam = watched(critical_high=120)
    bound(dam, ABOVE, 150)
    dam.read(HOUR, taken=(when := dam.now) - 3 * DAY - HOUR, P=100.0)
    dam.settle()
    assert dam.standing == ["limit P"]
    assert dam.engine.latest()["value"][0] < 110
    for kind, standing in ((Void, []), (Reinstate, ["limit P"])):
        dam.act(kind, point="P", time=to_datetime(when))
        dam.settle()
        assert dam.standing == standing
    assert dam.engine.archived(["P"])[["value", "status"]][-1].tolist() == (150, ABOVE)


def test_a_dead_thermistor_is_flagged_and_told_and_hides_no_breach():
    feed = Feed(calibration=Calibration(temperature_channel="T", thermal_factor=1))
    dam = Timeline(site_of(point(limit=Bounds(critical_high=120), feeds=(feed,))))

    def read(value, temperature, after=HOUR):
        dam.wait(after)
        readings = Readings.of([0], [dam.now], [value + np.nan_to_num(temperature)])
        dam.step(readings._replace(raw=np.array([value], float), temperature=np.array([temperature], float)))
        return dam.told()

    assert read(100, 1) == read(100, np.nan, after=0) == read(101, np.nan) == []
    assert read(130, np.nan) == ["limit P raised critical"]
    assert read(130, np.nan) == ["suspect P raised warning"]
    assert read(130, 1) == ["suspect P cleared"]
    rows = dam.engine.archived(["P"])
    assert (rows["flags"] & UNCORRECTED > 0).tolist() == [False, True, True, True, False]
