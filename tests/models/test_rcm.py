import numpy as np
import pytest
from scipy.linalg import block_diag
from statsmodels.datasets import grunfeld

from dammodels.rcm import swamy


def test_grunfeld_matches_plm():
    """Against R's plm 2.6.2: pvcm(inv ~ value + capital, model="random")."""
    panel = grunfeld.load_pandas().data
    firms = [firm for name, firm in panel.groupby("firm") if name != "American Steel"]
    designs = [np.column_stack([np.ones(len(firm)), firm.value, firm.capital]) for firm in firms]

    fit = swamy(designs, [firm.invest for firm in firms])

    assert not fit.corrected
    assert fit.mean == pytest.approx([-9.6292851374394, 0.0845873366047, 0.1994184033489], rel=1e-6)
    assert np.sqrt(np.diag(fit.covariance)) == pytest.approx(
        [17.0350395074382, 0.0199559053409, 0.0526533586611], rel=1e-6
    )
    assert np.diag(fit.delta) == pytest.approx([2344.244022463528, 0.00311817880925, 0.02448242481962], rel=1e-6)


def test_a_positive_definite_delta_gives_the_full_matrix_form_of_equations_18_and_19():
    rng = np.random.default_rng(0)
    designs = [rng.normal(size=(rows, 3)) for rows in range(15, 27)]
    responses = [x @ rng.normal([1, 2, 3], 1) + rng.normal(0, 0.5, len(x)) for x in designs]
    own = [np.linalg.lstsq(x, y) for x, y in zip(designs, responses, strict=True)]
    variances = [squares[0] / (len(x) - 3) for x, (_, squares, *_) in zip(designs, own, strict=True)]
    sampling = [variance * np.linalg.inv(x.T @ x) for x, variance in zip(designs, variances, strict=True)]
    delta = np.cov([each[0] for each in own], rowvar=False) - np.mean(sampling, axis=0)
    x, y, stacked = np.vstack(designs), np.concatenate(responses), block_diag(*designs)
    between = np.kron(np.eye(len(designs)), delta)
    precision = np.linalg.inv(stacked @ between @ stacked.T + np.diag(np.repeat(variances, range(15, 27))))
    covariance = np.linalg.inv(x.T @ precision @ x)
    mean = covariance @ x.T @ precision @ y

    fit = swamy(designs, responses)

    assert fit.corrected
    assert fit.delta == pytest.approx(delta)
    assert fit.mean == pytest.approx(mean)
    assert fit.covariance == pytest.approx(covariance)
    assert fit.coefficients == pytest.approx(mean + (between @ stacked.T @ precision @ (y - x @ mean)).reshape(-1, 3))


@pytest.mark.parametrize(
    ("designs", "responses", "cause"),
    [
        ([np.eye(4, 2)], [np.ones(4)], "2\\+ points"),
        ([np.eye(4, 2), np.eye(4, 3)], [np.ones(4)] * 2, "same terms"),
        ([np.eye(4, 2)] * 2, [np.ones(4), np.ones(3)], "point 1 has a design of shape"),
        ([np.eye(4, 2), np.ones((4, 2))], [np.ones(4)] * 2, "point 1's 4 readings do not determine"),
        ([np.eye(4, 2)] * 2, [np.full(4, np.nan)] * 2, "not finite"),
    ],
)
def test_unusable_input_is_refused_with_its_cause(designs, responses, cause):
    with pytest.raises(ValueError, match=cause):
        swamy(designs, responses)
