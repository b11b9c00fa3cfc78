import numpy as np
import pytest
from scipy.stats import multivariate_t

from dammodels.regions.comparison import compare
from dammodels.regions.evidence import Evidence, Groups
from dammodels.regions.measures import agreement
from dammodels.regions.npa import npa, target
from dammodels.regions.partition import extend, partition
from tests.regions.dams import plain, simulated, survey


def test_the_target_is_equation_7():
    predicted = np.array([[0.9, 0.1], [0.6, 0.4], [0.5, 0.5]])  # the columns sum to 2 and 1
    first = 0.6 / np.sqrt(2)
    assert target(predicted, np.ones(2))[1] == pytest.approx([first / (first + 0.4), 0.4 / (first + 0.4)])


def test_the_prior_decides_where_the_data_does_not():
    latent = np.linspace(-2, 2, 200)[:, None]
    start = np.column_stack([1 / (1 + np.exp(2 * latent)), 1 / (1 + np.exp(-2 * latent))])
    assert npa(latent, start).mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.01)
    assert npa(latent, start, np.array([0.8, 0.2])).mean(axis=0) == pytest.approx([0.8, 0.2], abs=0.02)


def test_the_prior_sets_the_count_and_does_not_override_clear_regions():
    points, truth = plain()
    assert agreement(truth, partition(points, prior=[6, 3, 1]).label).ari == 1
    assert len(set(partition(points, prior=[2, 1]).label)) == 2


def test_the_closed_forms_are_students_t():
    values, label = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) // 6
    evidence, others = Evidence(values), values[1:6]
    freedom = evidence.freedom + len(others) - 3
    scatter = (evidence.freedom - 4) * np.eye(3) + 4 * np.cov(others.T)
    expected = multivariate_t(others.mean(axis=0), scatter * 6 / 5 / freedom, freedom).logpdf(values[0]) + np.log(5)
    assert evidence.membership(label)[0, 0] == pytest.approx(expected)
    assert evidence.membership(np.array([1, *label[1:]]))[0, 0] == pytest.approx(expected)
    joined = Groups.of(values, label).joined(0, np.array([1]))
    assert evidence.of(joined) == pytest.approx(evidence.of(Groups.of(values, 0 * label)))


@pytest.fixture(scope="module")
def large():
    """The paper's size, on the first of the benchmark's seeds."""
    dam = simulated(964, 395 / 365, 101)
    year = survey(dam, days_early=30)._replace(indicators=None)
    return dam, year, partition(year)


def test_npa_finds_planted_regions_better_than_rivals_that_know_their_number(large):
    dam, year, first = large
    comparison = compare(year, rivals_count=50, weights=first.weights)
    ari = {
        method: agreement(dam.regions[comparison.compared], label).ari for method, label in comparison.labels.items()
    }
    assert ari["npa"] == max(ari.values()) >= 0.9
    assert ari["position"] < 0.6


def test_a_month_later_points_stay_and_most_that_changed_move(large):
    dam, _, first = large
    later, source = survey(dam), np.arange(964)
    changed = source[::50].copy()
    source[changed] = np.roll(changed, 7)
    second = partition(later._replace(readings=later.readings[source]), previous=first)
    assert np.mean(second.label == first.label) >= 0.95
    # Some regions differ by little but position, so not every change can be followed.
    assert np.mean((second.label == first.label[source])[changed]) >= 0.75


def test_ninety_days_place_a_point(large):
    _, year, first = large
    young, readings = np.arange(964) % 10 == 0, year.readings.copy()
    readings[young, :-90] = np.nan
    without = first._replace(label=np.where(young, -1, first.label), core=first.core & ~young)
    placed = extend(year._replace(readings=readings), without)
    assert np.mean((placed.label == first.label)[young]) > 0.9
    np.testing.assert_equal(placed.label[without.core], first.label[without.core])
