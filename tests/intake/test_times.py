"""The rules on times, through files and messages alike."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from damstream import clock
from damstream.errors import InputError
from damstream.intake.messages import Decoder
from damstream.intake.timestamps import stamp, stamps
from tests.intake.dam import NOW, T, at, dam

PARIS = dam(timezone="Europe/Paris")


@pytest.mark.parametrize(
    "written",
    [
        "2024-05-13T06:00:00Z",
        "2024-05-13t06:00:00z",
        "2024-05-13 06:00",
        "2024-05-13 6:00:00 UTC",
        "2024-05-13T08:00:00+02:00",
        "2024-05-13 11:30 +0530",
        "2024-05-13T03:00-03",
        "2024-05-13T06:00:00.000000499Z",
        "2024/5/13 6:00 AM",
        "13.05.2024 06:00",
        "13.05.24 06:00",
        "5/13/2024 6:00",
        "13-May-2024 06:00",
        "Mon, 13 May 2024 06:00:00 GMT",
        "May 13, 2024 06:00",
        "20240513T060000Z",
        "2024-05-13 05:59:60",
        1715580000,
        1715580000.0,
        "1715580000",
        1715580000_000,
        1715580000_000_000,
        1715580000_000_000_123,
    ],
)
def test_one_instant_however_it_is_written(take, written):
    assert take((written, "P1", 1.5)) == ([("P1", T, 1.5)], [])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("2023-12-31 24:00:00", "2024-01-01T00:00:00Z"),
        ("2024-05-13 12:10 AM", "2024-05-13T00:10:00Z"),
        ("2024-05-13 12:10 PM", "2024-05-13T12:10:00Z"),
        ("2024-05-13T06:00:00.123456789Z", "2024-05-13T06:00:00.123456Z"),
        ("1958-03-01", "1958-03-01T00:00:00Z"),
    ],
)
def test_edges_of_the_clock(take, written, meant):
    assert take((written, "P1", 1.5)) == ([("P1", meant, 1.5)], [])


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("", "no_time"),
        ("yesterday", "bad_time"),
        ("2023-02-29", "bad_time"),
        ("2024-05-13 24:01", "bad_time"),
        ("2024-05-13 06:61", "bad_time"),
        (0, "unset_clock"),
        ("1970-01-01 00:03:20", "unset_clock"),
        ("0001-01-01T00:00:00Z", "unset_clock"),
        ("2025-06-01T01:15:01Z", "future"),
        ("9999-12-31T23:59:59Z", "future"),
    ],
)
def test_a_wrong_time_costs_only_its_own_reading(take, written, reason):
    assert take((written, "P1", 1), (T, "P1", 2), site=PARIS) == ([("P1", T, 2)], [reason])


@pytest.mark.parametrize("seconds", [308, 3600, 3600 + 308])
def test_a_fast_logger_or_our_clock_set_back_an_hour_loses_nothing(take, seconds):
    time = clock.rfc3339(NOW + seconds * clock.SECOND)
    assert take((time, "P1", 1)) == ([("P1", time, 1)], [])


def test_1970_is_real_in_a_record_that_runs_through_it(take):
    readings, reasons = take(("1969-06-01", "P1", 1), ("1970-06-01", "P1", 2), ("1971-06-01", "P1", 3))
    assert (len(readings), reasons) == (3, [])


def test_times_without_an_offset_are_in_the_sites_zone(take):
    readings, _ = take(("2024-01-13 07:00", "P1", 1), ("2024-05-13 08:00", "P1", 2), (T, "P2", 3), site=PARIS)
    assert [time for _, time, _ in readings] == ["2024-01-13T06:00:00Z", T, T]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0], [0, 1, 3, 2, 4, 5]])
def test_the_repeated_hour_is_told_by_the_order_of_rows(take, order):
    local = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    readings, reasons = take(*((f"2024-10-27 {local[row]}", "P1", row) for row in order), site=PARIS)
    start = at("2024-10-26T23:30Z")
    assert sorted(readings) == [("P1", clock.rfc3339(start + row * 30 * clock.MINUTE), row) for row in range(6)]
    assert reasons == []


def test_a_lone_message_in_the_repeated_hour_is_placed_by_its_arrival_or_rejected(decode):
    message = {"site": "dam", "time": "2024-10-27 02:30", "point": "P1", "value": 1}
    for turn in ("2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z"):
        for delay in (20 * clock.MINUTE, clock.MINUTE, -308 * clock.SECOND):  # the last is a fast logger's
            assert decode(message, site=PARIS, now=at(turn) + delay)[0] == [("P1", turn, 1)]
    assert [each.reason for each in decode(message, site=PARIS, now=NOW)[1]] == ["ambiguous_time"]


def test_a_lone_row_in_the_repeated_hour_is_kept_with_a_note(read):
    table = read("time,P1\n2024-10-27 02:30,1\n", site=PARIS)
    assert table.readings == [("P1", "2024-10-27T00:30:00Z", 1)]
    assert "came twice" in table.notes[0]


def test_the_skipped_hour_is_rejected(take):
    assert take(("2024-03-31 02:30", "P1", 1), site=PARIS) == ([], ["skipped_time"])


def test_a_date_whose_midnight_was_skipped_is_the_start_of_that_day(take):
    site = dam(timezone="America/Sao_Paulo")
    assert take(("2017-10-15", "P1", 1), site=site) == ([("P1", "2017-10-15T03:00:00Z", 1)], [])


@pytest.mark.parametrize(("proof", "meant"), [("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")])
def test_one_date_settles_the_order_of_a_file(read, proof, meant):
    assert read(f"time,P1\n01/02/2024 06:00,1\n{proof} 06:00,2\n").readings[0] == ("P1", f"{meant}T06:00:00Z", 1)


@pytest.mark.parametrize("others", ["03/02/2024,2\n", "13/02/2024,2\n02/14/2024,3\n"])
def test_an_ambiguous_order_names_the_setting_that_settles_it(read, others):
    text = "time,P1\n01/02/2024,1\n" + others
    with pytest.raises(InputError, match=r"'01/02/2024' is ambiguous.*date_order"):
        read(text)
    assert read(text, site=dam('[files]\ndate_order = "month-first"')).readings[0][1] == "2024-01-02T00:00:00Z"


def test_two_digit_years_may_come_first(read):
    text = "time,P1\n24-05-13,1\n24-05-14,2\n"
    with pytest.raises(InputError, match="year-first"):
        read(text)
    assert read(text, site=dam('[files]\ndate_order = "year-first"')).readings[0][1] == "2024-05-13T00:00:00Z"


def test_a_file_that_contradicts_the_set_order_is_refused(read):
    with pytest.raises(InputError, match="'02/13/2024' is month-first"):
        read("time,P1\n02/01/2024,1\n02/13/2024,2\n", site=dam('[files]\ndate_order = "day-first"'))


_OFFSETS = st.sampled_from([None, UTC, timezone(timedelta(hours=-3, minutes=-30))])
_WRITERS = st.sampled_from(
    [
        datetime.isoformat,
        str,
        lambda moment: moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        lambda moment: moment.replace(tzinfo=UTC).timestamp(),
        lambda moment: round(moment.replace(tzinfo=UTC).timestamp() * 1000),
    ]
)


@given(
    st.lists(st.datetimes(datetime(1975, 1, 1), datetime(2100, 1, 1)), min_size=18, max_size=24, unique=True),
    _OFFSETS,
    _WRITERS,
    st.lists(
        st.sampled_from([None, float("nan"), 5, "2024-02-30T00:00:00", "2024-01-01T24:00:00Z", "now"]), max_size=1
    ),
)
def test_many_times_at_once_are_read_as_each_is_alone(moments, zone, write, odd):
    written = [write(moment.replace(tzinfo=zone)) for moment in moments] + odd
    assert stamps(written).tolist() == [stamp(each) for each in written]


@pytest.mark.parametrize(
    ("days", "unset"),
    [
        (["2024-05-13", "2000-01-01", "2000-02-20", "2024-07-01"], 2),
        (["1990-01-02", "2024-05-13"], 1),
        (["2000-01-01", "2000-02-20"], 0),
        (["2000-01-01", "2001-01-01", "2024-05-13"], 0),
        (["1999-12-01", "2000-01-01", "2024-05-13"], 0),
        (["2000-02-20", "2024-05-13"], 0),
    ],
)
def test_a_clock_that_was_reset_is_told_from_an_old_record(take, days, unset):
    readings, reasons = take(*((day, "P1", 1) for day in days))
    assert (len(readings), reasons) == (len(days) - unset, ["unset_clock"] * unset)


@pytest.mark.parametrize("flag", [None, "history", "clock_set"])
def test_a_reset_is_found_from_earlier_messages_and_its_value_is_kept_for_the_limits(flag):
    decoder = Decoder({"dam": dam()})
    for time in (T, "2000-01-01T00:10Z", "2000-02-01T00:10Z"):
        message = {"site": "dam", "time": time, "point": "P1", "value": 5, str(flag): True}
        rejected = decoder.decode([json.dumps(message).encode()], NOW, str).rejected
        assert [(each.reason, each.value) for each in rejected] == [("unset_clock", 5)] * (time != T and not flag)
