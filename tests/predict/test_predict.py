import io
import shlex
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from dammodels.forecast.forecaster import STATE_WIDTH
from damstream.cli import main
from damstream.clock import DAY, HOUR, YEAR
from damstream.engine.history import history_of
from damstream.errors import InputError
from damstream.predict import fitted, predict, what_if
from damstream.simulate import END, simulate
from damstream.simulate.files import write_simulation
from damstream.types import flags
from tests.pages import blocks, commands


def split(dam, end):
    later = dam.readings.take(dam.readings.time >= end)
    of_loads = later.channel < len(dam.site.loads)
    return dam.readings.take(dam.readings.time < end), later.take(of_loads), later.take(~of_loads)


def inside(prediction, site, readings):
    at = prediction.time.searchsorted(readings.time), readings.channel - len(site.loads)
    return (prediction.lower[at] <= readings.value) & (readings.value <= prediction.upper[at])


@pytest.fixture(scope="module")
def dam():
    return simulate(8, 4, 7)


@pytest.fixture
def run(dam, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_simulation(dam, tmp_path)
    return lambda options: CliRunner().invoke(main, ["predict", "site.toml", "readings.csv", *shlex.split(options)])


def test_the_loads_continue_the_records_lags_as_the_service_would(dam):
    record, loads, readings = split(dam, END - YEAR)
    prediction = predict(dam.site, record, loads)

    whole, model = history_of(dam.site, dam.readings), fitted(dam.site, history_of(dam.site, record))
    served = model.expect(model.lags(whole.loads), whole.daily.moments).expected
    times, ours, theirs = np.intersect1d(prediction.time, np.round(whole.daily.moments.time * DAY), return_indices=True)
    assert len(times) > 300
    assert prediction.expected[ours] == pytest.approx(served[theirs], abs=1e-3)
    assert inside(prediction, dam.site, readings).mean() > 0.9


def test_a_record_flood_stays_in_a_flagged_band():
    dam = simulate(12, 4, 7, flood=0.1)
    record, loads, readings = split(dam, dam.flood_onset)
    prediction = predict(dam.site, record, loads)
    assert inside(prediction, dam.site, readings).mean() >= 0.9
    assert (prediction.flags & flags.EXTRAPOLATED).any(axis=0).all()


def test_hourly_readings_get_their_daily_cycle():
    dam = simulate(6, 1.5, 7, every="1h", gaps=0)
    cycle = (
        np.sin(2 * np.pi * (dam.readings.time % DAY) / DAY) * np.append(np.zeros(3), dam.spread)[dam.readings.channel]
    )
    dam = dam._replace(readings=dam.readings._replace(value=dam.readings.value + cycle))
    record, _, readings = split(dam, END - 5 * DAY)
    whole, model = history_of(dam.site, dam.readings), fitted(dam.site, history_of(dam.site, record))
    recent, state = whole.recent.where(whole.recent.time >= END / DAY - 5), np.zeros((6, STATE_WIDTH))
    track = np.ones(readings.size, bool)

    scores = model.score(
        model.lags(whole.loads), recent.moments, recent.moment, recent.point, recent.value, track, state
    )

    spread = dam.spread[recent.point]
    assert np.std((recent.value - scores.expected) / spread) < 0.15
    assert np.std((recent.value - scores.predicted) / spread) < 0.07
    assert np.mean(np.abs(recent.value - scores.expected) < 1.96 * scores.sd) > 0.95


def test_a_what_if_moves_with_the_level_and_owns_up_to_the_unknown_weather(dam):
    low, high = (what_if(dam.site, dam.readings, level, END + 7 * DAY + HOUR) for level in (1085, 1105))
    heads = [point.quantity == "piezometric_level" for point in dam.site.points]
    assert high.time.tolist() == [END + 7 * DAY + HOUR]
    assert any(heads)
    assert (high.expected > low.expected)[0, heads].all()
    assert (high.flags & flags.OLD_LOAD).all()


def test_a_what_if_needs_a_level(dam):
    site = msgspec.structs.replace(
        dam.site, loads=tuple(msgspec.structs.replace(load, role=load.id) for load in dam.site.loads)
    )
    with pytest.raises(InputError, match="has no reservoir level"):
        what_if(site, dam.readings, 236, END + DAY)


def test_the_command_writes_every_point_at_each_time_of_the_loads_file(dam, run):
    Path("loads.csv").write_text(f"time,{dam.site.loads[0].id}\n2025-01-05,9000\n2025-03-01,\n2025-02-01T06:00Z,1100\n")
    result = run("--loads loads.csv --out out.csv")
    table = pd.read_csv("out.csv")
    assert result.exit_code == 0
    assert list(table.columns) == ["time", "point", "expected", "lower", "upper", "flags"]
    assert table.time.value_counts().to_dict() == {"2025-01-05T00:00:00Z": 8, "2025-02-01T06:00:00Z": 8}
    assert ((table.lower < table.expected) & (table.expected < table.upper)).all()
    assert "8 of 8 points are predicted under loads outside" in result.stderr


def test_at_and_in_say_the_same(dam, run):
    at = np.datetime64(int(dam.readings.time.max()) + 7 * DAY, "us")
    assert run("--level 1100 --in 7d").stdout == run(f"--level 1100 --at {at}Z").stdout
    assert len(pd.read_csv(io.StringIO(run("--level 1100 --in 7d").stdout))) == 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "give either --loads"),
        ("--level 236", "give either --loads"),
        ("--level 236 --in 7d --loads readings.csv", "give either --loads"),
        ("--level nan --in 7d", "not a finite number"),
        ("--level 236 --in soon", "not a duration"),
        ("--level 236 --in 900y", "must be in the 50 years after"),
        ("--level 236 --at 2001-01-01", "must be in the 50 years after"),
        ("--level 236 --at Tuesday", "is not a time"),
        ("--level 236 --in 7d --out readings.csv", "would be overwritten"),
        ("--level 236 --in 7d --out missing/out.csv", "cannot write"),
        ("--loads missing.csv", "missing.csv"),
    ],
)
def test_bad_input_is_refused_with_its_cause(run, options, cause):
    result = run(options)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_a_record_too_short_or_loads_too_far_off_are_refused(dam):
    record, loads, _ = split(dam, END - 3 * DAY)
    with pytest.raises(InputError, match="too short to fit"):
        predict(dam.site, dam.readings.take(dam.readings.time > END - 3 * DAY), loads)
    with pytest.raises(InputError, match="more than 50 years from"):
        predict(dam.site, record, loads._replace(time=loads.time + 60 * YEAR))


def test_the_docs_examples_run(run):
    Path("loads.csv").write_text(*blocks("forecasts.md", "csv"))
    assert [CliRunner().invoke(main, command).exit_code for command in commands("forecasts.md")] == [0, 0]
