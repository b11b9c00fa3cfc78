import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dammodels.flags import UNFITTED, YOUNG
from tests.models.dam import NOISE, ROLES, START, Dam


@pytest.fixture
def dam():
    return Dam.of()


def test_lagged_and_curved_responses_are_learned_far_better_than_by_equation_5(dam):
    model = dam.fit()
    assert dam.error(model) < 1.4 * NOISE < dam.error(dam.fit(pipeline="paper")) / 2
    assert model.rmse < model.hst_rmse / 2


def test_gross_errors_do_not_spoil_the_model_or_its_band(dam):
    clean = dam.expect(dam.fit())
    dam.values[[0, 200, 201, 640, -380, -366], 0] = -9999, 1e12, 1e12, 0, 130, 90
    spoiled = dam.expect(dam.fit())
    assert np.abs(spoiled.expected - clean.expected).max() < 2 * NOISE
    assert (spoiled.sd < 1.5 * clean.sd).all()


@pytest.mark.parametrize(("load", "wrong"), [(0, 0.0), (0, 1890.0), (1, 999.0), (2, 9999.0)])
def test_a_gross_error_in_a_load_does_not_spoil_the_model(dam, load, wrong):
    dam.loads[[300, -390], load] = wrong
    assert dam.error(dam.fit()) < 1.6 * NOISE


def test_an_unreported_step_in_the_past_does_not_bias_the_model(dam):
    dam.values[:500] += 3
    assert dam.error(dam.fit()) < 1.6 * NOISE


def test_a_break_frees_the_offset_at_once_and_parts_explain_both_sides(dam):
    dam.values[-368:] += 500
    model = dam.fit(breaks=[np.array([START + len(dam.values) - 368.0])], baseline_until=np.array([START + 700.0]))
    assert dam.error(model) < 2 * NOISE
    assert np.abs(dam.expect(model).baseline - dam.values[-365:]).mean() < 2 * NOISE
    days = np.arange(400, len(dam.values))
    parts = model.parts(model.lags(dam.daily()), dam.moments(days), 0)
    assert np.abs(sum(parts.values()) - dam.values[days, 0]).max() < 10 * NOISE


def test_with_nothing_read_since_a_break_the_band_claims_nothing(dam):
    scores = dam.expect(dam.fit(breaks=[np.array([START + len(dam.values) - 365.5])]))
    assert (scores.sd > 5 * dam.values.std()).all()
    assert (scores.flags & YOUNG).all()


def test_the_baseline_does_not_learn_a_drift(dam):
    dam.values[-730:, 0] += np.linspace(0, 2, 730)
    scores = dam.expect(dam.fit(baseline_until=np.array([START + 730.0])), slice(-365, -355))
    assert np.abs(dam.values[-365:-355] - scores.expected).mean() < 3 * NOISE
    assert ((dam.values[-365:-355] - scores.baseline) / scores.baseline_sd).min() > 5


def test_a_planted_trend_is_recovered_inside_its_interval():
    dam, planted = Dam.of(points=20), np.linspace(-0.3, 0.3, 20)
    dam.values[:] += planted * np.arange(len(dam.values))[:, None] / 365.25
    model = dam.fit()
    assert np.mean(np.abs(model.trend - planted) < 1.96 * model.trend_sd) >= 0.85
    assert model.trend_sd.max() < 0.05


def test_a_young_point_borrows_from_its_region_only():
    dam = Dam.of(points=8)
    dam.values[: -365 - 90, 0] = np.nan
    pooled, alone = dam.fit(), dam.fit(region=np.array([1, *[0] * 7]))
    assert dam.error(pooled)[0] < dam.error(alone)[0] / 2
    assert dam.error(dam.fit(quantity=["flow", *["displacement"] * 7]))[0] == dam.error(alone)[0]
    assert (dam.expect(pooled).flags & YOUNG > 0).all(axis=0).tolist() == [True, *[False] * 7]


@pytest.mark.parametrize("broken", [lambda v: 1e4 * np.sin(np.arange(len(v)) ** 2), lambda v: 0 * v, lambda v: -30 * v])
def test_a_broken_sensor_does_not_spoil_its_neighbours(broken):
    dam = Dam.of(points=5)
    sound = dam.error(dam.fit())
    dam.values[:, 0] = broken(dam.values[:, 0])
    assert (dam.error(dam.fit()) / sound)[1:].max() < 1.05


def test_a_constant_series_has_a_band_of_its_resolution(dam):
    dam.values[:] = 930.25
    for resolution, given_as in (0.01, np.nan), (0.5, 0.5):
        scores = dam.expect(dam.fit(resolution=np.array([given_as])))
        assert scores.expected == pytest.approx(np.full((365, 1), 930.25))
        assert resolution < 1.96 * scores.sd.min() <= 1.96 * scores.sd.max() < 4 * resolution


def test_a_point_with_too_few_readings_has_no_model():
    dam = Dam.of(points=2)
    dam.values[4:, 0] = np.nan
    scores = dam.expect(dam.fit())
    assert np.isnan(scores.expected[:, 0]).all()
    assert (scores.flags == UNFITTED).all(axis=0).tolist() == [True, False]
    assert not dam.fit(0).fitted.any()


@settings(max_examples=60)
@given(
    days=st.sampled_from([5, 6, 12, 40, 200, 800]),
    every=st.sampled_from([1, 1, 7, 30]),
    roles=st.lists(st.sampled_from([*ROLES, "tailwater_level"]), unique=True),
    loads=st.sampled_from(["whole", "gappy", "constant", "unread", "late"]),
    unit=st.sampled_from([0, 1e-9, 1, 1e9]),
    breaks=st.lists(st.floats(0, 1.1), max_size=3),
    pipeline=st.sampled_from(["default", "default", "paper"]),
)
def test_any_record_gives_finite_forecasts(days, every, roles, loads, unit, breaks, pipeline):
    whole = Dam.of(years=3, points=3)
    dam = Dam(whole.loads[:, [min((*ROLES, role).index(role), 2) for role in roles]], unit * whole.values, tuple(roles))
    day = np.arange(len(dam.loads))
    dam.values[day % every > 0] = np.nan
    dam.loads[{"gappy": day % 97 > 20, "unread": day >= 0, "late": day < days - 2}.get(loads, day < 0)] = np.nan
    if loads == "constant":
        dam.loads[:] = 3.0
    facts = {"breaks": [START + days * np.array(breaks)] * 3, "baseline_until": np.full(3, START + days / 2)}

    model = dam.fit(days, pipeline, dam.fit(days // 2, pipeline), **facts)

    assert pipeline == "paper" or days < 10 * every or model.fitted.all()
    if model.fitted.all():
        scores = dam.track(model, day[days:])
        assert np.isfinite(scores).all()
        assert min(scores.sd.min(), scores.step_sd.min(), scores.baseline_sd.min()) > 0
