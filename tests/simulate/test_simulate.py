import numpy as np
import pytest
from click.testing import CliRunner

from dammodels import hst
from damstream.cli import main
from damstream.clock import DAY, HOUR, YEAR
from damstream.engine.history import history_of
from damstream.errors import InputError
from damstream.intake.files import read_files
from damstream.simulate import END, KINDS, Fault, simulate
from damstream.site.file import load_site

HEALTHY = simulate(12, 3, 0, gaps=0)
POINT, ONSET = HEALTHY.site.points[0].id, END - 200 * DAY


def series(dam, channel):
    own = dam.readings.take(dam.readings.channel == dam.site.index[channel])
    return own.time, own.value


def run(*options):
    return CliRunner().invoke(main, ["simulate", "--points", "6", "--years", "1", *map(str, options)])


def test_a_seed_fixes_the_dam():
    np.testing.assert_equal(simulate(12, 3, 0, gaps=0), HEALTHY)
    assert not np.array_equal(simulate(12, 3, 1, gaps=0).readings.value, HEALTHY.readings.value)
    np.testing.assert_equal(HEALTHY.readings, HEALTHY.readings.in_time_order())
    assert HEALTHY.readings.time[-1] == END - DAY and not HEALTHY.faults


def test_the_papers_size_has_fifty_unequal_regions_of_mixed_quantities():
    dam = simulate(964, 0.1, 0)
    sizes = np.bincount(dam.regions)
    assert len(sizes) == 50 and sizes.max() > 3 * sizes.min()
    assert len({(region, point.quantity) for region, point in zip(dam.regions, dam.site.points, strict=True)}) > 75


@pytest.mark.parametrize(
    ("kind", "added"),
    [
        ("step", lambda days: 2.0 * (days >= 0)),
        ("drift", lambda days: 2.0 * np.clip(days / 90, 0, 1)),
        ("spike", lambda days: 2.0 * (days == 0)),
    ],
)
def test_a_fault_adds_its_size_from_its_onset_and_touches_nothing_else(kind, added):
    readings = simulate(12, 3, 0, gaps=0, faults=[Fault(kind, POINT, ONSET, 2.0)]).readings
    expected = added((readings.time - ONSET) / DAY) * (readings.channel == HEALTHY.site.index[POINT])
    np.testing.assert_allclose(readings.value - HEALTHY.readings.value, expected, atol=0.011)


def test_an_instrument_sticks_or_falls_silent_for_as_long_as_asked():
    time, value = series(simulate(12, 3, 0, faults=[Fault("stuck", POINT, ONSET)]), POINT)
    assert len(set(value[time >= ONSET])) == 1
    time, _ = series(simulate(12, 3, 0, gaps=0, faults=[Fault("silent", POINT, ONSET, days=20)]), POINT)
    assert set(series(HEALTHY, POINT)[0]) - set(time) == set(range(ONSET, ONSET + 20 * DAY, DAY))


def test_one_of_each_kind_goes_to_different_points_and_a_regional_fault_to_one_region():
    dam = simulate(30, 3, 0, faults=KINDS)
    assert {fault.kind for fault in dam.faults} == set(KINDS)
    assert len({fault.point for fault in dam.faults}) == len(dam.faults) == 9
    regional = [fault for fault in dam.faults if fault.kind == "regional"]
    assert len({(dam.regions[dam.site.index[fault.point] - 3], fault.onset) for fault in regional}) == 1


def test_a_flood_tops_the_record_by_the_share_asked_and_changes_nothing_before_it():
    dam = simulate(12, 3, 0, gaps=0, flood=0.1)
    time, level = series(dam, "level")
    earlier = level[time <= dam.flood_onset]
    assert (level.max() - earlier.max()) / np.ptp(earlier) == pytest.approx(0.1, abs=0.002)
    before = dam.readings.time <= dam.flood_onset
    np.testing.assert_equal(dam.readings.value[before], HEALTHY.readings.value[before])


def test_hourly_readings_are_of_the_same_dam_and_have_a_daily_cycle():
    hourly = simulate(12, 3, 0, gaps=0, every="1h")
    time, value = series(hourly, POINT)
    assert set(np.diff(time)) == {HOUR} and hourly.site == HEALTHY.site
    assert np.std(value[::24] - series(HEALTHY, POINT)[1]) < 1.5 * HEALTHY.noise[0]
    assert np.ptp(value.reshape(-1, 24).mean(axis=0)) > 0.02 * HEALTHY.spread[0]
    assert series(hourly, "rain")[1].sum() == pytest.approx(series(HEALTHY, "rain")[1].sum(), rel=0.02)


def test_the_share_of_gaps_is_as_asked():
    kept = np.count_nonzero(simulate(30, 3, 0, gaps=0.1).readings.channel >= 3) / (30 * 3 * 365)
    assert kept == pytest.approx(0.9, abs=0.015)


def test_the_standard_model_sees_the_trend_but_is_not_the_dams_model():
    dam = simulate(30, 10, 0, gaps=0)
    history = history_of(dam.site, dam.readings)
    terms = hst.design_at(history.loads, history.daily.moments, "arch")[:, :-2]
    terms = np.column_stack([terms, history.daily.moments.time * DAY / YEAR])
    values = history.daily.value.reshape(30, -1).T
    coefficients = np.linalg.lstsq(terms, values)[0]
    assert np.corrcoef(coefficients[-1] / dam.spread, dam.trend / dam.spread)[0, 1] > 0.9
    assert np.median((values - terms @ coefficients).std(axis=0) / dam.noise) > 1.3  # 1 if it were


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": 0}, "number of points"),
        ({"years": float("nan")}, "number of years"),
        ({"seed": -1}, "seed"),
        ({"every": "36h"}, "whole days"),
        ({"points": 964, "every": "1s"}, "the limit is"),
        ({"faults": ["crack"]}, "not a kind of fault"),
        ({"faults": [Fault("step", "nowhere")]}, "no point"),
        ({"faults": [Fault("step", onset=0)]}, "outside the simulated record"),
    ],
)
def test_wrong_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"points": 6, "years": 1, "seed": 0, **options})


def test_the_files_read_back_as_the_same_dam(tmp_path):
    assert run("--seed", 3, "--every", "6h", "--fault", "all", "--out", tmp_path).exit_code == 0
    dam, site = simulate(6, 1, 3, every="6h", faults=KINDS), load_site(tmp_path / "site.toml")
    assert site == dam.site
    np.testing.assert_equal(read_files(site, [tmp_path / "readings.csv"]).readings, dam.readings)
    truth = [f"{point.id},{region}" for point, region in zip(site.points, dam.regions, strict=True)]
    assert (tmp_path / "truth.csv").read_text().split() == ["point,region", *truth]
    assert len((tmp_path / "faults.csv").read_text().split()) == 1 + len(dam.faults)


def test_a_real_dams_files_are_not_overwritten(tmp_path):
    (tmp_path / "readings.csv").write_text("twenty years of work")
    result = run("--out", tmp_path)
    assert result.exit_code == 2 and "would be lost" in result.output
    assert (tmp_path / "readings.csv").read_text() == "twenty years of work"
    assert run("--out", tmp_path, "--force").exit_code == run("--out", tmp_path).exit_code == 0
