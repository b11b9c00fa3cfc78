import numpy as np
import pytest

from dammodels.regions import tsda
from dammodels.regions.features import encode, features, most_similar, scaled_position
from dammodels.regions.series import prepare, window
from tests.regions.dams import history, plain, simulated

START = tsda.untrained((8, 8))


def waves(rng):
    clean = np.sqrt(2) * np.sin(np.linspace(0, 2 * np.pi, 64) + rng.uniform(0, 2 * np.pi, (64, 1)))
    return clean, np.ones(clean.shape, bool)


def test_fifteen_numbers_give_back_a_new_series_with_less_noise():
    rng = np.random.default_rng(0)
    network = tsda.train(START, *waves(rng), steps=300, noise=0.4)
    clean, _ = waves(rng)
    code = network.encode(clean + rng.normal(0, 0.4, clean.shape))
    assert code.shape == (64, 15)
    assert np.std(network.decode(code) - clean) < 0.2


def test_gaps_are_not_learned_as_zeros():
    rng = np.random.default_rng(0)
    seen = rng.random((32, 64)) < 0.5
    values = 1.0 * seen
    network = tsda.train(START, values, seen, steps=150)
    assert network.decode(network.encode(values))[~seen].mean() == pytest.approx(1, abs=0.1)


def test_codes_lie_as_far_apart_as_their_series():
    series = prepare(plain(30)[0].readings)
    code = encode(series)[0]
    apart = np.sqrt(((series.values - series.values[0]) ** 2).mean(axis=1))
    np.testing.assert_allclose(np.linalg.norm(code - code[0], axis=1), apart, atol=0.12)


def test_the_most_similar_sensors_are_those_of_the_same_family():
    survey, truth = plain()
    others, cosines = zip(*most_similar(prepare(survey.readings), 4), strict=True)
    assert set(others[:5]) == set(np.flatnonzero(truth == truth[4])) - {4}
    assert cosines[4] > 0.99 and abs(cosines[5]) < 0.1  # the families' shapes are orthogonal


def test_a_long_gap_does_not_change_a_series_scale():
    readings = plain()[0].readings
    whole = prepare(readings).values[0]
    readings[0, 50:130] = np.nan  # the whole crest of its wave
    assert np.std(prepare(readings).values[0] - whole) < 0.06


def test_a_gross_error_does_not_flatten_a_series():
    readings = plain()[0].readings
    whole = prepare(readings).values[0]
    readings[0, 200] = -99999
    assert np.corrcoef(prepare(readings).values[0], whole)[0, 1] > 0.98


@pytest.mark.parametrize(("every", "steps"), [("1d", 384), ("7d", 55), ("30d", 52)])
def test_the_window_lengthens_for_rare_readings(every, steps):
    assert window(history(simulated(6, 6, 0, every=every)).daily).shape == (6, steps)


def test_scaled_positions_keep_their_order_through_zero_at_survey_coordinates():
    along = np.array([-200, -1, -0.5, 0, 0.5, 1, 200])
    scaled = scaled_position(np.column_stack([along + 4_500_000, 0 * along, 0 * along + 1880]))
    assert (np.diff(scaled[:, 0]) > 0).all() and not scaled[:, 1:].any()
    assert scaled[[0, 3, 6], 0].tolist() == [-1, 0, 1]


def test_type_and_importance_set_otherwise_equal_points_apart():
    joined = features(np.zeros((4, 15)), np.zeros((4, 3)), ["flow"] * 3 + ["stress"], np.array([1, 1, 5, 1])).joined
    assert (np.linalg.norm(joined - joined[0], axis=1) > 0).tolist() == [False, False, True, True]
