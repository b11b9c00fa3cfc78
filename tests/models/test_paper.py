import numpy as np
import pytest

from dammodels import hst
from dammodels.rcm import swamy
from tests.models.dam import START, Dam


def equation_5(dam, degree):
    years, head = np.arange(1, len(dam.loads) + 1) / 365, (dam.loads[:, 0] - 1850) / 10
    waves = [wave(2 * np.pi * j * years) for j in (1, 2) for wave in (np.sin, np.cos)]
    return np.column_stack([np.vander(head, degree + 1), *waves, years, np.log(years)])


@pytest.mark.parametrize(("structure", "terms"), [("arch", 11), ("gravity", 10)])
def test_the_level_polynomial_is_quartic_for_an_arch_and_cubic_otherwise(structure, terms):
    design = hst.design(np.arange(400.0), np.linspace(1800, 1880, 400) + np.sin(np.arange(400)) * 9, structure)
    assert design.shape == (400, terms)
    assert np.linalg.cond(design) < 1e3


def test_the_indicators_describe_the_ageing_part():
    dam = Dam.of(years=3, points=2)
    terms = equation_5(dam, 4)
    dam.values[:, 0] = terms @ [0.1, 0, 0.2, 1, 50, 1, 0, 0, 0.3, 0.6, -0.2]
    dam.values[8:, 1] = np.nan
    ageing = terms[:, -2:] @ [0.6, -0.2]

    found = hst.indicators(dam.daily(), dam.panel(len(terms)), "arch")

    assert found.ageing == pytest.approx([np.abs(ageing - ageing[0]).max(), np.nan], nan_ok=True)
    assert found.convergence == pytest.approx([3, np.nan], nan_ok=True)


def test_the_papers_r_is_not_a_correlation():
    measured = np.array([-1.0, 0, 1])
    assert hst.paper_r(measured, 2 * measured) == pytest.approx(2)
    assert hst.paper_s(measured, 2 * measured) == pytest.approx(1)


@pytest.mark.parametrize("points", [1, 14])
def test_the_papers_pipeline_is_equation_5_by_swamy(points):
    dam = Dam.of(points=points)
    terms, past = equation_5(dam, 4), dam.values[:-365].T
    if points > 1:
        coefficients = swamy([terms[:-365]] * points, past).coefficients
    else:
        coefficients = np.linalg.lstsq(terms[:-365], past[0])[0][None]

    expected = dam.expect(dam.fit(pipeline="paper")).expected

    assert expected == pytest.approx(terms[-365:] @ coefficients.T, abs=1e-5)


def test_the_papers_pipeline_waits_until_a_point_determines_its_terms():
    dam = Dam.of(points=3)
    dam.values[9:, 0] = np.nan
    assert dam.fit(pipeline="paper").fitted.tolist() == [False, True, True]


def test_the_papers_pipeline_allows_for_a_break():
    dam = Dam.of()
    error = dam.error(dam.fit(pipeline="paper"))
    dam.values[600:] += 50
    assert dam.error(dam.fit(pipeline="paper", breaks=[np.array([START + 600.0])])) < 1.5 * error
