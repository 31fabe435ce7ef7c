"""The delta method's expressions: what they may hold, and that they are never run."""

import numpy as np
import pytest

import linmod
from linmod import LinmodError, LinmodWarning, RankWarning, delta_method, lm
from linmod.inference.effects.derivatives import ELEMENTARY

CARS = linmod.datasets.load("mtcars")
CARS["size"] = np.where(CARS.cyl > 4, "5-8 cyl", "1-4")
FIT = lm("mpg ~ wt * size + log(hp) + hp + I(hp^2)", CARS)


@pytest.mark.parametrize("name", FIT.coef.index)
@pytest.mark.parametrize("spelling", ["{}", "(2*{})/2", "log(exp({} / 1e3)) * 1e3", "--`{}`^1"])
def test_a_coefficient_is_itself_under_any_covariance(name, spelling):
    fit = FIT.with_vcov("CR2", "carb")
    ours, tidy = delta_method(fit, spelling.format(name)).table, fit.tidy(True).set_index("term")
    np.testing.assert_allclose(ours.iloc[0], tidy.loc[name], rtol=1e-7)


@pytest.mark.parametrize("name", ELEMENTARY)
def test_each_derivative_is_that_of_its_function(name):
    function, derivative = ELEMENTARY[name]
    assert derivative(0.3) == pytest.approx((function(0.300001) - function(0.299999)) / 2e-6, rel=1e-8)


def test_the_test_is_against_rhs():
    table = delta_method(FIT, {"sum": "wt + hp"}, rhs=-3).table
    assert table.loc["sum", "p_value"] == pytest.approx(linmod.linear_hypothesis(FIT, "wt + hp = -3").p_value)


def test_what_has_no_value_says_so():
    with pytest.warns(LinmodWarning, match="no finite value"):
        assert delta_method(FIT, "log(wt)").table.isna().all(axis=None)
    with pytest.warns(RankWarning):
        fit = lm("mpg ~ wt + I(2 * wt) + hp", CARS)
    assert delta_method(fit, "hp").table["std_error"].iloc[0] == pytest.approx(fit.se["hp"])
    with pytest.raises(LinmodError, match="has no estimate"):
        delta_method(fit, "hp / I(2*wt)")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("print('wt')", "neither a coefficient nor a function"),
        ("wt.real", "not one of the fit's coefficients"),
        ("wtt / hp", "did you mean 'wt'"),
        ("wt > 1", "nor arithmetic"),
        ("wt / ", "expected a name"),
        ("", "expected a name"),
        ("1 + pi", "involves no coefficient"),
        ("(" * 500 + "wt" + ")" * 500, "nested more than"),
        ("wt + " * 5000, "the limit is 10,000"),
        (len, "is text such as"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_expressions_are_explained(expression, message):
    with pytest.raises(LinmodError, match=message):
        delta_method(FIT, expression)
