import numpy as np
import pytest
from scipy.linalg import expm

from dammodels.fit.default.shrinkage import posterior, solve
from dammodels.statespace import estimation, kalman, model


def test_whitening_matches_the_processes_own_covariance():
    rng = np.random.default_rng(0)
    time, columns = rng.exponential(8, 40).cumsum(), rng.normal(size=(40, 3))
    white, ou, ou_days, walk, slope, slope_days = noise = np.array([0.5, 2, 30, 0.01, 0.002, 12])
    since, apart = time - time[0], np.abs(time[:, None] - time)
    fade, shared = np.exp(-since / slope_days), np.minimum.outer(since, since)
    integrated = 2 * shared / slope_days + fade[:, None] + fade - np.exp(-apart / slope_days) - 1
    covariance = white * np.eye(40) + ou * np.exp(-apart / ou_days) + walk * shared
    covariance += slope * slope_days**2 * integrated
    differences = np.diff(np.eye(40), axis=0)  # the offset is free

    steps, _ = kalman.steps(time, noise, np.zeros((40, 2)))
    whitened = kalman.whiten(steps, columns, np.zeros((3, 3)))

    moved = differences @ columns
    gram = moved.T @ np.linalg.solve(differences @ covariance @ differences.T, moved)
    assert whitened.T @ whitened == pytest.approx(gram, rel=1e-4)
    assert kalman.innovations(time, columns[:, 0].copy(), noise, np.zeros((40, 2)))[0] == pytest.approx(whitened[:, 0])


def test_a_gross_error_is_told_from_a_jump():
    residual = np.random.default_rng(0).normal(size=100)
    residual[30] += 50
    residual[60:] += 50
    noise = np.array([1, 0.1, 30, 0.001, 1e-9, 30])

    extra = estimation.screen(np.arange(100.0), residual, noise, np.zeros((100, 2)), 1.0, 4.0)

    assert np.argwhere(extra > 100).tolist() == [[30, 0], [60, 1]]


def test_the_posterior_is_ridge_regression():
    columns, prior = np.random.default_rng(0).normal(size=(5, 9)), np.geomspace(0.01, 10, 8)
    gram = columns.T @ columns
    covariance = np.linalg.inv(gram[:-1, :-1] / 0.3 + np.diag(1 / prior))

    mean, root, _ = posterior(gram, prior, 0.3)

    assert mean == pytest.approx(covariance @ gram[:-1, -1] / 0.3)
    assert root @ root.T == pytest.approx(covariance)
    assert solve(gram, prior, 0.3) == pytest.approx(mean)


@pytest.mark.parametrize("days", [0.01, 0.5, 40])
def test_the_matrices_solve_the_differential_equations(days):
    """By Van Loan's method, from the equations in docs/equations.md."""
    _, ou, ou_days, walk, slope, slope_days = noise = np.array([0.5, 2, 30, 0.01, 0.002, 12])
    drift = np.array([[0, 0, 1], [0, -1 / ou_days, 0], [0, 0, -1 / slope_days]])
    diffusion = np.diag([walk, 2 * ou / ou_days, 2 * slope / slope_days])
    both = expm(days * np.block([[-drift, diffusion], [np.zeros((3, 3)), drift.T]]))
    f, upper = both[3:, 3:].T, np.triu_indices(3)
    p = np.cov(np.random.default_rng(0).normal(size=(3, 9))) * 1e-6

    step = model.transition(noise, days)

    assert model.predict_mean((1.0, 2.0, 3.0), step) == pytest.approx(f @ [1, 2, 3])
    predicted = model.predict_covariance(tuple(p[upper]), step, noise, days)
    assert predicted == pytest.approx((f @ p @ f.T + f @ both[:3, 3:])[upper], rel=1e-6)


@pytest.mark.parametrize("errors", [np.random.default_rng(0).normal(size=31), np.array([1.0, -1, 0, 1, 0, 0, 2])])
def test_ranked_sizes_are_those_of_a_sort(errors):
    assert [estimation.ranked_size(errors, rank) for rank in range(len(errors))] == sorted(np.abs(errors))
