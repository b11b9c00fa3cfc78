"""Going dry, by the rules that need no model. The values pass through the intake, which applies `dry_level`."""

import msgspec
import pytest

from damstream.clock import DAY, SECOND
from damstream.intake.messages import Decoder
from damstream.site.file import parse_site
from damstream.types.commands import Accept, Configure
from tests.alarms.timeline import Timeline, wavy


def piezometer(*lines, quantity="piezometric_level"):
    head = f'[site]\nid = "dam"\nstructure = "embankment"\n[[points]]\nid = "P"\nquantity = "{quantity}"\nunit = "m"\n'
    return Timeline(parse_site(head + "\n".join(lines)))


def send(dam, values, *, history=False):
    for value in values:
        dam.wait(DAY)
        reading = {"status": value} if value == "dry" else {"value": float(value)}
        message = msgspec.json.encode({"site": "dam", "point": "P", "time": dam.now // SECOND} | reading)
        (batch,) = Decoder({"dam": dam.engine.site}).decode([message], dam.now, str).batches
        dam.step(batch.readings, history=history)


@pytest.mark.parametrize(
    ("lines", "reading"),
    [
        (["limit = { critical_low = 190 }", "dry_level = 180"], 179),
        (["limit = { critical_low = 180 }", "dry_level = 180"], 179),
        (["limit = { critical_low = 190 }"], "dry"),
    ],
)
def test_dry_is_below_a_low_limit(lines, reading):
    dam = piezometer(*lines)
    send(dam, [200] * 3 + [reading] * 20)
    assert dam.told() == ["limit P raised critical"]
    assert dam.last.message.startswith("P is dry, below its critical limit of 1") and dam.last.value is None
    send(dam, [200])
    assert dam.told() == ["limit P cleared"]


def test_a_dry_drain_has_no_flow_which_is_not_below_zero():
    dam = piezometer("limit = { critical_low = 0, warning_low = 1 }", quantity="flow")
    send(dam, [5, "dry"])
    assert dam.told() == ["limit P raised warning"]


@pytest.mark.parametrize("low", ["", ", warning_low = 190", ", critical_low = 190"])
def test_a_gauge_that_dies_to_zero_keeps_its_high_alarm(low):
    dam = piezometer(f"limit = {{ critical_high = 210{low} }}", "dry_level = 180")
    send(dam, [200, 200, 215] + [0] * 10)
    assert dam.told() == ["limit P raised critical", "limit P changed critical"]
    assert dam.last.message.startswith("P is dry, straight after being above its critical limit of 210 m")
    dam.restart()
    assert dam.act(Accept, point="P").ok
    assert dam.told() == ["limit P cleared"] + ([f"limit P raised {low[2:].partition('_')[0]}"] if low else [])


def test_going_dry_is_a_fall_for_the_rate_limit_and_does_not_end_a_rise():
    dam = piezometer("rate = { critical_low = -5, warning_high = 5 }", "dry_level = 180")
    send(dam, [200, 200, 0, 0, 0])
    assert dam.told() == ["rate P raised critical", "rate P cleared"]
    send(dam, [190, 0, 0])
    assert dam.standing == ["rate P"] and "rising" in dam.last.message


def test_with_no_limit_and_no_model_a_fall_to_far_below_all_earlier_readings_is_suspect_until_it_is_accepted():
    dam = piezometer("dry_level = 170")
    send(dam, [*wavy(60, mean=200), *[169] * 20])
    assert dam.told() == ["suspect P raised warning"]
    assert dam.last.message.startswith("P is dry where about 2")
    assert dam.act(Accept, point="P").ok
    send(dam, [169] * 3)
    assert dam.told() == ["suspect P cleared"] and not dam.engine.alarms.refit_requests


def test_a_history_that_ends_dry_below_a_limit_lists_it():
    dam = piezometer("limit = { critical_low = 190 }", "dry_level = 180")
    send(dam, [200, 179], history=True)
    assert dam.told() == []
    assert dam.engine.alarms.breaches() == [
        "P was dry when last read, on 2020-01-03, below its critical limit of 190 m."
    ]


@pytest.mark.parametrize("accepted", [False, True])
def test_with_no_dry_level_a_gauge_that_dies_to_zero_still_keeps_its_high_alarm(accepted):
    dam = piezometer("limit = { critical_high = 210 }")
    send(dam, [200, 200, 215] + [0] * 10)
    assert dam.told() == ["limit P raised critical", "limit P changed critical"]
    assert dam.last.message.startswith("P reads 0 m, straight after being above its critical limit of 210 m")
    if accepted:
        assert dam.act(Accept, point="P").ok
    send(dam, [0, 0] if accepted else [100])
    assert dam.told() == ["limit P cleared"]


def test_a_drain_that_is_often_near_zero_may_stop():
    dam = piezometer("limit = { warning_high = 10 }", quantity="flow")
    send(dam, [2, 2.1, 2.2, 11, 0])
    assert dam.told() == ["limit P raised warning", "limit P cleared"]


@pytest.mark.parametrize(
    ("before", "after", "standing"),
    [("critical_low = 190", "critical_low = 170", []), ("critical_high = 199", "critical_high = 210", ["limit P"])],
)
def test_a_wider_limit_ends_a_dry_points_low_alarm_but_not_its_high_one(before, after, standing):
    dam = piezometer(f"limit = {{ {before} }}", "dry_level = 180")
    send(dam, [200, 179])
    dam.command(Configure, config=piezometer(f"limit = {{ {after} }}", "dry_level = 180").engine.site)
    assert dam.standing == standing
