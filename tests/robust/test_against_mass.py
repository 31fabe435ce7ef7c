"""`rlm` against tightly converged MASS, and against its own equations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

import linmod
from linmod import ConvergenceWarning, LinmodError, LinmodWarning, lm, rlm

R = fixture("robust")
STACK, LOSS = pd.DataFrame(R["sets"]["stackloss"]), "loss ~ air + water + acid"


@pytest.mark.parametrize("case", R["rlm"], ids=lambda case: f"{case['data']} {case['psi']}")
def test_the_examples_equal_mass(case):
    weights = "w" if case["weighted"] else None
    fit = rlm(case["formula"], R["sets"][case["data"]], case["psi"], k=case["k"], weights=weights)
    assert_allclose(fit.coef, case["coef"], rtol=1e-8)
    assert_allclose(fit.vcov(), case["vcov"], rtol=1e-7)
    assert_allclose([fit.sigma, *fit.robust_weights], [case["scale"], *case["w"]], rtol=1e-7)
    assert str(fit.summary()).splitlines()[2:] == case["summary"]
    assert_allclose([linmod.aic(fit).AIC.iloc[0], fit.bic], case["criteria"], rtol=1e-8)
    for name, expected in case.get("robust", {}).items():
        assert_allclose(fit.vcov(cluster=name) if name == "run" else fit.vcov(name), expected, rtol=1e-7)


@pytest.mark.parametrize("psi", ["huber", "bisquare"])
def test_random_problems_reach_the_root_that_mass_does(psi):
    cases = [case for case in R["random"] if case[psi] is not None]
    assert len(cases) > 25
    for case in cases:
        fit = rlm(case["formula"], case["data"], psi, weights="w")
        assert_allclose([*fit.coef, *fit.se, fit.sigma], case[psi], rtol=1e-7, atol=1e-8)


def test_single_terms_get_the_squares_of_masss_t_values():
    case = R["rlm"][0]
    squares = (np.square(case["coef"]) / np.diag(case["vcov"]))[1:]
    dropped = linmod.drop1(rlm(LOSS, STACK)).table[1:]
    assert_allclose(dropped[["df", "df_error", "statistic"]].T, [[1] * 3, [17] * 3, squares], rtol=1e-6)
    added = linmod.add1(rlm("loss ~ air + water", STACK), "acid").table
    assert_allclose(added.statistic["acid"], squares[-1], rtol=1e-6)


@pytest.mark.parametrize("psi", ["huber", "bisquare"])
@pytest.mark.parametrize("size", [1e160, 1e200, 1e300])
def test_it_does_not_matter_how_far_out_an_outlier_is(psi, size):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    near, far = (rlm("y ~ x", {"x": x, "y": np.r_[y, (x + noise)[1:]]}, psi) for y in (1e3, size))
    assert_allclose([*far.coef, *far.se], [*near.coef, *near.se], rtol=1e-8)


def test_the_bisquares_sandwich_keeps_the_sign_of_its_curvature_and_weights_are_precisions():
    fit, root = rlm(LOSS, STACK, "bisquare", weights="w"), np.sqrt(STACK.w.to_numpy())
    x = np.c_[np.ones(21), STACK[["air", "water", "acid"]]] * root[:, None]

    def scores(coef):
        u = (root * STACK.loss.to_numpy() - x @ coef) / fit.sigma
        return x * (u * np.maximum(1 - (u / 4.685) ** 2, 0) ** 2)[:, None]

    coef = fit.coef.to_numpy()
    slopes = [(scores(coef + step) - scores(coef - step)).sum(axis=0) / 2e-7 for step in 1e-7 * np.eye(4)]
    half = scores(coef) @ np.linalg.inv(slopes)
    assert_allclose(fit.vcov("HC0"), half.T @ half, rtol=1e-4)


def test_a_huge_constant_gives_least_squares():
    fit, plain = rlm(LOSS, STACK, k=1e9, weights="w"), lm(LOSS, STACK, weights="w")
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se])
    for options in ({"type": "HC3"}, {"type": "HC1", "cluster": "run"}, {"type": "bootstrap", "draws": 20}):
        assert_allclose(fit.with_vcov(**options).se, plain.with_vcov(**options).se, rtol=1e-7)
    assert_allclose(fit.with_vcov("HAC", lags=2).se / plain.with_vcov("HAC", lags=2).se, np.sqrt(17 / 21))


@pytest.mark.parametrize("psi", ["huber", "bisquare"])
def test_the_size_of_an_outlier_does_not_matter(psi):
    near, far = (
        rlm(LOSS, STACK.assign(loss=STACK.loss + size * (STACK.index == 3)), psi) for size in (1e3, 1e30)
    )
    assert_allclose([far.coef, far.se], [near.coef, near.se], rtol=1e-7)


@pytest.mark.parametrize("psi", ["huber", "bisquare"])
@pytest.mark.parametrize(("formula", "coef"), [("y ~ x", [0.3, 0.1]), ("I(y - 0.3 - x / 10) ~ 0 + x", [0])])
def test_a_scale_of_zero_is_named(psi, formula, coef):
    x = np.arange(20.0)
    with pytest.warns(LinmodWarning, match="the scale is 0"):
        fit = rlm(formula, {"x": x, "y": 0.3 + x / 10 + 5 * (x % 7 == 3)}, psi)
    assert_allclose(fit.coef, coef, atol=1e-12)
    assert fit.converged and fit.tidy().p_value.isna().all()


def test_a_level_whose_rows_are_all_rejected_is_named():
    data = STACK.assign(odd=STACK.index < 2, loss=STACK.loss + np.r_[900, -900, np.zeros(19)])
    with pytest.warns(LinmodWarning, match="rejected as an outlier"):
        fit = rlm(f"{LOSS} + odd", data, "bisquare")
    with pytest.raises(LinmodError, match="curvature"):
        fit.vcov("HC0")


def test_a_level_that_one_outlier_drags_out_of_reach_comes_back():
    data = STACK.assign(odd=STACK.index % 5 == 1)
    near, far = (
        rlm(f"{LOSS} + odd", data.assign(loss=data.loss + size * (data.index == 6)), "bisquare")
        for size in (30, 1e5)
    )
    assert_allclose(far.coef, near.coef, rtol=1e-7)


def test_too_few_steps_are_named():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not rlm(LOSS, STACK, max_iter=2).converged


def test_update_takes_the_new_psis_own_constant():
    assert_allclose(rlm(LOSS, STACK, k=2).update(psi="bisquare").coef, R["rlm"][1]["coef"], rtol=1e-8)


def test_check_names_the_remedies_for_an_outlier():
    text = " ".join(str(lm(LOSS, STACK.assign(loss=STACK.loss + 60 * (STACK.index == 9))).check()).split())
    assert "rlm gives outliers less weight, and rq fits the median" in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rlm(LOSS, STACK, "hampel"), "bisquare"),
        (lambda: rlm(LOSS, STACK, k=0), "positive number"),
        (lambda: rlm(LOSS, STACK, max_iter=0), "whole number"),
        (lambda: linmod.step(rlm(LOSS, STACK)), "maximise a likelihood"),
        (lambda: linmod.drop1(rlm(LOSS, STACK), test="Chisq"), "'F'"),
        (lambda: rlm(LOSS, STACK).vcov("CR2", "run"), "HC3"),
        (lambda: linmod.anova(rlm("loss ~ air", STACK, "bisquare"), rlm(LOSS, STACK)), "different kinds"),
        (lambda: linmod.anova(rlm("loss ~ run", STACK), rlm(LOSS, STACK)), "not nested"),
        (lambda: rlm(LOSS, pytest.importorskip("polars").from_pandas(STACK).lazy()), "in memory"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(LinmodError, match=message):
        call()


def test_nested_fits_are_compared_by_the_hypothesis_that_gives_the_smaller():
    large, small = rlm(LOSS, STACK), rlm("loss ~ I(air + water) + offset(acid / 10)", STACK)
    for options in ({}, {"vcov": "HC1"}):
        expected = linmod.linear_hypothesis(large, ["air = water", "acid = 0.1"], **options)
        row = linmod.anova(small, large, **options).table.loc[2]
        assert_allclose(row[["df", "statistic", "p_value"]], [2, expected.statistic, expected.p_value])
