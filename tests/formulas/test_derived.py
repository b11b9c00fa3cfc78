"""Derived points in a running engine."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from damstream.cli.plan import _planned
from damstream.clock import DAY, HOUR, MINUTE, SECOND, to_datetime
from damstream.engine import derivation
from damstream.formulas.language import quoted
from damstream.formulas.record import with_derived
from damstream.simulate import END, Fault, simulate
from damstream.types.commands import Configure, Reinstate, ReturnToService, TakeOutOfService, Void
from damstream.types.readings import Outcome, Readings, Status
from damstream.types.site import Bounds, Calibration, Feed, Load, Point
from tests.alarms.timeline import DRY, START, Timeline, level, point, site_of
from tests.engine.host import Host

SEEDS = int(os.environ.get("TEST_SEEDS", "4"))


def dam_with(formula, *others, **keys):
    return Timeline(site_of(level(), point("A"), point("B"), point("D", formula=formula, **keys), *others))


def record(dam, id="D"):
    rows = dam.engine.archived([id])
    rows = rows[rows["status"] != Status.VOID]
    return [None if np.isnan(value) else value for value in rows["value"].tolist()]


def change(dam, id, **keys):
    site = dam.engine.site
    points = tuple(replace(each, **keys) if each.id == id else each for each in site.points)
    return dam.command(Configure, config=replace(site, points=points))


def amend(dam, kind, id, time):
    return dam.command(kind, who="Ada", why="typo", point=id, time=to_datetime(time))


@pytest.mark.parametrize("apart", [0, 20 * SECOND])
def test_inputs_in_separate_messages_give_one_reading_a_scan_and_never_mix_two_scans(apart):
    dam = dam_with("A - B", limit=Bounds(critical_high=5))
    for scan in range(4):
        dam.read(10 * MINUTE - apart, A=100 + 10 * scan)
        dam.restart()
        dam.read(apart, B=99 + 10 * scan)
    assert (record(dam), dam.engine.archived(["D"])["revision"].tolist(), dam.told()) == ([1] * 4, [0] * 4, [])


def test_a_scan_that_lacks_a_point_has_no_reading_until_that_comes():
    dam = dam_with("A - B", limit=Bounds(critical_high=5))
    dam.read(HOUR, A=1, B=0)
    dam.read(HOUR, A=9)
    dam.read(HOUR, A=-99, B=0)
    assert record(dam) == [1, -99]
    dam.read(MINUTE, taken=START + 2 * HOUR, B=0)
    assert (record(dam), dam.told()) == ([1, 9, -99], ["limit D raised critical", "limit D cleared"])


def test_an_input_that_is_out_of_service_is_not_used():
    dam = dam_with("A - B", limit=Bounds(critical_high=5))
    dam.read(A=1, B=0)
    dam.act(TakeOutOfService, point="A")
    dam.series(HOUR, A=[99, 98], B=[0, 0])
    dam.act(ReturnToService, point="A")
    dam.read(HOUR, A=2, B=0)
    assert (record(dam), dam.told()) == ([1, 2], [])
    change(dam, "D", formula="A - B + 1")
    dam.settle()
    assert record(dam) == [2, 3]


def test_a_plan_of_a_gauge_plans_the_level_that_it_gives(tmp_path):
    site = site_of(level(formula="G + 200"), Load(id="G", role="gauge"), point("D", formula="2 * G"))
    (plan := tmp_path / "plan.csv").write_text("time,G\n2030-01-01,5\n")
    assert {id: values[0][1] for id, values in _planned(site, (plan,)).items()} == {"G": 5, "H": 205}


def test_a_load_that_is_read_less_often_is_carried_but_not_for_long():
    dam = dam_with("A - H")
    for day in range(2):
        dam.read(DAY, H=day)
    dam.series(6 * HOUR, A=[10, 20, 30, 40, 50, 60])
    assert record(dam) == [9, 19, 29]
    told = [each.message for each in dam.changes if each.kind == "formula"]
    assert told == ["D has no value, as its inputs are not all read within 1d."]


def test_a_reading_is_dated_by_its_point_when_the_load_follows():
    dam = dam_with("A - H")
    for scan in range(3):
        dam.read(HOUR - MINUTE, A=10)
        dam.read(MINUTE, H=scan)
    assert record(dam) == [10, 9, 8]
    assert dam.engine.archived(["D"])["time"].tolist() == dam.engine.archived(["A"])["time"].tolist()


def test_a_correction_and_a_void_of_an_input_reach_what_builds_on_it():
    dam = dam_with("A - B", point("E", formula="10 * D", limit=Bounds(critical_high=50)))
    dam.series(A=[1, 9], B=[0, 0])
    dam.read(HOUR, taken=START + 2 * DAY, B=7)
    assert (record(dam, "E"), dam.told()) == ([10, 20], ["limit E raised critical", "limit E cleared"])
    amend(dam, Void, "A", START + DAY)
    assert record(dam, "E") == [20]
    amend(dam, Reinstate, "A", START + DAY)
    assert record(dam, "E") == [10, 20]
    assert "void or reinstate the reading of an input" in amend(dam, Void, "E", START + DAY).message


@pytest.mark.parametrize(
    ("b", "cause"), [(0, "divides by zero"), (DRY, "as B is dry"), (Status.ABOVE, "as B is without a value")]
)
def test_a_formula_with_no_value_has_an_alarm_and_ends_no_breach(b, cause):
    dam = dam_with("A / B", point("E", formula="D + 1"), limit=Bounds(critical_high=5))
    dam.series(A=[9, 9, 9], B=[1, b, b])
    assert {*dam.standing} - {"suspect B"} == {"formula D", "formula E", "limit D"}
    assert cause in next(each.message for each in dam.changes if each.kind == "formula")
    dam.read(A=1, B=1)
    assert (record(dam), dam.standing) == ([9, None, None, 1], [])


def test_a_value_past_the_end_of_a_table_is_checked_against_limits_and_told():
    dam = dam_with("table(A, [[0, 0], [1, 10]])", limit=Bounds(critical_high=12))
    dam.read(A=2)
    assert (record(dam), sorted(dam.standing)) == ([20], ["formula D", "limit D"])


def test_a_dry_weir_adds_nothing_to_a_total():
    dam = dam_with("A + W", Point(id="W", quantity="flow"))
    dam.read(A=2, W=DRY)
    assert (record(dam), dam.standing) == ([2], [])


def test_a_derived_load_goes_before_the_points_of_its_time():
    site = site_of(Load(id="H", role="reservoir_level", formula="200 + A / 10"), point("A"), point("B"))
    dam = Timeline(site)
    dam.series(B=[1, 2], A=[10, 20])
    assert (record(dam, "H"), dam.engine.waiting) == ([201, 202], 0)


def test_a_reading_sent_for_a_derived_point_is_rejected_and_still_checked():
    dam = dam_with("A - B", limit=Bounds(critical_high=5))
    out = dam.engine.step(Readings.of([3, 1], [START] * 2, [9, 1]), START)
    assert out.outcomes.tolist() == [Outcome.REJECTED, Outcome.NEW]
    assert [alarm.level for alarm in dam.engine.reject(out.rejected, START).alarms] == ["critical"]
    assert record(dam) == []


def test_a_new_formula_gets_its_past_and_only_the_present_breach_is_told():
    dam = dam_with("A")
    dam.series(A=[9, 1, 1, 8], B=[0, 0, 0, 0])
    new = point("E", formula="D - B", limit=Bounds(critical_high=5))
    assert dam.command(Configure, config=replace(dam.engine.site, points=(new, *dam.engine.site.points))).ok
    assert (record(dam, "E"), dam.told()) == ([9, 1, 1, 8], ["limit E raised critical"])
    dam.restart()
    dam.read(A=-99, B=0)
    assert (record(dam, "E")[4:], dam.told()) == ([-99], ["limit E cleared"])


def test_a_changed_formula_or_calibration_changes_the_record_and_its_alarms():
    dam = dam_with("A - B", point("E", formula="D", limit=Bounds(critical_high=5)))
    dam.series(A=[1, 2], B=[1, 1])
    assert "Its record is worked out again" in change(dam, "D", formula="3 * A + B").message
    dam.settle()
    assert (record(dam, "E"), dam.standing) == ([4, 7], ["limit E"])
    change(dam, "A", feeds=(Feed(calibration=Calibration(scale=0.5)),))
    dam.settle()
    assert (record(dam, "E"), dam.standing) == ([2.5, 4], [])


def test_a_renamed_input_answers_to_its_old_id():
    dam = dam_with("A - B")
    dam.read(A=2, B=1)
    site = dam.engine.site
    dam.command(Configure, config=replace(site, points=(point("A2", was=("A",)), *site.points[1:])))
    dam.read(A2=5, B=1)
    assert record(dam) == [1, 4]


def test_changes_that_would_spoil_a_record_are_refused():
    dam = dam_with("A - B")
    dam.read(A=2, B=1)
    assert "has a record of its own readings" in change(dam, "A", formula="2 * B").message
    assert "the `formula` of D is still as it was" in change(dam, "A", unit="cm").message
    assert "circle" in change(dam, "D", formula="D").message


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_order_of_irregular_inputs_gives_the_record_that_their_file_gives(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(derivation, "_MOST_USES", 30)
    monkeypatch.setattr(derivation.Derivation.advance, "__defaults__", (rng.choice([20, 20_000]),))
    within = str(rng.choice(["1d", "2h"]))
    formulas = {"D": "A - B", "E": "(A - H) / B", "F": "D + E - T", "G": "H - T", "K": "A * H * T"}
    derived = [point(id, formula=text, within=within) for id, text in formulas.items()]
    site = site_of(level(), Load(id="T", role="tailwater_level"), point("A"), point("B"), *derived)
    dam, parts = Timeline(site, now=START + 9 * DAY), []
    for channel in range(4):
        time = START + np.arange(0, 3 * DAY, rng.choice([1, 1, 2, 12]) * HOUR)
        time += rng.choice([0, MINUTE, 25 * MINUTE]) * rng.integers(0, 2, len(time))
        time = time[rng.random(len(time)) < 0.85]
        parts.append(Readings.of([channel] * len(time), time, rng.integers(0, 9, len(time))))
    sent = Readings.join(parts)
    delay = rng.choice([1, 2 * HOUR, DAY]) * rng.random(sent.size) * (rng.random(sent.size) < 0.3)
    sent = sent.take(np.argsort(sent.time + delay + rng.choice([0, 3 * HOUR]) * (sent.channel == seed % 4)))
    for rows in np.split(np.arange(sent.size), np.sort(rng.integers(0, sent.size, 25))):
        dam.now += SECOND
        dam.step(sent.take(rows))
        if rng.random() < 0.1:
            dam.restart()
    sent.value[wrong := rng.choice(sent.size, 3)] += 1
    dam.step(sent.take(wrong))
    for row in (void := rng.choice(sent.size, 3, replace=False)):
        amend(dam, Void, site.channels[sent.channel[row]].id, sent.time[row])
    dam.settle()

    wanted = with_derived(site, sent.take(np.setdiff1d(np.arange(sent.size), void)))
    assert np.count_nonzero(wanted.channel >= 4) > 5
    for id in formulas:
        rows, own = dam.engine.archived([id]), wanted.take(wanted.channel == site.index[id])
        rows = rows[rows["status"] != Status.VOID]
        np.testing.assert_array_equal([rows["time"], rows["value"]], [own.time, own.value], id)


def test_one_instrument_and_the_points_derived_from_it_are_no_region():
    simulation = simulate(4, 2, 4, gaps=0, faults=[Fault("step", onset=END - 15 * DAY)])
    readings, faulty = simulation.readings, simulation.faults[0].point
    copies = (Point(id=f"D{n}", quantity="ratio", formula=f"{n} * {quoted(faulty)}") for n in (1, 2, 3))
    host = Host(replace(simulation.site, points=(*simulation.site.points, *copies)))
    host.load(readings.take(readings.time < END - 20 * DAY))
    host.send(readings.take(readings.time >= END - 20 * DAY))
    host.settle()
    assert {f"residual {id}" for id in (faulty, "D1", "D2", "D3")} <= {*host.kinds}
    assert "region" not in host.kinds
    standing = host.standing
    host.rebuild()
    assert host.standing == standing
    host.send(Readings.of([host.site.index[faulty]], [END + DAY], [5]))
    assert record(host, "D3")[-1] == 15
