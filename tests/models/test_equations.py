"""docs/equations.md against the code. The state-space matrices are checked in test_kalman.py."""

import re

import numpy as np
import pytest

from dammodels.design.terms import PRIOR_VARIANCE, default_basis
from dammodels.fit.default.bins import unbinned
from dammodels.fit.default.pooling import Pool
from dammodels.fit.default.regression import Prior
from dammodels.fit.default.shrinkage import posterior, tune
from dammodels.fit.inputs import Daily
from tests.models.dam import START, Dam
from tests.pages import DOCS


def test_the_table_of_terms():
    page = (DOCS / "equations.md").read_text(encoding="utf-8").partition("## Terms")[2].partition("## Errors")[0]
    assert sorted(map(float, re.findall(r"\| ([\d.]+) \|$", page, re.MULTILINE))) == sorted(PRIOR_VARIANCE.values())
    assert f"That is {len(default_basis(Dam.of(1).daily(), START).terms)} terms" in page


def test_one_of_mackays_updates():
    columns, initial, variance = np.random.default_rng(0).normal(size=(30, 5)), np.array([1, 1, 0.1, 0.1]), 0.7
    x, y, alpha = columns[:, :-1], columns[:, -1], 2 * initial
    covariance = np.linalg.inv(x.T @ x / variance + np.diag(1 / alpha))
    beta, gamma = covariance @ x.T @ y / variance, 1 - np.diag(covariance) / alpha
    rho = np.repeat(((beta**2 / initial).reshape(2, 2).sum(axis=1) + 2) / (gamma.reshape(2, 2).sum(axis=1) + 2), 2)

    tuned = tune(columns.T @ columns, 30.0, np.array([0, 0, 1, 1]), initial, alpha, variance, 0.0, 1)

    assert tuned[2] == pytest.approx((beta**2 + 10 * rho * initial) / (gamma + 10))
    assert tuned[3] == pytest.approx((np.sum((y - x @ beta) ** 2) + variance) / (30 - gamma.sum() + 1))


@pytest.mark.parametrize(("days", "f"), [(250, 0.75), (1500, 0)])
def test_the_pooled_fit_is_the_posterior_mean_under_the_pooling_prior(days, f):
    rng, shared, initial = np.random.default_rng(0), np.arange(6) > 0, np.full(6, 0.1)
    members, columns = 1 + 0.3 * rng.normal(size=(5, 6)), 0.5 * rng.normal(size=(20, 7))
    x, y = columns[:, :-1], columns[:, -1]
    others = members[1:] * shared / np.linalg.norm(members[1:] * shared, axis=1, keepdims=True)
    mu, between = others.mean(axis=0), np.cov(others.T, bias=True)  # four others differ in three directions
    m, p, r = 1 / np.sqrt((x @ others.T).var(axis=0).mean()), 0.1 + 0.9 * f, (8 * np.trace(between) + 0.3) / 4.3
    delta = (p * m) ** 2 * (0.3 * np.outer(mu, mu) + between) + np.diag(initial * m**2 * np.where(shared, r**f, 1))
    expected = f * m * mu + delta @ x.T @ np.linalg.solve(x @ delta @ x.T + np.eye(20), y - x @ (f * m * mu))

    rows, zeros = np.arange(20), np.zeros(20)
    daily = Daily(np.linspace(0, days, 20), rows, y.copy(), 0 * rows, zeros, 0.0, x.copy())
    pooling = Pool(members, np.ones(5), np.eye(6), shared, [0]).prior_for(0, daily)
    augmented, prior = unbinned(daily, pooling).columns, pooling.prior(Prior(np.arange(6), initial), shared)

    assert pooling.from_augmented(posterior(augmented.T @ augmented, prior.variance, 1.0)[0]) == pytest.approx(expected)
