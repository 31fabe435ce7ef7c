"""Linear models against R, and the numerical hard cases."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import B, D, fixture

from linmod import LinmodWarning, RankWarning, glm, lm, lm_fit, model_matrix

R = fixture("lm")


def same(ours, theirs):
    assert_allclose(np.ravel(ours), np.ravel(np.array(theirs, dtype=float)), rtol=1e-10, atol=1e-13)


@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['formula']}, {case['weights']}")
def test_a_fit_equals_r(case):
    fit, new = lm(case["formula"], pd.DataFrame(R["data"]), weights=case["weights"]), pd.DataFrame(R["new"])
    assert list(fit.coef.index) == case["names"]
    same(fit.coef, case["coef"])
    same(fit.tidy().set_index("term").dropna(), case["table"])
    same(fit.vcov(), case["vcov"])
    same(fit.fitted, case["fitted"])
    same(fit.residuals(), case["residuals"])
    same(fit.residuals("pearson"), case["pearson"])
    same(fit.glance()[list(case["glance"])], list(case["glance"].values()))
    assert fit.tss == pytest.approx(fit.rss / (1 - fit.r_squared))
    if fit.rank:
        same(fit.confint(0.9), case["confint"])
        same(fit.predict(new, interval="confidence", level=0.9), case["confidence"])
        same(fit.predict(new, interval="prediction", level=0.9, weights=2), case["prediction"])


def test_arrays_give_the_formula_s_fit_as_arrays():
    fit, X = lm("y ~ x + a", D, weights="e"), model_matrix("y ~ x + a", D).to_numpy()
    bare = lm_fit(X, D["y"].to_numpy(), weights=D["e"].to_numpy())
    for name in ("coef", "se", "fitted"):
        assert isinstance(getattr(bare, name), np.ndarray)
        same(getattr(bare, name), getattr(fit, name))
    same(bare.glance(), fit.glance())
    same(bare.predict(X[:2]), fit.fitted[:2])


def test_an_aliased_column_is_nan_and_named_with_its_cause():
    with pytest.warns(RankWarning, match=r"I\(2 \* x\) depends on 'x'"):
        fit = lm("y ~ x + I(2*x)", D)
    assert_allclose(fit.coef, [0.6666667, 1.2606061, np.nan], rtol=1e-7)
    assert (fit.rank, fit.df_residual) == (2, 8)


@pytest.mark.parametrize("model", [lm, glm])
def test_a_timestamp_keeps_its_slope(model):
    fit, plain = model("y ~ t", B.assign(t=1.7e9 + B["x"])), model("y ~ x", B)
    assert fit.coef["t"] == pytest.approx(0.9714, abs=5e-5)
    same([fit.coef["t"], fit.se["t"]], [plain.coef["x"], plain.se["x"]])
    same(fit.predict(se=True), plain.predict(se=True))


def test_a_cubic_in_year_has_full_rank():
    data = pd.DataFrame({"year": np.arange(2000.0, 2021), "y": np.sin(np.arange(21.0))})
    raw, orthogonal = lm("y ~ year + I(year^2) + I(year^3)", data), lm("y ~ poly(year, 3)", data)
    assert raw.rank == 4
    assert_allclose(raw.fitted, orthogonal.fitted, atol=1e-8)
    assert raw.tidy()["statistic"].iloc[3] == pytest.approx(orthogonal.tidy()["statistic"].iloc[3], rel=1e-7)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("column", ["x", "y", "w"])
def test_tests_do_not_depend_on_units(column, unit):
    data = B.assign(w=np.arange(1.0, 9))
    plain, fit = (
        lm("y ~ x + z", d, weights="w") for d in (data, data.assign(**{column: data[column] * unit}))
    )
    same(fit.tidy()[["statistic", "p_value"]], plain.tidy()[["statistic", "p_value"]])
    same([fit.r_squared, fit.f_statistic], [plain.r_squared, plain.f_statistic])


@pytest.mark.parametrize("model", [lm, glm])
@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x + z", B[:3], "no residual degrees of freedom"),
        ("y ~ x + z + g", B[:2], "no residual degrees of freedom"),
        ("y ~ x", B.assign(y=0.1), "is constant"),
        ("y ~ x", B.assign(y=0.0), "is constant"),
        ("y ~ x + z", B.assign(y=0.1 * B["x"] + 0.7), "perfect"),
    ],
)
def test_no_residual_variance_gives_one_warning_and_no_rounding_noise(model, formula, data, message):
    with pytest.warns(LinmodWarning, match=message) as caught:
        fit = model(formula, data)
    assert len(caught) == 1
    assert fit.deviance == 0 and not fit.residuals().any()
    assert fit.tidy()[["statistic", "p_value"]].isna().all(axis=None)
    assert np.isnan(fit.aic)


@pytest.mark.parametrize("model", [lm, glm])
def test_rows_of_zero_weight_are_as_if_absent(model):
    fit, without = model("y ~ x", B, weights=[1, 1, 1, 1, 1, 0, 0, 0]), model("y ~ x", B[:5])
    assert fit.df_residual == 3
    assert fit.se["x"] == pytest.approx(0.0833, abs=5e-5)
    same(fit.glance().astype(float), without.glance())
    same(fit.vcov("HC1"), without.vcov("HC1"))
    assert_array_equal(fit.fitted.index, B.index)
