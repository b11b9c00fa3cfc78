"""jinping-table1.csv is table 1, with the classes of section 5.1, of "Concrete Dam Displacement Prediction Based on an
ISODATA-GMM Clustering and Random Coefficient Model".
"""

from pathlib import Path

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

from dammodels.regions.isodata import Mixture, Rules, isodata_gmm, unit_range
from dammodels.regions.measures import agreement

TABLE = np.loadtxt(Path(__file__).with_name("jinping-table1.csv"), delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
VALUES, PUBLISHED = unit_range(TABLE[:, :3]), TABLE[:, 3].astype(int) - 1


def blobs(*centres):
    truth = np.repeat(np.arange(len(centres)), 10)
    return np.array(centres)[truth, None] + np.random.default_rng(0).normal(0, 0.01, (len(truth), 2)), truth


@pytest.mark.parametrize("rules", [Rules(), Rules(greatest_spread=3)])
def test_the_published_classes_are_a_fixed_point(rules):
    np.testing.assert_equal(isodata_gmm(VALUES, PUBLISHED, rules).argmax(axis=1), PUBLISHED)


def test_em_agrees_with_scikit_learn():
    rng, start = np.random.default_rng(0), np.arange(200) % 2
    values = rng.normal(0.4 + 0.2 * start[:, None], 0.1, (200, 3))
    first = Mixture.of(values, np.eye(2)[start])
    given = {"weights_init": first.weight, "means_init": first.mean, "precisions_init": 1 / first.variance}
    theirs = GaussianMixture(2, covariance_type="diag", reg_covar=0, tol=1e-12, max_iter=1000, **given).fit(values)
    np.testing.assert_allclose(isodata_gmm(values, start), theirs.predict_proba(values), atol=1e-3)


def test_a_wide_class_is_split_but_never_under_the_papers_limit():
    values, truth = blobs(0.1, 0.9)
    assert agreement(truth, isodata_gmm(values, 0 * truth).argmax(axis=1)).ari == 1
    assert isodata_gmm(values, 0 * truth, Rules(greatest_spread=3)).shape[1] == 1


def test_close_classes_are_merged():
    values, truth = blobs(0.1, 0.15, 0.9)
    assert isodata_gmm(values, truth, Rules(least_distance=0)).shape[1] == 3
    assert agreement(truth // 2, isodata_gmm(values, truth).argmax(axis=1)).ari == 1


def test_a_class_of_one_is_deleted():
    values, truth = blobs(0.1, 0.9)
    values[0], truth[0] = 0.3, 2
    assert isodata_gmm(values, truth, Rules(least_size=1)).shape[1] == 3
    assert np.bincount(isodata_gmm(values, truth).argmax(axis=1)).tolist() == [10, 10]
