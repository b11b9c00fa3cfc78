import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

from dammodels.design.basis import GrowingLags
from dammodels.flags import EXTRAPOLATED, OLD_LOAD
from dammodels.forecast.forecaster import STATE_WIDTH, Forecaster
from tests.models.dam import NOISE, START, Dam

END = 3 * 365
LIVE = np.arange(END, END + 365)


@pytest.fixture(scope="module")
def model():
    return Dam.of(points=3).fit()


@pytest.fixture
def dam():
    return Dam.of(points=3)


def test_cutting_the_readings_into_calls_changes_no_bit(dam, model):
    dam.loads[END + 20 : END + 40] = np.nan
    state = np.zeros((3, STATE_WIDTH))
    pieces = [dam.track(model, days, state) for days in np.split(LIVE, [1, 2, 30, 40, 41])]
    assert np.array_equal(np.concatenate(pieces, axis=1), dam.track(model, LIVE))


def test_no_forecast_depends_on_its_own_reading_or_on_anything_later(dam, model):
    dam.loads[END + 80 : END + 120, 0] = np.nan
    cut = Dam(dam.loads[: END + 101], dam.values[: END + 101].copy())
    cut.values[-1] += 5
    assert np.array_equal(np.array(dam.track(model, LIVE))[:, : 3 * 101], cut.track(model, LIVE[:101]))


def test_predicted_ignores_a_gross_error_and_follows_a_step_while_expected_stays(dam, model):
    calm = dam.track(model, LIVE)
    dam.values[END + 100] += 50
    dam.values[END + 200 :] += 5
    scores = dam.track(model, LIVE)
    miss = np.abs(dam.values[LIVE] - scores.predicted.reshape(-1, 3)).max(axis=1)
    assert np.array_equal(scores.expected, calm.expected)
    assert max(miss[102:200].max(), miss[203:].max()) < 8 * NOISE


def test_both_bands_hold(dam, model):
    scores, value = dam.track(model, LIVE), dam.values[LIVE].ravel()
    assert np.mean(np.abs(value - scores.expected) < 1.96 * scores.sd) > 0.93
    assert scores.sd.mean() < 2 * NOISE
    assert 0.92 < np.mean(np.abs(value - scores.predicted) < 1.96 * scores.step_sd) < 0.99


def test_an_untracked_reading_leaves_the_filter_alone(dam, model):
    state, one = np.zeros((3, STATE_WIDTH)), np.zeros(1, int)
    scores = model.score(model.lags(dam.daily()), dam.moments([END]), one, one, np.ones(1), one > 0, state)
    assert np.isnan(scores.predicted).all()
    assert not state.any()


def test_a_level_that_stops_widens_the_band_and_is_flagged_once_overdue(dam, model):
    read = dam.expect(model, LIVE)
    dam.loads[END + 100 : END + 160, 0] = np.nan
    unread = dam.expect(model, LIVE)
    assert np.flatnonzero(unread.flags[:, 0] & OLD_LOAD).tolist() == list(range(103, 160))
    assert (unread.sd[150] > 4 * read.sd[150]).all()
    assert (unread.sd[162] > read.sd[162]).all()  # the lags are still in doubt
    assert np.mean(np.abs(dam.values[LIVE] - unread.expected)[100:200] < 1.96 * unread.sd[100:200]) > 0.85


def test_a_level_read_weekly_is_not_old(dam):
    dam.loads[np.arange(len(dam.loads)) % 7 > 0, 0] = np.nan
    assert not (dam.expect(dam.fit()).flags & OLD_LOAD).any()


def test_beyond_the_fitted_levels_the_curve_goes_on_straight_with_a_wider_flagged_band(dam, model):
    top, span, scores = dam.loads[:END, 0].max(), np.ptp(dam.loads[:END, 0]), []
    for share in (-0.2, 0.1, 0.5, 0.9):
        dam.loads[END : END + 30, 0] = top + share * span
        scores.append(np.array(dam.expect(model, [END + 29]))[:, 0, 0])
    expected, sd, *_, flags = np.transpose(scores)
    assert (flags.astype(int) & EXTRAPOLATED).tolist() == [0, 1, 1, 1]
    assert (np.diff(expected) > 0).all()
    assert (np.diff(sd) > 0).all()
    assert expected[3] - expected[2] == pytest.approx(expected[2] - expected[1], rel=0.05)


def test_record_rain_saturates_and_is_flagged(dam, model):
    dry = dam.expect(model, [END + 6])
    dam.loads[END : END + 7, 2] = 40
    wet = dam.expect(model, [END + 6])
    assert (wet.flags & EXTRAPOLATED).all()
    assert (wet.expected > dry.expected).all()
    assert (wet.sd > 2 * dry.sd).all()


def test_the_parts_sum_to_expected_and_each_follows_its_cause(dam, model):
    parts = model.parts(model.lags(dam.daily()), dam.moments(LIVE), 1)
    assert sum(parts.values()) == pytest.approx(dam.expect(model, LIVE).expected[:, 1])
    assert np.corrcoef(parts["hydrostatic"], dam.loads[LIVE, 0])[0, 1] > 0.9
    assert np.corrcoef(parts["thermal"], dam.loads[LIVE, 1])[0, 1] < -0.7
    assert parts["rain"].std() > NOISE > parts["irreversible"].std()


def test_the_outlook_includes_the_loads_uncertainty_unless_they_are_planned(dam, model):
    lags, horizons, state = model.lags(dam.daily()), np.array([1.0, 7, 30]), np.zeros((3, STATE_WIDTH))
    dam.track(model, np.arange(END - 64, END), state)
    guessed, wide = model.outlook(lags, START + END, horizons, None, state)
    planned, narrow = model.outlook(lags, START + END, horizons, dam.loads[END : END + 31], state)
    truth = dam.values[END + horizons.astype(int)].T
    assert (np.diff(wide) > 0).all()
    assert (narrow[:, -1] < wide[:, -1] / 4).all()
    assert (np.abs(planned - truth) < 3 * narrow).all()
    unseen = model.outlook(model.lags(dam.daily(END)), START + END, horizons, None, state)
    assert np.array_equal(unseen, (guessed, wide))


def test_the_outlooks_band_holds_at_each_horizon(dam, model):
    lags, horizons, state, inside = model.lags(dam.daily()), np.array([1, 7, 30]), np.zeros((3, STATE_WIDTH)), []
    for day in range(END, END + 335, 5):
        dam.track(model, np.arange(day - 5, day), state)
        value, sd = model.outlook(lags, START + day, horizons, None, state)
        inside.append(np.abs(dam.values[day + horizons].T - value) < 1.96 * sd)
    assert np.mean(inside, axis=(0, 1)).min() > 0.8  # a year holds only a dozen independent months


def test_a_model_survives_as_plain_tensors(dam, model):
    restored = Forecaster.from_tensors(load(save(model.tensors())))
    assert np.array_equal(dam.track(restored, LIVE), dam.track(model, LIVE))


def test_scoring_imports_nothing_heavy():
    heavy = {"torch", "sklearn", "scipy.linalg", "polars"}
    check = f"import sys, dammodels.forecast.forecaster; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_model_and_a_filter_state_stored_by_0_1_0_go_on_as_they_did_there():
    """The file has 0.1.0's fit of this dam, its filters just after an outlier, and what it went on to forecast."""
    stored, dam = load(Path(__file__).with_name("model-0.1.0.safetensors").read_bytes()), Dam.of(points=2)
    model, state = Forecaster.from_tensors(stored), stored["state"].copy()
    assert np.array(dam.track(model, np.arange(1111, 1116), state)) == pytest.approx(stored["scores"], rel=1e-9)
    outlook = model.outlook(model.lags(dam.daily()), START + 1116, np.array([1.0, 30]), None, state)
    assert np.array(outlook) == pytest.approx(stored["outlook"], rel=1e-9)


def test_lags_that_grow_day_by_day_equal_those_worked_out_at_once(dam, model):
    rng, daily = np.random.default_rng(0), dam.loads[:400].copy()
    daily[rng.random(daily.shape) < 0.3] = np.nan
    daily[100:140], daily[200:203, 0] = np.nan, dam.loads[200:203, 0] + [0, 3 * np.ptp(dam.loads[:, 0]), 0]  # a spike
    whole, growing = model.lags(dam.daily()._replace(daily=daily)), GrowingLags(model.basis, START, START + 400)
    for days in np.split(daily, [0, *range(1, 300), 350]):
        growing.extend(days)
    assert all(map(np.array_equal, growing.lags, whole))
    with pytest.raises(ValueError, match="the lags end"):
        growing.extend(daily[:1])
