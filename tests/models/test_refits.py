"""A refit takes much over from the fit before it. It must stay as good as a fit from nothing, whatever has changed."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

from dammodels.flags import EXTRAPOLATED
from dammodels.forecast.forecaster import Forecaster
from tests.models.dam import NOISE, START, Dam

END = 1095


def fit(dam, end, previous=None, **facts):
    facts = {"baseline_until": np.full(dam.values.shape[1], START + end - 365.0), **facts}
    stored = previous and Forecaster.from_tensors(load(save(previous.tensors())))
    return dam.fit(end, previous=stored, **facts)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def wandering(years, points):
    dam = Dam.of(years, points)
    dam.values[:] += np.random.default_rng(1).normal(0, NOISE / 8, dam.values.shape).cumsum(axis=0)
    return dam


def test_ten_years_of_monthly_refits_stay_with_a_fit_from_nothing():
    dam, model, apart, errors, bands = wandering(10.2, 4), None, [], [], []
    for end in range(30, 3660, 30):
        model = fit(dam, end, model)
        if end > 730 and end % 210 == 0:
            month = slice(end, end + 30)
            fresh = fit(dam, end)
            warm, cold = dam.expect(model, month), dam.expect(fresh, month)
            apart.append(
                [(warm.expected - cold.expected) / cold.sd, (warm.baseline - cold.baseline) / cold.baseline_sd]
            )
            predicted = (dam.track(each, np.arange(end, end + 30)).predicted for each in (model, fresh))
            errors.append([[dam.values[month] - each.expected for each in (warm, cold)]])
            errors[-1].append([dam.values[month] - each.reshape(30, -1) for each in predicted])
            bands.append([warm.sd / cold.sd, warm.baseline_sd / cold.baseline_sd])
    for years in np.array_split(apart, 2):  # in standard deviations, and no more in the later years than in the earlier
        assert np.abs(years).mean(axis=(0, 2, 3)).max() < 0.4
    for warm, cold in np.moveaxis(errors, 0, 2):
        assert rms(warm) < 1.1 * rms(cold)
    assert np.mean(bands, axis=(0, 2, 3)) == pytest.approx([1, 1], abs=0.1)


@pytest.fixture(scope="module")
def before():
    return fit(wandering(4, 4), END - 30)


@pytest.fixture
def dam():
    return wandering(4, 4)


def refitted(model, before):
    return model.tuning["day"] > before.tuning["day"]


def test_points_take_turns_and_the_others_follow_their_offsets(dam, before):
    unmoved, month = fit(dam, END, before), slice(END, END + 30)
    dam.values[END - 30 :] += NOISE / 2
    model = fit(dam, END, before)
    assert refitted(unmoved, before).tolist() == [True, False, False, False]
    assert not refitted(model, before)[2:].any()
    assert rms(dam.error(model, month)) < 1.1 * rms(dam.error(fit(dam, END), month))
    moved = dam.expect(model, month).expected - dam.expect(unmoved, month).expected
    assert moved[:, 2:].mean(axis=0) == pytest.approx(NOISE / 2, rel=0.3)
    assert np.array_equal(dam.expect(fit(dam, END, before)), dam.expect(model), equal_nan=True)


@pytest.mark.parametrize("change", ["corrected", "voided", "recalibrated", "load", "break"])
def test_any_change_to_the_past_gives_a_fit_from_nothing(dam, before, change):
    facts = {}
    match change:
        case "corrected":
            dam.values[100] += 0.01
        case "voided":
            dam.values[100] = np.nan
        case "recalibrated":
            dam.values[:] *= 2
        case "load":
            dam.loads[100, 1] += 1
        case "break":
            facts["breaks"] = [np.array([START + 100.0])] * 4
    assert np.array_equal(fit(dam, END, before, **facts).coefficients, fit(dam, END, **facts).coefficients)


def test_new_levels_and_bad_forecasts_are_fitted_at_once(dam, before):
    dam.values[END - 30 :] += 10 * NOISE
    assert refitted(fit(dam, END, before), before).all()

    dam = wandering(4, 4)
    dam.loads[END - 5, 0] = dam.loads[:END, 0].max() + 1.5
    day = slice(END - 5, END - 4)
    assert (dam.expect(before, day).flags & EXTRAPOLATED).all()
    assert not (dam.expect(fit(dam, END, before), day).flags & EXTRAPOLATED).any()


def test_a_baseline_that_is_held_back_forgets_the_later_rows(dam, before):
    until = np.full(4, START + 400.0)
    warm, cold = (dam.expect(fit(dam, END, each, baseline_until=until)) for each in (before, None))
    assert warm.baseline_sd == pytest.approx(cold.baseline_sd, rel=0.1)
    assert np.abs((warm.baseline - cold.baseline) / cold.baseline_sd).max() < 0.2


def test_a_point_whose_readings_have_left_the_window_loses_its_model():
    dam = wandering(11, 2)
    dam.values[400:, 1] = np.nan
    model = fit(dam, 3900)
    dam.values[:398] = np.nan
    for end in (3901, 3902):
        model = fit(dam, end, model)
        assert model.fitted.tolist() == [True, False]


def test_a_model_stored_by_0_1_0_is_the_start_of_a_refit():
    dam = Dam.of(points=2)
    stored = Forecaster.from_tensors(load(Path(__file__).with_name("model-0.1.0.safetensors").read_bytes()))
    warm, cold = dam.fit(previous=stored), dam.fit()
    assert not np.array_equal(warm.coefficients, cold.coefficients)
    assert dam.error(warm) == pytest.approx(dam.error(cold), rel=0.05)
