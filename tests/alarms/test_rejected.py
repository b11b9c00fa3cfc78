import pytest

from damstream.clock import DAY, HOUR, MINUTE, rfc3339
from damstream.types.commands import TakeOutOfService
from damstream.types.site import Bounds
from tests.alarms.timeline import Timeline, point, site_of


@pytest.fixture
def dam():
    dam = Timeline(site_of(point(limit=Bounds(warning_high=110, critical_high=120), cadence="30d")))
    dam.read(P=100)
    return dam


def rejected(dam, times, reason="future", **known):
    for _ in range(times):
        dam.wait(MINUTE)
        dam.reject("P", reason, **known)


def test_three_in_a_row_raise_one_alarm_that_names_the_reason_until_a_reading_is_taken(dam):
    rejected(dam, 2)
    assert dam.told() == []
    dam.restart()
    rejected(dam, 50)
    assert dam.told() == ["rejected P raised warning"]
    assert dam.last.message.endswith("the latest as future: check the logger's clock.")
    rejected(dam, 2, "bad_value")
    assert dam.told() == ["rejected P changed warning"] and "bad_value" in dam.last.message
    dam.read(MINUTE, P=100)
    assert dam.told() == ["rejected P cleared"]


def test_a_fault_code_now_and_then_is_no_alarm(dam):
    for _ in range(10):
        rejected(dam, 2, "not_measured")
        dam.read(DAY, P=100)
    dam.wait(10 * DAY)
    assert dam.told() == []


def test_one_rejected_reading_of_a_monthly_round_is_told_in_two_days_even_across_a_restart(dam):
    rejected(dam, 1, "out_of_range")
    dam.restart(after=DAY)
    dam.wait(DAY - MINUTE)
    assert dam.told() == []
    dam.wait(MINUTE)
    assert dam.told() == ["rejected P raised warning"]


@pytest.mark.parametrize(("after_the_good_one", "told"), [(-MINUTE, []), (MINUTE, ["rejected P raised warning"])])
def test_in_an_upload_only_the_bad_rows_after_the_last_good_one_count(dam, after_the_good_one, told):
    dam.read(DAY, taken=dam.now + DAY - HOUR, P=100)
    rejected(dam, 3, "bad_value", time=rfc3339(dam.now - HOUR + after_the_good_one))
    assert dam.told() == told


def test_rows_with_no_time_do_not_count_if_a_good_one_came_with_them(dam):
    for _ in range(3):
        dam.reject("P", "bad_time")
    assert dam.told() == []
    rejected(dam, 3, "unset_clock", time="1970-01-01T00:00:10Z")
    assert dam.told() == ["rejected P raised warning"]


@pytest.mark.parametrize(("age", "told"), [(DAY, []), (0, ["limit P raised critical"])])
def test_of_two_values_for_one_time_only_the_latest_is_checked_against_the_limits(dam, age, told):
    rejected(dam, 1, "conflict", time=rfc3339(dam.now - age), value=130.0)
    assert dam.told() == told


def test_a_rejected_value_is_checked_against_the_limits_at_once(dam):
    rejected(dam, 1, "engine_fault", value=121.5)
    assert dam.told() == ["limit P raised critical"]
    assert dam.last.message == (
        "P read 121.5 m, above its critical limit of 120 m, in a reading that was rejected as engine_fault."
    )
    rejected(dam, 1, "engine_fault", value=100.0)
    assert dam.standing == ["limit P"]


def test_so_is_a_rejected_dry_reading():
    dam = Timeline(site_of(point(limit=Bounds(critical_low=90))))
    rejected(dam, 1, "engine_fault", dry=True)
    assert dam.last.message.startswith("P was dry, below its critical limit of 90 m, in a reading that was rejected")


def test_a_breach_in_a_rejected_reading_outlasts_a_rewind():
    dam = Timeline(site_of(point(limit=Bounds(critical_high=120))))
    dam.series(P=[100, 101, 102])
    dam.reject("P", value=130)
    dam.read(MINUTE, taken=dam.now - MINUTE, P=101.5)
    assert dam.told() == ["limit P raised critical"]


def test_a_point_out_of_service_raises_nothing(dam):
    rejected(dam, 1)
    dam.act(TakeOutOfService, point="P")
    rejected(dam, 5, value=500.0)
    dam.wait(10 * DAY)
    assert dam.told() == []


def test_a_gap_in_the_input_is_one_alarm_for_a_day(dam):
    for _ in range(3):
        dam.reject(None, "input_gap")
        dam.restart(after=12 * HOUR)
    assert dam.told() == ["rejected raised warning"]
    dam.wait(12 * HOUR)
    assert dam.told() == ["rejected cleared"]
