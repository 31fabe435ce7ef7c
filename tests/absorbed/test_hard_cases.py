"""Small designs on which tools for fixed effects go wrong. The values are those of R's fits with dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from linmod import LinmodError, LinmodWarning, RankWarning, SeparationWarning, glm, lm, model_matrix


def frame(**columns):
    return pd.DataFrame({name: list(map(float, text.split())) for name, text in columns.items()})


XY = {"x": "1 4 2 3 1 5 2 6 3 4 7 2", "y": "2 7 5 6 2 11 3 13 5 9 12 6"}
TAIL = frame(a="1 1 1 2 2 2 3 3 3 4 4 5", b="1 2 3 1 2 3 1 2 3 3 4 4", **XY)
APART = frame(a="1 1 1 2 2 2 3 3 3 4 4 4", b="1 2 3 1 2 3 4 5 6 4 5 6", **XY)
SCALES = frame(
    a="1 1 1 2 2 2 3 3 3 4 4 4", b="1 2 3 1 2 2 2 3 4 3 4 4", s="1 3 2 5 4 1 2 2 7 1 3 6", **XY
).assign(tiny=lambda d: d.x * 1e-6, big=np.array([4, 2, 6, 7, 5, 5, 3, 7, 4, 12, 9, 9]) * 1e9)


def test_singletons_go_in_cascade():
    fit = lm("y ~ x | a + b", TAIL)
    assert (fit.nobs, len(fit.residuals())) == (9, 9)
    assert_allclose([fit.coef["x"], fit.se["x"]], [2.2, 0.282843], rtol=2e-6)
    clustered = fit.with_vcov(cluster="a")
    assert clustered.se["x"] == pytest.approx(0.305219, rel=2e-6)
    assert clustered.model.covariance().df == 2
    assert "3 singletons dropped" in str(fit.summary())
    assert_allclose(fit.predict(TAIL[-3:]), TAIL.y[-3:])


def test_a_long_cascade_takes_linear_time():
    links = np.arange(20_000)
    chain = pd.DataFrame({"a": 3 + (links + 1) // 2, "b": 3 + links // 2, "x": links % 7, "y": links % 5})
    fit = lm("y ~ x | a + b", pd.concat([TAIL[:9], chain.assign(a=chain.a + 1)], ignore_index=True))
    assert fit.nobs == 9 and fit.coef["x"] == pytest.approx(2.2)


def test_each_component_costs_a_degree_of_freedom_and_bounds_the_predictions():
    fit = lm("y ~ x | a + b", APART)
    assert_allclose([fit.coef["x"], fit.se["x"], fit.df_residual], [1.723684, 0.505224, 3], rtol=1e-6)
    with pytest.warns(RankWarning, match="row 1 is NaN"):
        assert_allclose(
            fit.predict(pd.DataFrame({"x": 3, "a": 1, "b": [2, 5]})), [5.10307, np.nan], rtol=1e-6
        )


def test_a_column_is_judged_on_its_own_scale():
    assert_allclose(lm("y ~ s + tiny | a + b", SCALES).coef, [-0.0576206, 1723055], rtol=1e-6)
    with pytest.warns(RankWarning, match="big is absorbed"):
        fit = lm("y ~ x + big | a + b", SCALES)
    assert_allclose([fit.coef, fit.se], [[1.743073, np.nan], [0.241228, np.nan]], rtol=2e-6)


@pytest.mark.parametrize("levels", [300, 6000])
def test_so_too_on_a_long_chain_of_levels(levels):
    rng, a = np.random.default_rng(0), np.arange(levels).repeat(4)
    b, (x, y) = a + np.tile([0, 0, 1, 1], levels), rng.normal(size=(2, 4 * levels))
    big = 1e9 * (rng.normal(size=levels).cumsum()[a] + rng.normal(size=levels + 1)[b])
    data = pd.DataFrame({"a": a, "b": b, "x": x, "y": x + y + a, "big": big, "both": x + big / 1e9})
    with pytest.warns(RankWarning, match="big is absorbed.*both depends on 'x'"):
        fit = lm("y ~ x + big + both | a + b", data)
    # On a chain, the effects fit the mean of each cell.
    within = data[["x", "y"]] - data.groupby(["a", "b"])[["x", "y"]].transform("mean")
    assert_allclose(fit.coef, [within.x @ within.y / (within.x @ within.x), np.nan, np.nan], rtol=1e-10)
    assert fit.df_residual == 2 * levels - 1
    assert_allclose(fit.predict(data), data.y - within.y + within.x * fit.coef["x"], atol=1e-7)


def test_a_column_that_separates_is_named():
    data = frame(
        a="1 1 1 1 2 2 2 2 3 3 3 3",
        x="1 2 3 4 2 1 4 3 1 3 2 5",
        t="0 0 0 1 0 0 1 0 0 0 0 0",
        y="1 3 4 0 2 0 0 5 2 3 1 8",
    )
    with pytest.warns(SeparationWarning, match="no finite estimate of 't'"):
        fit = glm("y ~ x + t | a", data, "poisson")
    assert fit.separated == ["t"] and fit.coef["t"] < -10 and np.isnan(fit.tidy().p_value[1])
    assert_allclose([fit.coef["x"], fit.se["x"]], [0.555219, 0.169128], rtol=3e-6)


def test_two_factors_can_separate_together():
    data = frame(
        a="1 1 1 2 2 2 3 3 3 4 4 4 1 2",
        b="1 2 2 1 1 2 3 4 4 3 3 4 3 4",
        x="1 2 4 3 1 2 2 5 1 3 4 2 2 3",
        y="2 3 7 4 1 3 2 9 1 5 6 2 0 0",
    )
    with pytest.warns(SeparationWarning, match="2 rows"):
        fit = glm("y ~ x | a + b", data, "poisson")
    assert fit.fitted.index.tolist() == list(range(12))
    assert_allclose([fit.coef["x"], fit.se["x"]], [0.491357, 0.136031], rtol=3e-6)


def test_separation_is_found_among_many_rows():
    rng, n = np.random.default_rng(0), 60_000
    a, side = rng.integers(3000, size=n), rng.random(n) < 0.5
    data = pd.DataFrame(
        {"a": 2 * a + side, "b": 2 * rng.integers(400, size=n) + side, "x": rng.normal(size=n), "t": 0.0}
    )
    data["y"] = rng.poisson(np.exp(1 + data.x / 2))
    links = data[data.a % 2 == 0][:3].assign(b=[1, 3, 5], y=0)
    with pytest.warns(SeparationWarning, match="estimate of 't'.*8 rows"):
        fit = glm("y ~ x + t | a + b", pd.concat([data, links, data[:5].assign(t=1.0, y=0)]), "poisson")
    clean = glm("y ~ x | a + b", data, "poisson")
    assert_allclose(
        [fit.coef["x"], fit.se["x"], fit.nobs], [clean.coef["x"], clean.se["x"], clean.nobs], rtol=1e-8
    )


def sparse_panel(seed, family):
    """Too few rows for each level's slopes, and perhaps a group with only zeros."""
    rng = np.random.default_rng(seed)
    n = rng.choice([80, 150, 300])
    t, x, g = rng.integers(60, size=n), rng.normal(size=n), rng.choice(list("ab"), n)
    u, v, w = rng.integers(12, size=n), rng.integers(8, size=n), rng.integers(1, 4, n)
    eta = rng.normal(-0.5, 0.7, 12)[u] + 0.4 * x
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, special.expit(eta))
    y *= (g == "a") | (rng.random() < 0.5)
    return pd.DataFrame({"t": t, "x": x, "g": g, "u": u, "v": v, "w": w, "y": y})


def separable(matrix, pull):
    """By a linear programme, the rows that some direction moves as they `pull` while it harms none."""
    moves, free, (n, p) = matrix * np.where(pull, pull, 1)[:, None], pull != 0, matrix.shape
    rows, bounds = np.hstack([-moves, np.eye(n)]), [(None, None)] * p + [(0, int(one)) for one in free]
    cost, zero = np.repeat([0, -1], [p, n]), np.zeros(n)
    return optimize.linprog(cost, rows[free], zero[free], rows[~free], zero[~free], bounds).x[p:] > 0.5


@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
@pytest.mark.parametrize("origin", [0, 1.7e9])
@pytest.mark.parametrize(
    ("seed", "family"), [(320, "poisson"), (604, "poisson"), (3834, "poisson"), (1791, "binomial")]
)
def test_rows_whose_weights_vanish_before_the_others_settle_are_separated(seed, family, origin):
    data = sparse_panel(seed, family)
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g / t + x | v + u[t, x]", data.assign(t=data.t + origin), family, weights="w")
    matrix = model_matrix("y ~ g / t + factor(v) + factor(u) * (t + x)", data).to_numpy()
    rest = data[~separable(matrix, np.where(data.y == 0, -1, family == "binomial"))]
    assert fit.nobs + fit.model.counts.singletons == len(rest)
    expected = glm("y ~ factor(v) + factor(u) * (t + x)", rest, family, weights="w")
    assert fit.deviance == pytest.approx(expected.deviance, rel=1e-10)


def test_the_first_stage_is_tested_under_the_chosen_covariance():
    data = frame(
        a="1 1 1 1 2 2 2 2 3 3 3 3 4 4 4 4",
        z="1 2 3 4 " * 4,
        x="2 6 9 13 3 3 4 3 1 5 10 12 6 5 6 7",
        y="5 11 20 25 8 6 9 9 1 12 19 26 13 9 14 13",
    )
    fit = lm("y ~ 1 | a | x ~ z", data)
    assert fit.coef["x"] == pytest.approx(2.050633)
    assert_allclose(fit.first_stage.table.loc["x", ["statistic", "df_error"]], [13.46362, 11], rtol=1e-6)
    with pytest.warns(LinmodWarning, match=r"weak for x \(F = 3.65\)"):
        assert fit.with_vcov(cluster="a").first_stage.table.statistic["x"] == pytest.approx(3.65047, rel=1e-6)
    assert "F = 3.65 on 1 and 3 DF" in str(fit.summary(cluster="a"))
    with pytest.raises(LinmodError, match=r"too few instruments: 0 for 1.*adds nothing"):
        lm("y ~ 1 | a | x ~ I(2 * a)", data)
    with pytest.raises(LinmodError, match="too few instruments: 1 for 2"):
        lm("y ~ 1 | a | x + I(x^2) ~ z", data)


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
def test_a_separated_level_counts_for_nothing_in_robust_errors(origin):
    rng, n = np.random.default_rng(4), 300
    data = pd.DataFrame(
        {"t": rng.integers(20, size=n), "g": rng.choice(list("pqr"), n), "u": rng.integers(6, size=n)}
    )
    data = data.assign(
        y=rng.poisson(np.exp(data.t / 20)) * (data.g != "r"), t=data.t + origin, c=np.arange(n) % 11
    )
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g / t | u", data, "poisson", contrasts="sum")
    others = glm("y ~ g / t + factor(u)", data[data.g != "r"], "poisson")
    assert fit.separated == ["g1", "g2", "gr:t"]
    for choice in [("HC1",), ("CR2", "c")]:
        found, expected = (one.with_vcov(*choice).se[["gp:t", "gq:t"]] for one in (fit, others))
        assert_allclose(found, expected, rtol=1e-5)
