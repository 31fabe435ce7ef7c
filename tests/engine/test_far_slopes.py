"""Slopes by level on a predictor far from zero, such as the year, are as accurate as on a centred one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmod import RankWarning, glm, lm, model_matrix

FORMULAS = [
    "g * t",
    "g / t",
    "0 + g + g:t",
    "g * h * t",
    "s * g * t",
    "g:h + g:h:t - 1",
    "t + g:t",
    "g * t + x",
    "0 + x + t + g",
    "0 + t * g + h",
]


def frame(n):
    rng = np.random.default_rng(n)
    levels = {"g": 9, "h": 5, "s": 2}
    data = pd.DataFrame({name: rng.integers(0, count, n).astype(str) for name, count in levels.items()})
    data["near"], data["x"] = rng.integers(-40, 40, n) / 4, rng.normal(size=n)
    data["y"] = rng.poisson(np.exp(1 + 0.01 * data.near * data.g.astype(int)))
    return data


@pytest.mark.parametrize("n", [900, 70_000])
@pytest.mark.parametrize("contrasts", ["treatment", "sum"])
@pytest.mark.parametrize("terms", FORMULAS)
def test_coefficients_agree_with_householder_qr(terms, contrasts, n):
    data = frame(n).eval("t = near + 2010")
    fit = lm(f"y ~ {terms}", data, contrasts=contrasts)
    X = model_matrix(f"y ~ {terms}", data, contrasts=contrasts).to_numpy()
    r = np.linalg.qr(np.column_stack([X, data.y]), mode="r")
    inverse = np.linalg.inv(r[:-1, :-1])
    se = np.linalg.norm(inverse, axis=1) * abs(r[-1, -1]) / np.sqrt(n - X.shape[1])
    assert_allclose(fit.se, se, rtol=1e-9)
    assert_allclose(fit.coef / se, inverse @ r[:-1, -1] / se, rtol=0, atol=1e-8)
    assert_allclose(abs(fit.model.parameters.r), abs(r), rtol=0, atol=1e-11 * abs(r).max())


@pytest.mark.parametrize("n", [900, 70_000])
@pytest.mark.parametrize("origin", [2010, 1.7e9])
def test_a_glms_slopes_do_not_depend_on_the_origin(origin, n):
    near, far = (glm("y ~ g * t", frame(n).eval(f"t = near + {shift}"), "poisson") for shift in (0, origin))
    slopes = [name for name in near.coef.index if name.endswith("t")]
    assert_allclose(far.coef[slopes], near.coef[slopes], rtol=0, atol=1e-8)
    assert_allclose(far.se[slopes], near.se[slopes], rtol=1e-7)
    assert_allclose(far.deviance, near.deviance, rtol=1e-8)
    if origin == 2010 and n == 900:
        bounds = far.confint()
        assert_allclose(bounds.loc[slopes], near.confint().loc[slopes], rtol=0, atol=1e-7)
        others = " + ".join(f"I(g == '{level}')" for level in range(2, 9))
        data = frame(n).eval("t = near + 2010")
        held = glm(f"y ~ {others} + g:t", data, "poisson", offset=bounds.loc["g1", "upper"] * (data.g == "1"))
        assert_allclose(held.deviance - far.deviance, 3.841458820694124, rtol=1e-6)


@pytest.mark.parametrize("n", [900, 70_000])
def test_empty_cells_and_constant_predictors_are_aliased_as_on_a_centred_predictor(n):
    data = frame(n).query("g != '3' or h != '2'")
    data = data.assign(near=data.near.where(data.g != "5", 1.25), x=data.g.astype(int) ** 2)
    with pytest.warns(RankWarning):
        near, far = (lm("y ~ x + g * h * t", data.eval(f"t = near + {shift}")) for shift in (0, 2010))
    assert list(far.coef.isna()) == list(near.coef.isna())
    assert_allclose(far.fitted, near.fitted, rtol=0, atol=1e-8)
    assert_allclose(far.predict(data.eval("t = near + 2010")), near.fitted, rtol=0, atol=1e-8)
