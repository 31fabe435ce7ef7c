"""Tightly converged glmnet, and small problems whose answers are known exactly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

from linmod import elastic_net, families, lasso, ridge

R = fixture("penalised")
DATA = pd.DataFrame(R["data"])
OBJECTS = {"negative_binomial": families.NegativeBinomial(2), "tweedie": families.Tweedie(1.5)}
EIGHT = pd.DataFrame(
    {
        "x1": range(1, 9),
        "x2": [2, 1, 4, 3, 7, 5, 8, 9],
        "x3": [1, 0, 0, 1, 1, 0, 1, 0],
        "y": [12, 9, 25, 24, 48, 35, 58, 57],
    }
)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: "{family} {link} {l1_ratio}".format(**case))
def test_coefficients(case):
    options = {name: case[name] for name in ("link", "l1_ratio", "standardize")}
    options |= {"weights": "w", "offset": "o", "contrasts": "treatment", "lambdas": R["lambdas"]}
    family = OBJECTS.get(case["family"], case["family"])
    path = elastic_net(f"{case['response']} ~ a + b + c + g", DATA, family, **options)
    assert_allclose(path.path, case["coef"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("case", R["validated"], ids=lambda case: case["family"])
def test_default_lambdas_and_cross_validation(case):
    model = f"{case['response']} ~ a + b + c + g", DATA, case["family"]
    options = {"weights": "w", "contrasts": "treatment"}
    assert_allclose(lasso(*model, **options).lambdas[:3], case["first"], rtol=1e-7)
    path = lasso(*model, case["lambdas"], "fold", **options)
    assert_allclose(path.cv[["deviance", "std_error"]].T, [case["deviance"], case["std_error"]], rtol=1e-6)
    assert (path.best().lam, path.best("1se").lam) == (case["min"], case["one_se"])


def test_ridge_is_its_closed_form_whatever_the_spread_of_the_response():
    X = EIGHT.drop(columns="y")
    Z = (X - X.mean()) / X.std(ddof=0)
    slopes = np.linalg.solve(Z.T @ Z / 8 + np.eye(3), Z.T @ EIGHT.y / 8) / X.std(ddof=0)
    coef = ridge("y ~ .", EIGHT).at(1).coef
    assert_allclose(coef, [EIGHT.y.mean() - X.mean() @ slopes, *slopes], rtol=1e-12)
    assert_allclose(coef, [10.07196, 2.415145, 2.339322, 2.311371], rtol=1e-6)


def test_penalty_factors_are_not_rescaled():
    coef = lasso("y ~ .", EIGHT, penalty_factor={"x1": 0}).at(1).coef
    assert_allclose(coef, [-1.512936, 4.376065, 2.784553, 3.491894], rtol=1e-6)


def test_a_lambda_off_the_path_is_solved_for():
    coef = lasso("y ~ .", EIGHT, lambdas=[5, 1]).at(0.01).coef
    assert_allclose(coef, [-1.625393, 1.964579, 5.011294, 3.709466], rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x1 + x2", "y ~ x2 + x1"])
def test_the_better_of_two_nearly_equal_columns_is_chosen(formula):
    x2 = [1.001, 1.999, 3, 4.001, 4.999, 6, 7.001, 7.999]
    coef = lasso(formula, EIGHT.assign(x2=x2, y=[3, 4, 7, 9, 10, 13, 15, 16])).at(0.01).coef
    assert_allclose(coef[["(Intercept)", "x1", "x2"]], [0.804415, 0, 1.96013], rtol=1e-5)


def test_one_predictor():
    assert lasso("y ~ x1", EIGHT).at(1).coef["x1"] == pytest.approx(6.873088, rel=1e-6)
