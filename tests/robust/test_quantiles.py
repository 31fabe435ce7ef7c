"""`rq` against quantreg, and against the linear programme that defines it."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.optimize import linprog
from support import fixture

import linmod
from linmod import LinmodError, LinmodWarning, rlm, rq

R = fixture("robust")
STACK, ENGEL = (pd.DataFrame(R["sets"][name]) for name in ("stackloss", "engel"))
LOSS, FOOD = "loss ~ air + water + acid", "foodexp ~ income"


def quietly(*given, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LinmodWarning)
        return rq(*given, **options)


def loss(residuals, weights, tau):
    return float(np.sum(weights * residuals * (tau - (residuals < 0))))


@pytest.mark.parametrize("case", R["rq"], ids=lambda case: f"{case['data']} {case['tau']}")
def test_the_examples_equal_quantreg(case):
    fit = rq(case["formula"], R["sets"][case["data"]], case["tau"], weights="w" if case["weighted"] else None)
    assert_allclose(fit.coef, case["coef"], rtol=1e-10)
    assert_allclose(fit.vcov(), case["vcov"], rtol=1e-6)  # quantreg takes 1.5e-8 from each difference
    assert str(fit.summary()).splitlines()[3:][: len(case["summary"])] == case["summary"]
    if not case["weighted"]:  # quantreg's leave the weights out
        assert_allclose([fit.objective, fit.aic], [case["rho"], case["aic"]])


def test_the_weighted_likelihood_is_that_of_laplace_errors_whose_scales_the_weights_divide():
    fit = rq(FOOD, ENGEL, weights="w")
    scales = 2 * fit.objective / 235 / ENGEL.w
    assert_allclose(fit.loglik, stats.laplace.logpdf(fit.residuals(), scale=scales).sum())


def test_anova_and_drop1_equal_quantregs():
    large = rq(LOSS, STACK)
    row = linmod.anova(rq("loss ~ air", STACK), large).table.loc[2]
    assert_allclose(row[["df", "df_residual", "statistic", "p_value"]], R["nested"], rtol=1e-6)
    assert_allclose(linmod.drop1(large).table["aic"], R["drop1"])
    assert_allclose(linmod.drop1(large, test="F").table["p_value"][1:], large.tidy().p_value[1:])
    fits = rq(f"{FOOD} + log(income)", ENGEL, [0.25, 0.5, 0.75])
    for given in ([fits], [fits[0.75], rq(fits.formula, ENGEL[::-1], 0.25), fits[0.5]]):
        assert_allclose(linmod.anova(*given).table.iloc[0], R["slopes"], rtol=1e-5)
    printed = str(linmod.anova(rq(FOOD, ENGEL, [0.25, 0.5]))).splitlines()
    assert printed[:-1] == R["slopes_printed"][:-1]


def test_the_objective_is_never_worse_than_quantregs():
    for case in R["random"]:
        fit = quietly(case["formula"], case["data"], case["tau"], weights="w")
        found = loss(fit.residuals().to_numpy(), np.array(case["data"]["w"]), case["tau"])
        assert fit.converged and found <= case["objective"] * (1 + 1e-11)
        assert_allclose(fit.objective, found)


RESPONSES = {
    "counts": lambda rng, k: rng.poisson(1 + k),
    "binary": lambda rng, k: rng.integers(2, size=len(k)),
    "mostly zero": lambda rng, k: rng.exponential(size=len(k)) * (rng.random(len(k)) < 0.4),
    "fanning out": lambda rng, k: rng.standard_cauchy(len(k)) * np.exp(k),
    "mostly on a line": lambda rng, k: 0.3 + k / 10 + rng.normal(size=len(k)) * (rng.random(len(k)) < 0.3),
}


@pytest.mark.parametrize("response", RESPONSES)
@pytest.mark.parametrize(("n", "runs"), [(24, 12), (3000, 2)])
def test_ties_and_rare_levels_reach_the_programmes_minimum_in_any_order_and_units(response, n, runs):
    for run in range(runs):
        rng = np.random.default_rng([n, run, *response.encode()])
        k, g = rng.integers(4, size=n), np.r_[0, 1, (7 * rng.random(n - 2) ** 6).astype(int)]
        data = pd.DataFrame({"k": k, "g": g, "x": rng.standard_t(2, n), "w": rng.choice([1, 1, 2], n)})
        data["y"] = y = RESPONSES[response](rng, k) * 1.0
        formula = "y ~ " + rng.choice(["k", "factor(g)", "factor(g) * k", "factor(g) + k + x"])
        fit = quietly(formula, data, tau := rng.choice([0.5, 0.25, 0.9]), weights="w")
        x, w = np.asarray(linmod.model_matrix(formula, data))[:, fit.coef.notna()], data.w.to_numpy()
        dual = linprog(-y, A_eq=x.T, b_eq=np.zeros(fit.rank), bounds=np.c_[(tau - 1) * w, tau * w])
        assert fit.converged
        assert_allclose(loss(y - x @ fit.coef.dropna().to_numpy(), w, tau), -dual.fun, 1e-9, 1e-9)

        other = data.assign(y=y * 3.7e-9, k=k * 1.3e5).sample(frac=1, random_state=rng)
        again = quietly(formula, other, tau, weights="w")
        assert_allclose(again.fitted.sort_index() / 3.7e-9, fit.fitted, atol=1e-8)
        assert again.unique == fit.unique
        if n < 100:  # the minima are the planes that keep each row on the side that its dual value allows
            above, below = dual.x > tau * w - 1e-9, dual.x < (tau - 1) * w + 1e-9
            on, cost = ~(above | below), rng.normal(size=fit.rank)
            sides = np.r_[x[above], -x[below]], np.r_[y[above], -y[below]]
            low, high = (linprog(c, *sides, x[on], y[on], (None, None)).x for c in (cost, -cost))
            assert fit.unique == np.allclose(low, high, atol=1e-7)


def test_of_several_medians_the_lowest_is_given_with_a_warning():
    with pytest.warns(LinmodWarning, match="not unique"):
        fit = rq("y ~ 1", {"y": np.arange(40.0)[::-1]})
    assert fit.coef.iloc[0] == 19 and not fit.unique and "not unique" in str(fit.summary())
    assert rq("y ~ 1", {"y": np.r_[np.arange(39.0), 19]}).unique


def test_each_level_of_a_long_table_gets_its_own_quantile_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.minimum(rng.geometric(0.4, 40_000), 25), "y": rng.standard_cauchy(40_000)})
    data["y"] *= 3.0**data.g
    fits = []
    for threads in (1, 3):
        linmod.set_threads(threads)
        try:
            fits.append((quietly("y ~ 0 + factor(g)", data, 0.3), rlm("asinh(y) ~ g", data)))
        finally:
            linmod.set_threads(None)
    for first, second in zip(*fits, strict=True):
        assert_array_equal([first.coef, first.se], [second.coef, second.se])
    expected = data.groupby("g").y.apply(lambda y: np.sort(y)[(3 * len(y) - 1) // 10])
    assert_allclose(fits[0][0].coef, expected, rtol=1e-9, atol=1e-4)


def test_the_size_of_an_outlier_does_not_matter():
    near, far = (
        rq(FOOD, ENGEL.assign(foodexp=ENGEL.foodexp + size * (ENGEL.index == 3))) for size in (1e4, 1e30)
    )
    assert_allclose([far.coef, far.se], [near.coef, near.se], rtol=1e-9)


def test_heavy_ties_leave_no_density_but_a_bootstrap():
    with pytest.warns(LinmodWarning, match="nid errors are NaN"):
        fit = rq("y ~ 1", {"y": np.r_[np.arange(1.0, 7), np.full(20, 7), np.arange(8.0, 14)].repeat(3)})
    assert fit.se.isna().all() and np.isfinite(fit.with_vcov("bootstrap", draws=50).se).all()
    with pytest.raises(LinmodError, match="bootstrap"):
        fit.vcov("HC0")


def test_a_level_of_one_row_leaves_the_other_errors_in_place():
    with pytest.warns(LinmodWarning, match="only a guess"):
        fit = rq(f"{FOOD} + odd", ENGEL.assign(odd=ENGEL.index == 0))
    assert_allclose(fit.se[:2], rq(FOOD, ENGEL[1:]).se, rtol=0.01)


def test_the_bootstrap_is_the_covariance_of_fits_to_resampled_rows():
    rng = np.random.default_rng(4)
    coefs = [quietly(FOOD, ENGEL.iloc[rng.integers(235, size=235)], 0.25).coef for _ in range(40)]
    assert_allclose(
        rq(FOOD, ENGEL, 0.25).with_vcov("bootstrap", draws=40, seed=4).vcov(), np.cov(coefs, rowvar=False)
    )


def test_the_clustered_sandwich_has_nids_bread_and_the_dual_solution_as_scores():
    data = ENGEL.assign(c=ENGEL.index % 20)
    fit, x, y = rq(FOOD, data, 0.25), np.c_[np.ones(235), data.income], data.foodexp
    h = 235 ** (-1 / 3) * (1.5 * (1.959963985 * 0.317776573) ** 2 / (2 * 0.674489750**2 + 1)) ** (1 / 3)
    density = 2 * h / (rq(FOOD, data, 0.25 + h).fitted - rq(FOOD, data, 0.25 - h).fitted).to_numpy()
    scores = linprog(-y, A_eq=x.T, b_eq=[0, 0], bounds=(-0.75, 0.25)).x
    totals = pd.DataFrame(x * scores[:, None]).groupby(data.c).sum().to_numpy()
    half = totals @ np.linalg.inv(x.T * np.maximum(density, 0) @ x)
    assert_allclose(fit.vcov("HC0", "c"), half.T @ half * 20 / 19, rtol=1e-6)
    # By default, each cluster's scores are first divided by I - H on its rows.
    rest, rows = np.eye(235) - x @ np.linalg.pinv(x), data.groupby("c").indices.values()
    totals = [np.linalg.solve(rest[np.ix_(own, own)], scores[own]) @ x[own] for own in rows]
    half = totals @ np.linalg.inv(x.T * np.maximum(density, 0) @ x)
    assert_allclose(fit.vcov(cluster="c"), half.T @ half, rtol=1e-6)


@pytest.mark.parametrize("far", [1e4, 1e9])
def test_an_outlier_in_a_predictor_does_not_blow_up_the_other_errors(far):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 400))
    data = pd.DataFrame({"x": np.r_[far, x[1:]], "z": z, "y": z + noise})
    with pytest.warns(LinmodWarning, match="outlier in a predictor"):
        fit = rq("y ~ x + z", data)
    # That row holds the slope of x at 0, to within its own noise.
    assert_allclose(fit.se.drop("x"), rq("y ~ z", data[1:]).se, rtol=0.1)
    assert 0.5 < fit.se["x"] * far < 2.5


def test_several_quantiles_of_each_group_are_each_their_own_fit(tmp_path):
    data = ENGEL.assign(g=np.resize(list("abc"), 235), c=ENGEL.index % 20)
    data.loc[data.g == "c", "foodexp"] = np.nan
    fits, new = quietly(FOOD, data, [0.7, 0.3], by="g"), data[data.g != "c"][:4]
    fits.save(tmp_path / "fits.json")
    assert list(fits) == list("abc") and "tau = [0.3, 0.7], by = g" in repr(fits) and "c" in fits.reasons
    assert fits["c"].coef.isna().all(axis=None) and "tau= 0.3" in repr(fits["c"])
    for tau in fits.tau:
        one, alone = quietly(FOOD, data, tau, by="g"), rq(FOOD, data[data.g == "b"], tau)
        assert_allclose([fits.fitted[tau], fits.residuals()[tau]], [one.fitted, one.residuals()])
        for clustered in (
            fits.with_vcov(cluster="c").se[tau].loc["b"],
            fits["b"].with_vcov(cluster="c").se[tau],
        ):
            assert_allclose(clustered, alone.with_vcov(cluster="c").se)
        for held in (fits, linmod.load(tmp_path / "fits.json"), pickle.loads(pickle.dumps(fits))):
            assert_allclose([held.coef[tau].loc["b"], held["b"][tau].se], [alone.coef, alone.se])
            assert_allclose(held.se[tau], one.se)
            assert_frame_equal(held.predict(new, se=True)[tau], one.predict(new, se=True))
            assert_frame_equal(held.confint().loc[tau], one.confint())
            assert_allclose(held.tidy().query("tau == @tau").p_value, one.tidy().p_value)
    assert fits.glance().tau.tolist() == [0.3] * 3 + [0.7] * 3


@pytest.mark.parametrize("fit", [quietly, rlm])
def test_clusters_that_are_the_models_own_levels_give_no_tests(fit):
    found = fit("foodexp ~ g", ENGEL.assign(g=np.resize(list("abcde"), 235)))
    with pytest.warns(LinmodWarning, match="fits each cluster's total exactly"):
        assert found.tidy(cluster="g").p_value.isna().all()


def test_several_quantiles_are_each_their_own_fit(tmp_path):
    fits, new = rq(FOOD, ENGEL, np.array([0.9, 0.1])).with_vcov("HC1"), pd.DataFrame({"income": [500, 900]})
    fits.save(tmp_path / "fits.json")
    assert fits.tau == [0.1, 0.9] == list(fits) and "tau= 0.9" in repr(fits)
    for tau in fits:
        one = rq(FOOD, ENGEL, tau).with_vcov("HC1")
        assert_allclose([fits.fitted[tau], fits.residuals()[tau]], [one.fitted, one.residuals()])
        assert_allclose(fits.update(data=ENGEL[::-1]).se[tau], one.se)
        for held in (fits, linmod.load(tmp_path / "fits.json"), pickle.loads(pickle.dumps(fits))):
            assert_allclose([held.coef[tau], held.se[tau], held[tau].se], [one.coef, one.se, one.se])
            assert_allclose(held.predict(new)[tau], one.predict(new))
            assert_frame_equal(held.predict(new, se=True)[tau], one.predict(new, se=True))
            assert_frame_equal(held.confint().loc[tau], one.confint())
            assert_frame_equal(held.summary().table.loc[tau], one.summary().table)
            assert_allclose(held.tidy().set_index("tau").loc[tau].p_value, one.tidy().p_value)
            assert held.glance().set_index("tau").objective[tau] == one.objective
    polars = pytest.importorskip("polars")
    assert_allclose(fits.predict(polars.from_pandas(new))["0.9"], fits.predict(new)[0.9])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *(
            (lambda tau=tau: rq(FOOD, ENGEL, tau), "is not valid")
            for tau in (0, 1, 50, np.nan, "0.5", [0.5, 2])
        ),
        (lambda: rq(FOOD, ENGEL, []), "0 quantiles"),
        (lambda: rq(FOOD, ENGEL, [0.25, 0.5])[0.75], "not fitted"),
        (lambda: linmod.anova(rq(FOOD, ENGEL, [0.25, 0.5]), vcov="HC1"), "one F test"),
        (lambda: linmod.drop1(rq(FOOD, ENGEL, [0.25, 0.5])), "holds several"),
        (lambda: linmod.emmeans(rq(FOOD, ENGEL, [0.25, 0.5]), "income"), "one quantile's fit"),
        (lambda: rq(FOOD, ENGEL).predict(interval="prediction"), "no prediction interval"),
        (lambda: linmod.drop1(rq(FOOD, ENGEL), test="Chisq"), "not chi-squared"),
        (lambda: linmod.anova(rq(FOOD, ENGEL), test="LRT"), "not chi-squared"),
        (lambda: linmod.anova(rq(FOOD, ENGEL), rq("foodexp ~ w", ENGEL, 0.25)), "same terms"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(LinmodError, match=message):
        call()
