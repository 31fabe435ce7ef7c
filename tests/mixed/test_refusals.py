"""Awkward data gives the right fit, a warning that names the trouble, or a clear error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmod import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning, glmer, lmer

rng = np.random.default_rng(1)
G = np.repeat(np.arange(10), 12)
EFFECT, NOISE, X = rng.normal(size=10)[G], rng.normal(size=120), rng.normal(size=120)
D = pd.DataFrame({"g": G, "x": X, "f": list("uvw") * 40, "y": X + EFFECT + NOISE})
D = D.assign(
    hit=(D.y > 0) * 1, count=rng.poisson(np.exp(1 + EFFECT / 2)), time=rng.gamma(5, 0.6 + EFFECT / 8)
)


def assert_same(fit, other, k=None):
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-7)
    assert_allclose(fit.coef[:k], other.coef, rtol=1e-5)
    assert_allclose(fit.se[:k], other.se, rtol=1e-5)


@pytest.mark.parametrize(
    ("right", "columns", "message"),
    [
        ("(1 | g)", {"g": 1}, r"\(1 \| g\) needs at least two levels"),
        ("(1 | g)", {"g": range(120)}, r"\(1 \| g\) has as many levels as there are rows"),
        ("(1 | x)", {}, r"\(1 \| x\) has as many levels as there are rows"),
        ("(x | g)", {"g": np.arange(120) // 2}, "120 effects for 120 rows"),
        ("(factor(k) | g)", {"k": np.arange(120) % 40}, "the limit is 32"),
        ("(1 | g)", {"y": 3.1}, "or it is constant"),
        ("x + (1 | g)", {"y": 0.1 + 0.3 * X}, "fit y exactly"),
        ("(1 | g)", {"y": EFFECT}, "predict the response exactly"),
        ("x + (x | g)", {"y": EFFECT * X}, "predict the response exactly"),
        ("(x + k | g)", {"k": 2 * X}, "k depends on 'x'"),
        ("(k || g)", {"k": 2.0}, "k is constant"),
        ("factor(g) + (1 | g)", {}, "make g fixed or random, not both"),
        ("factor(g):x + (x | g)", {}, "make g fixed or random, not both"),
        ("k + (1 | g)", {"g": G // 5, "k": G // 5}, "already give each level of g its own effect"),
        ("(1 | g)", {"g": None}, "g is missing in 120"),
        ("(x | g)", {"x": np.where(G, X, np.inf)}, "x is infinite"),
        ("(1 | g)", {"g": ["a", "b", " a"] * 40}, "differ only in spaces"),
        ("(1 | g:f)", {"f": ["a b", "c", "a\xa0b"] * 40}, "invisible characters"),
        ("(1 | g)", {"g": [1, 2, "1"] * 40}, "both as a number and as text"),
    ],
)
def test_what_lmer_refuses(right, columns, message):
    with pytest.raises(LinmodError, match=message):
        lmer(f"y ~ {right}", D.assign(**columns))


@pytest.mark.parametrize(
    ("family", "columns", "message"),
    [
        ("binomial", {"y": G % 2}, "no level of g has both successes and failures"),
        ("binomial", {"y": D.hit, "g": range(120)}, "no level of g has both successes and failures"),
        ("poisson", {"y": D["count"], "g": 1}, "needs at least two levels"),
        ("poisson", {"y": D["count"] * 1e9}, "average more than 100,000,000"),
        ("gamma", {"y": 3.0}, "or it is constant"),
        ("gaussian", {}, "use lmer"),
        ("quasipoisson", {}, "use negative_binomial"),
    ],
)
def test_what_glmer_refuses(family, columns, message):
    with pytest.raises(LinmodError, match=message):
        glmer("y ~ x + (1 | g)", D.assign(**columns), family)


def test_a_model_too_large_for_memory_is_refused_with_its_size():
    a, b, y = np.random.default_rng(2).integers(0, 300_000, (3, 900_000))
    with pytest.raises(LinmodError, match=r"needs about [\d,.]+ [GT]B"):
        lmer("y ~ (1 | a) + (1 | b)", {"y": y, "a": a, "b": b})


@pytest.mark.parametrize(
    ("overlapping", "plain", "named"),
    [
        ("(1 | g) + (x | g)", "(x | g)", r"\(1 \| g\) and \(x \| g\)"),
        ("(1 | g) + (1 | I(-g))", "(1 | g)", r"\(1 \| g\) and \(1 \| I\(-g\)\)"),
        ("(1 | g) + (0 + f | g)", "(f | g)", r"\(1 \| g\) and \(0 \+ f \| g\)"),
        ("(f | g) + (1 | g:f)", "(f | g)", r"\(f \| g\) and \(1 \| g:f\)"),
        ("(I(g > 4) | g)", "(0 + factor(g > 4) || g)", r"\(I\(g > 4\) \| g\)"),
    ],
)
def test_variances_that_cannot_be_told_apart_are_named(overlapping, plain, named):
    with pytest.warns(RankWarning, match=f"the variances of {named} cannot all be told apart"):
        fit = lmer(f"y ~ x + {overlapping}", D)
    other = lmer(f"y ~ x + {plain}", D)
    assert_same(fit, other)
    assert_allclose(fit.tidy().df, other.tidy().df, rtol=1e-3)


def test_an_aliased_fixed_column_is_left_out():
    with pytest.warns(RankWarning, match="k depends on 'x'"):
        fit = lmer("y ~ x + k + (1 | g)", D.assign(k=2 * X))
    assert_same(fit, lmer("y ~ x + (1 | g)", D), k=2)


def test_without_fixed_effects_the_variances_have_a_closed_form():
    within = D.groupby("g").y.var().mean()
    between = (D.groupby("g").y.mean() ** 2).mean() - within / 12
    assert_allclose(lmer("y ~ 0 + (1 | g)", D).variances.estimate ** 2, [between, within], rtol=1e-6)


def test_a_between_group_spread_far_above_the_residual():
    data = D.assign(y=1e4 * EFFECT + NOISE)
    fit, groups = lmer("y ~ (1 | g)", data), data.groupby("g").y
    found = [fit.sigma**2, fit.se.iloc[0], fit.tidy().df[0]]
    assert_allclose(found, [groups.var().mean(), groups.mean().sem(), 9], rtol=1e-5)


@pytest.mark.parametrize("column", ["g", "x", "w"])
def test_rows_with_a_missing_group_or_slope_or_no_weight_are_left_out(column):
    data, kept = D.assign(w=1.0), (G > 0) & (D.index % 7 > 0)
    data[column] = data[column].where(kept, 0 if column == "w" else np.nan)
    fit = lmer("y ~ (x | g)", data, weights="w")
    assert_same(fit, lmer("y ~ (x | g)", D[kept]))
    assert fit.ranef().level.nunique() == 9


@pytest.mark.parametrize("weight", [1e-12, 1e12])
def test_the_weights_unit_changes_only_sigma(weight):
    fit, plain = lmer("y ~ x + (1 | g)", D.assign(w=weight), weights="w"), lmer("y ~ x + (1 | g)", D)
    assert_same(fit, plain)
    assert fit.sigma == pytest.approx(plain.sigma * weight**0.5, rel=1e-6)


@pytest.mark.parametrize(
    "ids", [G / 10, 1 + G * 1e-13, G + 2**60, pd.to_datetime(G, unit="D"), pd.Categorical(G, range(20))]
)
def test_any_type_names_the_groups(ids):
    assert_same(lmer("y ~ x + (1 | g)", D.assign(g=ids)), lmer("y ~ x + (1 | g)", D))


@pytest.mark.parametrize(("family", "y"), [("binomial", (X > 0) * 1), ("binomial", 0), ("poisson", 0)])
def test_complete_separation_leaves_no_standard_error(family, y):
    with pytest.warns(SeparationWarning):
        assert glmer("y ~ x + (1 | g)", D.assign(y=y), family).se.isna().all()


@pytest.mark.parametrize(("family", "y"), [("binomial", "hit"), ("poisson", "count")])
def test_a_level_of_zeros_leaves_the_fit_to_the_other_rows(family, y):
    formula = f"{y} ~ x + f + (1 | g)"
    with pytest.warns(SeparationWarning, match="no finite estimate of 'fw'"):
        fit = glmer(formula, D.assign(**{y: D[y] * (D.f != "w")}), family)
    assert_same(fit, glmer(formula, D[D.f != "w"], family), k=3)
    assert np.isnan(fit.se["fw"])


def test_counts_that_are_not_overdispersed_give_the_poisson_fit():
    data = D.assign(y=np.round(np.exp(2 + EFFECT / 2 + X / 10)))
    with pytest.warns(ConvergenceWarning, match="not overdispersed"):
        fit = glmer("y ~ x + (1 | g)", data, "negative_binomial")
    assert_same(fit, glmer("y ~ x + (1 | g)", data, "poisson"))


def test_large_counts_reveal_each_group_s_effect():
    fit = glmer("y ~ (1 | g)", D.assign(y=np.round(1e6 * np.exp(EFFECT))), "poisson")
    assert_allclose([fit.variances.estimate[0], fit.se.iloc[0] * 10**0.5], EFFECT.std(), rtol=1e-3)


@pytest.mark.parametrize("link", ["log", "inverse", "identity", "sqrt"])
def test_a_gamma_fit_is_the_same_in_any_unit(link):
    fit, small = (glmer(f"I(time * {unit}) ~ x + (1 | g)", D, "gamma", link=link) for unit in (1, 1e-8))
    assert small.loglik == pytest.approx(fit.loglik + 120 * np.log(1e8), abs=1e-6)
    assert_allclose(small.tidy().statistic[1], fit.tidy().statistic[1], rtol=1e-4)


def test_group_names_that_differ_only_in_case_are_pointed_out():
    data = D.assign(g=["Anna", "Bert", "ANNA"] * 40)
    with pytest.warns(LinmodWarning, match="'ANNA' and 'Anna'"):
        fit = lmer("y ~ (1 | g)", data)
    assert_same(fit, lmer("y ~ (1 | factor(g))", data))


def test_a_response_that_is_separated_within_every_group_is_flagged():
    """No finite slope is the maximum, though Laplace's approximation has one."""
    rng = np.random.default_rng(3)
    g, x = np.arange(200) % 10, rng.standard_normal(200)
    data = {"y": x > np.linspace(-1, 1, 10)[g], "x": x, "g": g}
    with pytest.warns(SeparationWarning, match="almost perfectly"):
        glmer("y ~ x + (1 | g)", data, "binomial")
