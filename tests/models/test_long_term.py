"""What points do over the years: creep, steps, and rain on wet or dry ground."""

import numpy as np
import pytest
from safetensors.numpy import load, save

from dammodels.forecast.forecaster import Forecaster
from tests.models.dam import NOISE, Dam

YEARS = np.arange(5 * 365)[:, None] / 365.25


def line(dam, model, end):
    return model.parts(model.lags(dam.daily()), dam.moments(np.arange(end)), 0)["irreversible"]


@pytest.mark.parametrize(
    "creep",
    [10 * YEARS, 10 * (YEARS + np.sin(2 * np.pi * YEARS) / 7), 40 * np.log1p(YEARS)],
    ids=["steady", "stepwise", "slowing"],
)
def test_creep_is_carried_on(creep):
    dam = Dam.of(5)
    dam.values[:] += creep + np.random.default_rng(0).normal(0, 0.05, creep.shape).cumsum(axis=0)
    dam.values[np.arange(len(creep)) % 30 > 0] = np.nan
    assert dam.error(dam.fit()) < 0.4 * np.sqrt(np.mean((creep[-365:] - creep[-366]) ** 2))


def test_an_offset_that_has_always_faded_is_not_carried_on():
    dam = Dam.of(8)
    spells = np.repeat(np.random.default_rng(0).normal(0, 0.3, len(dam.values) // 40), 40)
    spells[-405:-365], spells[-365:] = 0.7, 0.0
    dam.values[:, 0] += spells
    assert dam.error(dam.fit(), slice(-180, None)) < 0.7 / 2.5


def test_rain_counts_for_more_on_wet_ground():
    dam, stored, head = Dam.of(6), 0.0, 0.0
    for day, (_, air, rain) in enumerate(dam.loads):
        stored = max(stored + rain - max(air, 0) / 4, 0.0)
        head, stored = 0.95 * head + max(stored - 100, 0.0), min(stored, 100.0)
        dam.values[day] = head
    model, moments = dam.fit(), dam.moments(np.arange(len(dam.loads)))

    def rise(day):
        storm = dam.copy()
        storm.loads[day, 2] += 20
        return np.max(
            model.expect(model.lags(storm.daily()), moments).expected - dam.expect(model, slice(None)).expected
        )

    late_winter, late_summer = 4 * 365 + 190, 5 * 365 + 10
    assert rise(late_winter) > 2 * rise(late_summer)


def test_the_stated_trend_is_the_slope_of_its_line_and_a_new_zero_is_a_step_in_it():
    dam = Dam.of(5)
    dam.values[:] += 0.1 * YEARS
    dam.values[803:] -= 5
    model = dam.fit()
    assert model.trend == pytest.approx(0.1, abs=1.96 * model.trend_sd[0])
    assert 1.96 * model.trend_sd < 0.1
    drawn = line(dam, model, 4 * 365)
    moves = np.diff(drawn)
    stepped = np.abs(moves - model.trend / 365.25) > 1e-9
    assert set(np.flatnonzero(stepped)) <= set(range(790, 815))
    assert moves[stepped].sum() == pytest.approx(-5, abs=4 * NOISE)


def test_the_line_lies_among_the_readings_and_stays_there_when_only_the_offset_is_refitted():
    dam = Dam.of(5)
    dam.values[:] += 0.1 * YEARS + 0.2 * np.sin(2 * YEARS)
    before = Forecaster.from_tensors(load(save(dam.fit(1445).tensors())))
    after = dam.fit(1475, previous=before)
    assert after.tuning["day"] == before.tuning["day"]
    for model in before, after:
        parts = model.parts(model.lags(dam.daily()), dam.moments(np.arange(1445)), 0)
        assert np.median(dam.values[:1445, 0] - sum(parts.values())) == pytest.approx(0, abs=NOISE / 5)
