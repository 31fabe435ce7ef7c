"""Infinite estimates, aliased columns and awkward numbers in the models with several predictors."""

import math

import numpy as np
import pandas as pd
import pytest
from invariance.problems import random_problem
from numpy.testing import assert_allclose
from scipy import linalg, optimize, sparse, stats

import linmod
from linmod import (
    ConvergenceWarning,
    RankWarning,
    SeparationWarning,
    glm,
    hurdle,
    multinom,
    ordinal,
    zero_inflated,
)

rng = np.random.default_rng(3)
DATA = pd.DataFrame({"x": rng.normal(size=300), "g": rng.choice(list("abc"), 300)})
DATA["k"] = np.searchsorted([-1, 0.7], DATA.x + rng.logistic(size=300))
DATA["y"] = rng.poisson(np.exp(1 + DATA.x / 3)) * (rng.random(300) > 0.3)
DATA["even"] = rng.binomial(4, 0.3, 300)  # less variance, and fewer zeros, than a Poisson count has


def test_a_class_that_a_level_never_has_is_named_and_the_rest_is_a_closed_form():
    data = DATA[~((DATA.g == "b") & (DATA.k == 2))]
    with pytest.warns(SeparationWarning, match="no finite estimate of '2:gb'"):
        fit = multinom("k ~ g", data)
    assert fit.converged and fit.separated == ["2:gb"] and "separation" in str(fit.summary())
    counts = pd.crosstab(data.g, data.k).to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True)
    assert fit.se["1:gb"] == pytest.approx(np.sqrt((1 / counts[:2, :2]).sum()))
    with pytest.warns(SeparationWarning, match="row 1"):
        found = fit.predict({"g": list("abc")}, se=True)
    assert_allclose(found["fit"], shares, atol=1e-10)
    errors = np.sqrt(shares * (1 - shares) / counts.sum(axis=1, keepdims=True))
    assert_allclose(found["se"], np.where(counts, errors, np.nan))


def ordered_margins(k, rows):
    units = np.eye(k.max() + 1)
    return [
        sign * np.r_[units[j, :-1], -row[1:]]
        for y, row in zip(k, rows, strict=True)
        for sign, j in ((1, y), (-1, y - 1))
        if 0 <= j < k.max()
    ]


def infinite(margins):
    """The columns that the margins which no direction can raise leave undetermined, by a linear programme."""
    margins = np.unique(margins, axis=0)
    m, p = margins.shape
    solved = optimize.linprog(
        np.r_[np.zeros(p), -np.ones(m)],
        A_ub=sparse.hstack([-margins, sparse.eye(m)]),
        b_ub=np.zeros(m),
        bounds=[(None, None)] * p + [(0, 1)] * m,
    )
    rest = np.vstack([margins[solved.x[p:] < 0.5], np.zeros(p)])
    return np.linalg.norm(linalg.null_space(np.linalg.qr(rest, mode="r"), 1e-11), axis=1) > 1e-9


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize("link", [None, "logit", "probit", "cloglog"])
def test_the_infinite_coefficients_are_those_of_the_linear_programme(link, seeds=range(40)):
    wrong = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        n = rng.choice([10, 20, 40, 120])
        x, g = (
            rng.standard_t(3, n).round(rng.choice([0, 2])),
            rng.permutation(np.arange(n) % rng.choice([2, 3, 6])),
        )
        latent = rng.choice([1, 4, 20]) * (x + rng.normal(size=6)[g]) + rng.logistic(size=n)
        k = (latent.argsort().argsort() + 1) * (classes := rng.choice([2, 3, 4])) // (n + 1)
        data, formula = (
            {"x": x, "g": g.astype(str), "k": k},
            f"k ~ {rng.choice(['x', 'g', 'x + g', 'x * g'])}",
        )
        fit = multinom(formula, data) if link is None else ordinal(formula, data, link)
        rows, units = linmod.model_matrix(formula, data).to_numpy(), np.eye(classes)
        if link is None:
            margins = [
                np.kron((units[y] - other)[1:], row)
                for y, row in zip(k, rows, strict=True)
                for other in units
            ]
        else:
            margins = ordered_margins(k, rows)
        kept = fit.coef.notna().to_numpy()
        if (
            not fit.converged
            or fit.separated != fit.coef.index[kept][infinite(np.array(margins)[:, kept])].tolist()
        ):
            wrong.append(seed)
    assert not wrong


@pytest.mark.parametrize("seed", [1197, 1295, 1582, 3333, 3351, 4303, 4532])
def test_separation_is_proved_after_the_cloglog_tail_has_vanished(seed):
    problem = random_problem("ordinal cloglog", seed)
    fit, data = problem.fit(), problem.data
    rows = linmod.model_matrix(problem.formula, data, contrasts=problem.contrasts).to_numpy()
    margins, kept = np.array(ordered_margins(data.y.to_numpy(int), rows)), fit.coef.notna().to_numpy()
    assert fit.converged
    assert fit.separated == fit.coef.index[kept][infinite(margins[:, kept])].tolist()


def test_without_excess_zeros_the_fit_is_the_glm():
    with pytest.warns(SeparationWarning, match="no excess zeros.*zero_\\(Intercept\\)"):
        fit = zero_inflated("even ~ x", DATA)
    plain = glm("even ~ x", DATA, "poisson")
    assert fit.converged and fit.loglik == pytest.approx(plain.loglik, abs=1e-9)
    assert_allclose([fit.coef[:2], fit.se[:2]], [plain.coef, plain.se], rtol=1e-7)
    assert_allclose(fit.predict(DATA[:5], se=True), plain.predict(DATA[:5], se=True), rtol=1e-7)


@pytest.mark.parametrize("kind", [zero_inflated, hurdle])
def test_an_infinite_theta_is_named_and_leaves_the_poisson_fit(kind):
    data = DATA.assign(y=(DATA.even + 2) * (DATA.y > 0))
    with pytest.warns(ConvergenceWarning, match="theta has no finite estimate"):
        fit = kind("y ~ x", data, "negative_binomial")
    plain = kind("y ~ x", data)
    assert fit.converged and fit.theta == math.inf and math.isnan(fit.theta_se) and not fit.separated
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-7)
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-9) and "Theta" in str(fit.summary())


def test_a_vanishing_theta_leaves_the_logarithmic_distribution():
    y = np.repeat([0, 1, 2, 3, 40, 900], [20, 60, 6, 2, 1, 1])
    with (
        pytest.warns(SeparationWarning, match="longer tail"),
        pytest.warns(ConvergenceWarning, match="theta"),
    ):
        fit = hurdle("y ~ 1", {"y": y}, "negative_binomial")
    best = optimize.minimize_scalar(
        lambda odds: -stats.logser.logpmf(y[y > 0], 1 / (1 + np.exp(-odds))).sum(), (1, 5), tol=1e-10
    )
    assert fit.theta == 0 and fit.loglik == pytest.approx(20 * np.log(2 / 9) + 70 * np.log(7 / 9) - best.fun)
    assert_allclose(fit.fitted, y.mean())


@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
@pytest.mark.parametrize("kind", [zero_inflated, hurdle])
def test_a_level_with_only_zeros_is_named_and_leaves_the_other_rows_fit(kind):
    data = DATA.assign(y=DATA.y * (DATA.g != "c"))
    with pytest.warns(SeparationWarning, match="zero_gc"):
        fit = kind("y ~ x + g", data, zero="~ g")
    rest = kind("y ~ x + g", data[data.g != "c"], zero="~ g")
    assert fit.converged and fit.se[["count_gc", "zero_gc"]].isna().all()
    assert_allclose([fit.coef[rest.coef.index], fit.se[rest.coef.index]], [rest.coef, rest.se], rtol=1e-7)
    assert_allclose(fit.fitted[data.g == "c"], 0, atol=1e-10)


@pytest.mark.parametrize("absent", [0, 1, 3])
def test_a_group_that_lacks_an_ordered_class_has_the_fit_of_its_other_classes(absent):
    data = DATA.assign(k=np.arange(300) % 4, site=np.arange(300) // 150).query("site == 0 or k != @absent")
    with pytest.warns(linmod.LinmodWarning):
        fits = ordinal("k ~ x", data, by="site")
    alone = ordinal("k ~ x", data[data.site == 1])
    assert_allclose([fits.coef.x[1], fits.se.x[1], fits[1].loglik], [alone.coef.x, alone.se.x, alone.loglik])
    assert_allclose(fits[1].fitted[alone.classes], alone.fitted)
    assert fits[1].aic == pytest.approx(alone.aic)
    assert_allclose(fits[1].proportional_odds().table, alone.proportional_odds().table)


@pytest.mark.parametrize(
    ("kind", "response"), [(multinom, "k"), (ordinal, "k"), (zero_inflated, "y"), (hurdle, "y")]
)
class TestAwkwardColumns:
    def test_an_aliased_column_is_nan_and_changes_nothing(self, kind, response):
        data = DATA.assign(twice=2 * DATA.x + 1)
        with pytest.warns(RankWarning, match="twice depends on"):
            fit = kind(f"{response} ~ x + twice + g", data)
        plain = kind(f"{response} ~ x + g", data)
        assert_allclose([fit.coef.dropna(), fit.se.dropna()], [plain.coef, plain.se])
        with pytest.warns(RankWarning, match="row 1"):
            found = np.asarray(fit.predict({"x": [1, 1], "twice": [3, 0], "g": ["a", "a"]}))
        assert np.isfinite(found[0]).all() and np.isnan(found[1]).all()

    def test_raw_powers_give_the_fit_of_orthogonal_ones(self, kind, response):
        data = DATA.assign(t=DATA.x + 30)
        raw, plain = (kind(f"{response} ~ poly(t, 4, raw={raw})", data) for raw in ("TRUE", "FALSE"))
        assert raw.converged and raw.loglik == pytest.approx(plain.loglik, abs=1e-7)
        assert_allclose(raw.predict(se=True), plain.predict(se=True), rtol=1e-6)

    def test_weights_are_repeated_rows_in_any_unit(self, kind, response):
        weights = np.arange(300) % 3
        repeated = kind(f"{response} ~ x + g", DATA.loc[DATA.index.repeat(weights)])
        for unit in (1e-12, 1, 1e12):
            fit = kind(f"{response} ~ x + g", DATA, weights=weights * unit)
            assert_allclose([fit.coef, fit.se * unit**0.5], [repeated.coef, repeated.se], rtol=1e-7)


@pytest.mark.parametrize("kind", [multinom, ordinal])
@pytest.mark.parametrize("size", [1e4, 1e12, 1e30])
def test_a_huge_predictor_that_is_fitted_perfectly_is_no_separation(kind, size):
    fit, plain = kind("k ~ x", pd.concat([DATA, DATA[:1].assign(x=size, k=2)])), kind("k ~ x", DATA)
    assert fit.converged
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-7)


@pytest.mark.parametrize("kind", [zero_inflated, hurdle])
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ 0 + g", "y ~ 0 + g + offset(log(e))"])
def test_huge_counts_need_no_start(kind, formula):
    data = DATA.assign(
        y=np.random.default_rng(0).poisson(1e9 * np.where(DATA.g == "a", 1, 1e-5)) * (DATA.y > 0), e=1e20
    )
    fit = kind(formula, data)
    assert fit.converged
    assert_allclose(fit.predict(type="count"), data.g.map(data[data.y > 0].groupby("g").y.mean()), rtol=1e-10)
    assert_allclose(fit.predict(type="prob0"), (data.y == 0).mean())


def test_a_zero_part_that_is_best_as_a_step_is_found():
    """There is a regular maximum at -28.598 too. pscl's negative binomial gets as far as -27.70178."""
    data = {
        "x": [v / 10 for v in [-2, 21, -2, -13, -7, 10, 1, -8, 0, 15, 3, -2, 0, -15, 4, 9, -3, -3, -4, -8]],
        "g": list("abaabccacccabcbbbaba"),
        "y": [0, 2, 0, 1, 1, 5, 3, 0, 2, 2, 1, 2, 4, 0, 0, 2, 0, 1, 0, 2],
    }
    with pytest.warns(SeparationWarning, match="zero_x"):
        fit = zero_inflated("y ~ x + g | x", data)
    assert fit.converged and fit.loglik >= -27.70178


def test_a_hurdle_whose_positive_counts_are_all_one_says_so():
    with pytest.warns(linmod.LinmodWarning) as caught:
        hurdle("y ~ x", DATA.assign(y=(DATA.k > 0) * 1), "negative_binomial")
    assert "are all 1" in str(caught.pop(SeparationWarning).message)


@pytest.mark.parametrize(("bar", "zero"), [("1", "~ 1"), (". + g", "~ x + g"), ("g", "~ g")])
def test_update_takes_the_zero_part_after_a_bar(bar, zero):
    updated = hurdle("k ~ x | x", DATA).update(f". ~ . + g | {bar}")
    assert updated.coef.equals(hurdle("k ~ x + g", DATA, zero=zero).coef)


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_glm_sends_three_numbered_classes_to_these_models(family):
    with pytest.raises(linmod.LinmodError, match="use multinom, or ordinal"):
        glm("k ~ x", DATA, family)


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize("origin", [0, 2000, -2000, 1.7e9])
@pytest.mark.parametrize("terms", ["g / t", "0 + g + t"])
def test_a_level_with_only_zeros_has_a_hurdle_mean_of_zero_at_any_origin(terms, origin):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.choice(list("abc"), 600), "t": rng.integers(20, size=600)})
    data = data.assign(y=rng.poisson(np.exp(data.t / 20)) * (data.g != "c"), t=data.t + origin)
    fit = hurdle(f"y ~ {terms} | g", data)
    for values in (fit.fitted, fit.predict(data), fit.residuals("response")):
        assert_allclose(values[data.g == "c"], 0, atol=1e-10)
