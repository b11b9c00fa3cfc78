"""What every way of partitioning must do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dammodels.regions.measures import agreement
from dammodels.regions.partition import METHODS, Survey, extend, partition
from tests.regions.dams import plain

every_method = pytest.mark.parametrize("method", METHODS)
every_clustering = pytest.mark.parametrize("method", [method for method in METHODS if method not in ("one", "none")])


def assert_all_placed(result, points):
    assert result.label.shape == result.probability.shape == (points,)
    assert (result.label >= 0).all() and (result.label < result.next_id).all()
    assert ((result.probability > 0) & (result.probability <= 1 + 1e-9)).all()


@every_clustering
def test_plain_families_are_found_and_counted(method):
    survey, truth = plain()
    assert agreement(truth, partition(survey, method).label).ari == 1


@every_clustering
def test_positions_are_not_needed(method):
    survey, truth = plain()
    for unknown in (slice(None), slice(0, 7)):
        position = survey.position.copy()
        position[unknown] = np.nan
        assert agreement(truth, partition(survey._replace(position=position), method).label).ari == 1


@every_clustering
@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_set_count_is_kept_to(method, count):
    survey, _ = plain()
    chosen = partition(survey, method)
    for previous in (None, chosen):
        assert len(set(partition(survey, method, count=count, previous=previous).label)) == count


@every_method
def test_the_same_input_gives_the_same_result(method):
    survey, _ = plain()
    np.testing.assert_equal(partition(survey, method), partition(survey, method))


@every_clustering
def test_units_and_the_surveys_origin_do_not_matter(method):
    survey, _ = plain()
    other = survey._replace(readings=survey.readings * 1e-6 + 1880, position=survey.position + 4e6)
    np.testing.assert_equal(partition(other, method).label, partition(survey, method).label)


@every_method
def test_ids_survive_a_refresh(method):
    first = partition(plain(seed=0)[0], method)
    renumbered = first._replace(label=40 - first.label, next_id=41)
    np.testing.assert_equal(partition(plain(seed=1)[0], method, previous=renumbered).label, renumbered.label)


@every_clustering
def test_a_point_that_behaves_like_another_region_is_moved_there(method):
    survey, _ = plain()
    first = partition(survey, method)
    source = np.array([1, *range(1, 18)])
    changed = survey._replace(readings=plain(seed=1)[0].readings[source], indicators=survey.indicators[source])
    np.testing.assert_equal(partition(changed, method, previous=first).label, first.label[source])


@every_clustering
def test_a_change_of_behaviour_shows_in_four_months_and_a_step_moves_nothing(method):
    survey, _ = plain()
    first = partition(survey, method)
    survey.readings[0, -120:] = survey.readings[1, -120:]
    survey.readings[2, -150:] += 3 * np.nanstd(survey.readings[2])
    second = partition(survey, method, previous=first)
    for result in (second, extend(survey, second), partition(survey, method, previous=second)):
        np.testing.assert_equal(result.label, first.label[[1, *range(1, 18)]])


@every_clustering
def test_young_constant_and_unread_points_are_placed_but_shape_nothing(method):
    survey, truth = plain()
    survey.readings[0, :-90], survey.readings[1], survey.readings[2] = np.nan, 7.5, np.nan
    survey.position[0] = np.nan
    result = partition(survey, method)
    assert agreement(truth, result.label).ari == 1
    assert result.core.tolist() == [False] * 3 + [True] * 15


@every_method
@pytest.mark.parametrize("points", [1, 2, 6])
def test_a_small_dam_is_not_shattered(method, points):
    result = partition(plain(points)[0], method)
    assert_all_placed(result, points)
    assert method == "none" or np.bincount(result.label).min() >= min(points, 2)


@every_clustering
@pytest.mark.parametrize("value", [3.0, np.nan])
def test_a_dam_that_never_moves_is_one_region(method, value):
    survey, _ = plain()
    assert not partition(survey._replace(readings=np.full((18, 365), value)), method).label.any()


@every_method
@settings(max_examples=12)
@given(
    points=st.integers(1, 14),
    steps=st.integers(1, 60),
    missing=st.sampled_from([0, 0.3, 0.9]),
    distinct=st.integers(1, 14),
    count=st.none() | st.integers(1, 20),
)
def test_any_record_gives_every_point_a_region(method, points, steps, missing, distinct, count):
    rng = np.random.default_rng(points * steps)
    copy_of = np.arange(points) % distinct
    readings = np.where(rng.random((14, steps)) < missing, np.nan, rng.standard_cauchy((14, steps)).round())[copy_of]
    spatial = rng.normal(size=(14, 3))[copy_of]
    survey = Survey(readings, spatial, ["flow"] * points, np.ones(points), spatial)
    first = partition(survey, method, count=count)
    for result in (first, partition(survey, method, count=count, previous=first), extend(survey, first)):
        assert_all_placed(result, points)
        assert method == "none" or len(set(result.label)) <= (count or points)


def test_the_id_of_a_region_that_has_gone_is_not_given_again():
    survey, _ = plain()
    merged = partition(survey, count=2, previous=partition(survey))
    assert set(partition(survey, count=3, previous=merged).label) - set(merged.label) == {3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ward"}, "not a method"),
        ({"count": 0}, "at least 1"),
        ({"prior": [1, 0]}, "above 0"),
        ({"prior": [1, 1], "count": 3}, "2 shares for 3 regions"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        partition(plain()[0], **options)
