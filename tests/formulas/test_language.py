import math
import re

import numpy as np
import pytest

from damstream.errors import InputError
from damstream.formulas.evaluation import DRY, evaluate
from damstream.formulas.language import parse
from damstream.site.file import parse_site

VALUES = {"A": 4.0, "B": -2.0, "PZ-1": 7.0, "in": 1.0, "Höhe": 3.0, "a`b": 5.0, "None": math.nan, "Dry": DRY}
SITE = """
[site]
id = "dam"
structure = "gravity"
[loads]
reservoir_level = "Level"
[defaults.flow]
valid = [0, 99]
[[points]]
id = "PZ"
quantity = "flow"
[[points]]
id = "PZ-1"
quantity = "flow"
[[points]]
id = "D"
quantity = "flow"
"""


def worked_out(text):
    shape, inputs, numbers = parse(text)
    value, outside = evaluate(shape, np.array([[VALUES[name]] for name in inputs]), np.array(numbers)[:, None])
    return value.item(), outside.item()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A + B * 3 / 2 - 1e-1", 0.9),
        ("2 * A^2 + -A**2", 16),
        ("`PZ-1` - in + Höhe * `a``b`", 21),
        ("MAX(A, B, .5) + min(A, B) + mean(A, B) + abs(B) + sqrt(A) + hypot(3, A)", 12),
        ("tan(radians(45)) + cos(pi) + degrees(atan2(A, A)) + ln(exp(2)) + log10(100)", 49),
        ("if(A > 3 and not B >= 0, 1, 2) + if(A == 5 or B != -2, 10, 20)", 21),
        ("if(A > 0, A,\n 1 / 0)", 4),
        ("table(A, [[-1, -5], [2, 10], [6, 30]])", 20),
        ("if(A > 9, table(A, [[0, 0], [1, 1]]), 2)", 2),
        ("if_dry(Dry, 196) + if_dry(A, 0)", 200),
    ],
)
def test_values(text, value):
    assert worked_out(text) == (pytest.approx(value), False)


@pytest.mark.parametrize(
    "text",
    [
        "A/0",
        "min(A/0, 1)",
        "1/(A/0)",
        "sqrt(B)",
        "B^0.5",
        "ln(0*A)",
        "exp(A^9)",
        "None^0",
        "max(None, A)",
        "max(Dry, A)",
        "if(None > 0, 1, 2)",
        "if_dry(None, 0)",
        "table(Dry, [[0, 0], [1, 1]])",
        "9^9^9^9",
    ],
)
def test_no_value_is_never_turned_into_a_number(text):
    assert math.isnan(worked_out(text)[0])


def test_a_table_is_continued_past_its_ends_and_says_so():
    table = "[[0, 0], [1, 10], [2, 30]]"
    assert (worked_out(f"table(A, {table})"), worked_out(f"table(B, {table})")) == ((70, True), (-20, True))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('formula = "PZ + Levl"', "point 'D': `formula`: no point or load has the id 'Levl'; did you mean Level?"),
        ('formula = "PZ-1"', "write the id 'PZ-1' in backticks, as `PZ-1`"),
        ('formula = "2 PZ"', "an operator or a value is missing"),
        ('formula = "2 * (PZ + 1"', "at character 5, '(PZ + 1': this bracket has no partner"),
        ('formula = "PZ / 12,5"', "write decimals with a point"),
        ('formula = "1 + log(PZ)"', "at character 5, 'log(PZ)': there is no function 'log'; write ln or log10"),
        ('formula = "if(PZ = 1, 2, 3)"', "compare with =="),
        ('formula = "if(PZ, 2)"', "if has 2 arguments; write if(test, a, b)"),
        ('formula = "0 < PZ < 1"', "compare two things at a time"),
        ('formula = "table(PZ, [[1, 0], [0, 1]])"', "0 follows 1; put the rows in rising order"),
        ('formula = "table(PZ, [1, 0])"', "two or more rows of [x, y]"),
        ('formula = "table(PZ, [[0, PZ], [1, 1]])"', "a plain number"),
        ('formula = "if_dry(PZ + 1, 0)"', "only a point or a load can be dry"),
        ('formula = "PZ.real"', "'.' is not understood"),
        ("formula = \"open('x')\"", "is not understood"),
        ('formula = "__import__(PZ)"', "there is no function '__import__'"),
        ('formula = "PZ[0]"', "a value is expected"),
        ('formula = "max(*PZ, 1)"', "a value is expected"),
        ('formula = "(PZ)(1)"', "there is no function 'PZ'"),
        ('formula = ""', "it is empty"),
        ('formula = "1 + 1"', "it names no point or load"),
        ('formula = "D + PZ"', "circle: D needs D"),
        ('formula = "E"\n[[points]]\nid = "E"\nquantity = "flow"\nformula = "2 * D"', "circle: D needs E needs D"),
        ('formula = "PZ"\ncalibration = { scale = 2 }', "it has no `calibration`"),
        ('formula = "PZ"\nwithin = "0s"', "`within` must be longer than zero"),
        ('limit = { critical_high = "Lvel - 3" }', "point 'D': `limit.critical_high`: no point or load has the id"),
        ('limit = { critical_high = "D + 1" }', "cannot depend on the value that it limits"),
        ('rate = { critical_high = "Level" }', "`rate` must be numbers"),
        pytest.param(f'formula = "{"PZ+" * 4000}1"', "the most is 10,000", id="long"),
        pytest.param(f'formula = "{"PZ+" * 3000}1"', "operations deep", id="long sum"),
        pytest.param(f'formula = "{"-" * 9000}PZ"', "operations deep", id="signs"),
        pytest.param(f'formula = "{"(" * 4000}PZ{")" * 4000}"', "operations deep", id="brackets"),
    ],
)
def test_a_wrong_formula_is_refused_with_its_place_and_the_fix(keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_site(SITE + keys)


def test_a_bound_is_a_number_or_a_formula_and_defaults_for_instruments_pass_a_derived_point_by():
    site = parse_site(SITE + 'formula = "`PZ-1` - PZ"\nlimit = { warning_high = "25", critical_high = "Level / 2" }')
    assert (site.points[2].limit.warning_high, site.points[2].limit.formulas) == (25, {"critical_high": "Level / 2"})


def test_any_text_is_parsed_or_refused():
    rng, pieces = (
        np.random.default_rng(0),
        [
            "A",
            "B",
            "1",
            "2.",
            "(",
            ")",
            "(",
            ")",
            "[",
            "]",
            ",",
            ",",
            "+",
            "-",
            "*",
            "**",
            "/",
            "<",
            "and",
            "not",
            "if",
            "table",
            "max",
            "`",
            "é",
            "\x00",
        ],
    )
    parsed = 0
    for _ in range(3000):
        try:
            worked_out(" ".join(rng.choice(pieces, rng.integers(1, 8))))
            parsed += 1
        except (InputError, KeyError):  # the second for a name that this test has no value for
            pass
    assert parsed > 50
