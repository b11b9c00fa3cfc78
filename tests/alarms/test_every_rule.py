"""Checks that hold for every rule, the one in `toy` included, on a record in which each of them is set off."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

from damstream.alarms import rules
from damstream.clock import DAY
from damstream.formulas.language import quoted
from damstream.simulate import END, simulate
from damstream.site.file import parse_site
from damstream.types.commands import Configure, EndHistory, Replace, TakeOutOfService
from damstream.types.readings import Readings, Status
from damstream.types.site import Bounds, ModelSettings, Point
from tests.alarms.timeline import Timeline, point, site_of
from tests.pages import DOCS, blocks

DAYS = 260
LIVE = END - DAYS * DAY
WITH_TOY = [*rules.__path__, str(Path(__file__).with_name("toy"))]
BUILT_IN = rules.all_rules()
with pytest.MonkeyPatch.context() as patch:
    patch.setattr(rules, "__path__", WITH_TOY)
    RULES = rules.all_rules()


def for_each(chosen):
    return pytest.mark.parametrize("rule", chosen, ids=lambda rule: rule.name)


@pytest.fixture(scope="module", autouse=True)
def toy_rule():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rules, "__path__", WITH_TOY)
        yield


@pytest.fixture(scope="module")
def record():
    """Ten points with a model, and then days on which one thing after another goes wrong, and comes right."""
    dam = simulate(10, 4, 0, gaps=0)
    first, (channel, time, value, status) = len(dam.site.loads), (column.copy() for column in dam.readings[:4])
    day, kept = (time - LIVE) // DAY, np.ones(len(time), bool)

    def during(start, end, *points):
        return np.isin(channel, np.add(points, first)) & (day >= start) & (day < end)

    for number, spread in enumerate(dam.spread):
        value[channel == first + number] += 50 * spread - value[channel == first + number].mean()
    for number in range(4):
        value[during(5, 12, number)] += 0.8 * dam.spread[number]
    value[during(20, 22, 4)] = -100 * dam.spread[4]
    value[during(25, 40, 5)] = value[during(25, 26, 5)]
    status[during(-2000, DAYS, 6) & ~during(45, 48, 6)] = Status.DRY
    kept[during(50, 56, 7) | during(60, 66, *range(10))] = False
    status[during(70, 75, 9)] = Status.DRY
    status[during(80, 82, 7)] = Status.ABOVE
    value[during(20, 170, 8)] += 0.35 * dam.spread[8] * (1 - abs(day[during(20, 170, 8)] - 95) / 75)
    level = value[channel == 0]
    flood = (channel == 0) & (day >= 180) & (day < 200)
    value[flood] += (level.max() + 0.1 * np.ptp(level) - value[flood]) * np.sin((day[flood] - 179) / 21 * np.pi)
    value[status == Status.DRY] = np.nan
    points = list(dam.site.points)
    bounds = Bounds(warning_low=-10 * float(dam.spread[4]))
    points[4] = structs.replace(points[4], limit=bounds, rate=bounds)
    # While point 7 is silent, its limit comes down for two days. While point 9 is dry, two formulas have no value.
    moves = " or ".join(f"{quoted(dam.site.loads[0].id)} == {value[(channel == 0) & (day == n)][0]}" for n in (52, 53))
    inverse = f"1 / {quoted(points[9].id)}"
    points[7] = structs.replace(points[7], limit=Bounds(critical_high=f"if({moves}, -1e9, 1e9)"))
    points[3] = structs.replace(points[3], limit=Bounds(critical_high=f"1e9 + {inverse}"))
    points.append(Point(id="Derived", quantity="ratio", formula=inverse))
    site = structs.replace(dam.site, points=tuple(points), model=ModelSettings(regions="one", outlook_days=()))
    return site, Readings.of(channel, time, value, status).take(kept)


@pytest.fixture(scope="module")
def loaded(record):
    site, readings = record
    dam = Timeline(site, now=LIVE)
    dam.step(readings.take(readings.time < LIVE), history=True)
    dam.engine.command(EndHistory(site=site.id, id="history"), LIVE)
    dam.refit()
    dam.restart()
    return dam


def live(loaded, readings, random=None):
    """Yields the dam after each day. With `random`, days come in pieces, with the engine loaded again between them."""
    dam = copy.copy(loaded)
    dam.changes = []
    dam.restart()
    for day in range(LIVE // DAY, END // DAY):
        dam.wait((day + 1) * DAY - dam.now)
        today = readings.take(readings.time // DAY == day)
        for rows in np.split(np.arange(today.size), sorted(random.integers(0, 14, 2)) if random else []):
            dam.step(today.take(rows))
            if random and random.random() < 0.3:
                dam.reload()
        if day - LIVE // DAY in range(50, 54):
            dam.reject(dam.engine.site.points[7].id)
            dam.reject(None, "input_gap")
        dam.service_alarm(int(day - LIVE // DAY == 80), "No model can be fitted.")
        if day - LIVE // DAY in range(30, 170, 30):  # which would absorb the creep
            dam.refit()
        yield dam


@pytest.fixture(scope="module")
def whole(loaded, record):
    return list(live(loaded, record[1]))[-1].changes


@pytest.fixture(scope="module")
def in_pieces(loaded, record):
    return list(live(loaded, record[1], np.random.default_rng(0)))[-1].changes


@pytest.fixture(scope="module")
def in_alarm(loaded, record):
    """For each rule, the dam on the first day that it has an alarm of that rule, and that alarm."""
    found = {}
    for dam in live(loaded, record[1]):
        for rule in set(RULES) - found.keys():
            if alarms := of(rule, dam.engine.alarms.standing()):
                dam.reload()
                found[rule] = branch(dam), alarms[0]
    return found


def of(rule, changes):
    return [change for change in changes if (change.kind, change.advice) == (rule.kind, rule.advice)]


def with_channels(site, change):
    return structs.replace(site, loads=tuple(map(change, site.loads)), points=tuple(map(change, site.points)))


def branch(dam):
    dam = copy.copy(dam)
    dam.engine, dam.changes = None, []
    dam.reload()
    return dam


@for_each(RULES)
def test_an_alarm_is_raised_and_cleared_under_one_id(whole, rule):
    changes = of(rule, whole)
    assert changes, "give the record something that sets this rule off"
    life = [change for change in changes if change.id == changes[0].id]
    assert [change.state for change in life] == ["raised", *["changed"] * (len(life) - 2), "cleared"]
    assert [change.seq for change in life] == list(range(1, len(life) + 1))
    assert life[0].since <= life[0].time <= life[-1].time


@for_each(RULES)
def test_each_change_is_a_sentence_that_names_its_point(whole, rule):
    for change in of(rule, whole):
        assert re.fullmatch(r"[^\n]+[^.]\.", change.message) and not re.search(r"\b(nan|inf|None)\b", change.message)
        assert change.point in change.message if rule.of_channel else change.point is None


@for_each(RULES)
def test_batches_and_reloading_change_nothing(whole, in_pieces, rule):
    assert of(rule, in_pieces) == of(rule, whole)


@for_each(RULES)
def test_an_alarm_outlasts_a_restart_and_a_refit(in_alarm, rule):
    dam, alarm = in_alarm[rule]
    dam = branch(dam)
    dam.restart()
    dam.refit()
    assert alarm in dam.engine.alarms.standing()


@for_each([rule for rule in RULES if rule.of_channel])
def test_taking_the_point_out_of_service_ends_its_alarm(in_alarm, rule):
    dam, alarm = in_alarm[rule]
    dam = branch(dam)
    dam.act(TakeOutOfService, point=alarm.point)
    assert [(change.id, change.state) for change in of(rule, dam.changes)] == [(alarm.id, "cleared")]


@for_each([rule for rule in RULES if rule.of_channel])
def test_retiring_the_point_ends_its_alarm(in_alarm, rule):
    dam, alarm = in_alarm[rule]
    dam = branch(dam)
    site = dam.engine.site

    def goes(channel):  # a formula cannot outlast its input
        formulas = [channel.formula or "", *channel.limit.formulas.values()]
        return channel.id == alarm.point or any(quoted(alarm.point) in text for text in formulas)

    retired = with_channels(site, lambda each: structs.replace(each, retired=dam.now) if goes(each) else each)
    dam.command(Configure, config=retired)
    assert [(change.id, change.state) for change in of(rule, dam.changes)] == [(alarm.id, "cleared")]
    assert f"{alarm.point} is retired from" in of(rule, dam.changes)[0].message


@for_each(RULES)
def test_renaming_every_channel_keeps_the_alarm_and_leaves_no_old_id_stored(in_alarm, rule):
    dam, alarm = in_alarm[rule]
    dam = branch(dam)
    site = dam.engine.site
    renamed = with_channels(site, lambda each: structs.replace(each, id=f"{each.id}'", was=(each.id,)))
    assert dam.command(Configure, config=renamed).ok
    dam.reload()
    assert structs.replace(alarm, point=alarm.point and f"{alarm.point}'") in dam.engine.alarms.standing()
    assert not of(rule, dam.changes)
    ids = "|".join(each.id for each in site.points)  # a load's is an ordinary word
    for key, data in dam.stored.items():
        assert not re.search(f"/({ids})(/|$)", key)
        assert key == "doc/site" or not re.search(f'"({ids})"'.encode(), data), key


@for_each(RULES)
@pytest.mark.parametrize("age", [2, 100])
def test_an_alarm_is_left_as_it_is_by_a_correction_that_is_taken_back(in_alarm, record, rule, age):
    dam, alarm = in_alarm[rule]
    dam, readings = branch(dam), record[1]
    old = readings.take((readings.time // DAY == dam.now // DAY - age - 1) & (readings.status == Status.MEASURED))
    dam.step(Readings.join([old._replace(value=old.value + 1e-9), old]))
    dam.settle()
    if (rule.name, age) == ("drift", 100):  # those days are judged again by a later baseline, which may see it sooner
        (again,) = of(rule, dam.engine.alarms.standing())
        assert (again.id, again.level) == (alarm.id, alarm.level)
        assert again.time <= alarm.time
    else:
        assert alarm in dam.engine.alarms.standing()


def test_history_raises_nothing(record):
    site, readings = record
    dam = Timeline(site, now=END)
    dam.step(readings, history=True)
    assert dam.changes == []


@for_each(BUILT_IN)
def test_the_manual_has_its_kind_and_its_advice(rule):
    assert any(
        f"`{rule.kind}`" in line and rule.advice[:-1] in line for line in (DOCS / "alarms.md").read_text().splitlines()
    )


def test_a_new_rule_joins_a_site_that_was_stored_without_it(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rules, "__path__", WITH_TOY[:-1])
        dam = Timeline(site_of(point(limit=Bounds(warning_high=5))))
        dam.series(P=[-1, -2, 6])
    dam.restart()
    dam.series(P=[-30, -31])
    dam.act(Replace, point="P", since=dam.now)
    assert dam.told() == [
        "limit P raised warning",
        "limit P cleared",
        "negative P raised warning",
        "negative P cleared",
    ]
    assert (dam.changes[2].message, dam.changes[2].advice) == (
        "P reads -31 m, below zero again.",
        "Check the instrument's wiring.",
    )


def test_the_site_file_can_give_a_response_to_a_new_kind():
    site = parse_site(blocks("alarms.md", "toml")[0].replace("response =", "[alarms.response]\nnegative ="))
    dam = Timeline(site)
    dam.series(Drain4=[-1, -2])
    assert dam.last.kind == "negative" and dam.last.response.startswith("Check the water")
