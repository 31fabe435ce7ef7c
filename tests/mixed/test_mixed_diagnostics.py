"""A mixed model's checks, influence and plots."""

from collections import Counter

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from support import fixture

import linmod
from linmod import LinmodError, datasets, glmer, lm, lmer, vif

matplotlib.use("Agg")
R = fixture("mixed_summary")
SLEEP = datasets.load("sleepstudy")
SLOPES = "Reaction ~ Days + (Days | Subject)"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def sample(seed, groups=60, size=6):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    rows, levels = rng.normal(size=(2, len(g))), rng.normal(size=(2, groups))[:, g]
    return rng, pd.DataFrame({"g": g, "x": rows[0], "e": rows[1], "w": levels[0], "u": levels[1]})


def test_leverage_and_inflation_equal_rs():
    assert lmer(SLOPES, SLEEP).influence()["hat"].to_numpy() == pytest.approx(R["hat"], rel=1e-6)
    fit = lmer("Y ~ N * V + (1 | B:V)", datasets.load("oats"))
    assert vif(fit)["vif"].to_numpy() == pytest.approx(R["vif"], rel=1e-6)


def test_influence_is_that_of_deleting_the_row_at_the_same_variance_ratio():
    rng, d = sample(0, 8, 4)
    d = d.assign(y=d.x + 2 * d.u + d.e, p=rng.uniform(1, 3, len(d)))
    fit = lmer("y ~ x + w + (1 | g)", d, weights="p")
    x, y, n = np.c_[np.ones(len(d)), d.x, d.w], d.y.to_numpy(), len(d)
    ratio = (fit.variances["estimate"][0] / fit.sigma) ** 2
    v = np.diag(1 / d.p) + ratio * np.equal.outer(d.g.to_numpy(), d.g.to_numpy())
    information, found = x.T @ np.linalg.solve(v, x), fit.influence(dfbetas=True, dfbeta=True)
    for i in (0, 9, 31):
        rest = np.arange(n) != i
        root = np.linalg.cholesky(v[np.ix_(rest, rest)])
        coef, rss, *_ = np.linalg.lstsq(*(np.linalg.solve(root, a[rest]) for a in (x, y)), rcond=None)
        change, sigma = fit.coef.to_numpy() - coef, np.sqrt(rss[0] / (n - 4))
        assert found["cooks_d"][i] == pytest.approx(change @ information @ change / 3 / fit.sigma**2)
        errors = sigma * np.sqrt(np.linalg.inv(information).diagonal())
        assert found.filter(like="dfbetas_").iloc[i].to_numpy() == pytest.approx(change / errors)
        assert found.filter(like="dfbeta_").iloc[i].to_numpy() == pytest.approx(change)
        assert found["sigma"][i] == pytest.approx(sigma)
        left = np.linalg.solve(root, x[rest])
        ratio = (sigma / fit.sigma) ** 6 * np.linalg.det(information) / np.linalg.det(left.T @ left)
        assert found["covratio"][i] == pytest.approx(ratio)
        assert abs(found["student_resid"][i]) == pytest.approx(
            np.sqrt((n - 3) * fit.sigma**2 - rss[0]) / sigma
        )


@pytest.mark.parametrize(
    ("response", "problem", "words"),
    [
        ("x + 0.4 * x**2 + u + e", "linearity", "curve in x"),
        ("x + w**2 + u + e", "linearity", "curve in w"),
        ("x + u + 3 * abs(e)", "normality", "skewed right"),
        ("x + u + e * exp(0.4 * x)", "equal variance", "the variance"),
        ("x + 2 * exp(u) + e", "normal effects", "(Intercept) by g is skewed right"),
        ("x + u + e + 8 * (index == 5)", "outliers", "row 5 is an outlier"),
    ],
)
def test_check_finds_a_planted_fault(response, problem, words):
    d = sample(1)[1]
    report = lmer("y ~ x + w + (1 | g)", d.assign(y=d.eval(response))).check()
    assert problem in report.problems
    assert words in report.table.loc[problem, "verdict"]
    assert not any(word in str(report) for word in ("box_cox", "robust", "quasi", "a glm "))


def test_check_finds_overdispersion_zeros_and_collinearity():
    rng, d = sample(2)
    d = d.assign(y=rng.poisson(np.exp(1.5 + d.u / 2)) * (d.e > -0.8), z=d.x + rng.normal(0, 0.05, len(d)))
    report = glmer("y ~ x + z + (1 | g)", d, "poisson").check()
    assert {"overdispersion", "excess zeros", "collinearity"} <= set(report.problems)
    assert "quasi" not in str(report)


def test_check_names_a_singular_term_and_a_factor_of_few_levels():
    d = pd.DataFrame({"g": np.repeat(list("abc"), 4), "y": [1, 2, 3, 6] * 3})
    report = lmer("y ~ 1 + (1 | g)", d).check()
    assert "(1 | g), the variance is 0" in report.table.loc["singular fit", "verdict"]
    assert "g has 3" in report.table.loc["levels", "verdict"]
    assert report.problems[:2] == ["singular fit", "levels"]


@pytest.mark.parametrize(
    ("draws", "groups", "size", "mean"), [(150, 50, 2, None), (8, 1500, 4, 0.0), (8, 2000, 2, 3.0)]
)
def test_checks_hold_their_size(draws, groups, size, mean):
    """Pairs have the most correlated residuals, and many small groups show any bias from shrinkage."""
    failures = Counter()
    for seed in range(draws):
        rng, d = sample(seed, groups, size)
        if mean is None:
            fit = lmer("y ~ x + w + (1 | g)", d.assign(y=d.x + 3 * d.u + d.e))
        else:
            fit = glmer("y ~ x + (1 | g)", d.assign(y=rng.poisson(np.exp(mean + d.x / 2 + d.u))), "poisson")
        failures.update(fit.check(0.25).problems)
    assert max(failures.values(), default=0) <= stats.binom.ppf(0.999, draws, 0.05)


def test_rows_of_zero_weight_and_missing_rows_change_no_diagnostic():
    data = SLEEP.assign(p=(SLEEP.index % 7 > 0) * 1.0, Days=SLEEP.Days.mask(SLEEP.index == 3))
    fit, plain = lmer(SLOPES, data, weights="p"), lmer(SLOPES, data[data.p > 0].dropna())
    pd.testing.assert_frame_equal(fit.check().tests, plain.check().tests, rtol=1e-4)
    pd.testing.assert_frame_equal(fit.influence(True), plain.influence(True), rtol=1e-4)


def test_one_group_of_several_has_the_diagnostics_of_its_own_fit():
    data = SLEEP.assign(half=SLEEP.index // 90)
    fit, alone = lmer(SLOPES, data, by="half")[1], lmer(SLOPES, data[data.half == 1])
    pd.testing.assert_frame_equal(fit.check().tests, alone.check().tests, rtol=1e-4)
    pd.testing.assert_frame_equal(fit.ranef(), alone.ranef(), rtol=1e-4)


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + (1 | g)",
        "y ~ x + I(2 * x) + w + (x | g)",
        "y ~ 0 + x + (0 + w | g)",
        "y ~ x + never + (1 | g)",
    ],
)
@pytest.mark.parametrize("family", [None, "binomial"])
def test_degenerate_fits_can_be_checked_and_drawn(formula, family):
    d = sample(3, 12)[1]
    d = d.assign(never=d.index < 4, y=(d.e + d.u > 0) * (d.index >= 4) * 1.0)
    fit = glmer(formula, d, family) if family else lmer(formula, d)
    assert fit.check().table.loc["levels", "ok"]
    assert len(fit.influence(True)) == len(d)
    assert len(fit.plot([5, 6, 7]).axes) == 3
    assert "Random effects" in str(fit.summary())


def test_the_default_panels_end_with_the_random_effects():
    fit = lmer(SLOPES, SLEEP)
    panel = fit.plot().axes[-1]
    modes = fit.ranef().query("term == 'Days'")
    spread = np.sqrt(fit.variances["estimate"][1] ** 2 - modes["std_error"] ** 2)
    assert panel.lines[1].get_ydata() == pytest.approx(np.sort(modes["estimate"] / spread))
    with pytest.raises(LinmodError, match="which=7"):
        lm("Reaction ~ Days", SLEEP).plot(7)


def test_caterpillars_show_each_level_with_its_interval():
    fit = lmer(SLOPES, SLEEP)
    axes, modes = fit.plot_ranef(level=0.9).axes, fit.ranef().query("term == 'Days'").sort_values("estimate")
    assert [panel.get_title() for panel in axes] == ["(Intercept)", "Days"]
    assert [label.get_text() for label in axes[1].get_yticklabels()] == modes["level"].tolist()
    upper = [segment[1, 0] for segment in axes[1].collections[0].get_segments()]
    assert upper == pytest.approx((modes["estimate"] + stats.norm.ppf(0.95) * modes["std_error"]).tolist())
    with pytest.raises(LinmodError, match="Subject"):
        fit.plot_ranef("subject")


def test_a_caterpillar_of_many_levels_keeps_its_extremes():
    d = sample(4, 5000, 2)[1]
    fit = lmer("y ~ x + (1 | g)", d.assign(y=d.u + d.e))
    shown = fit.plot_ranef().axes[0].lines[-1].get_xdata()
    assert len(shown) <= 600
    assert shown[-5:] == pytest.approx(np.sort(fit.ranef()["estimate"])[-5:])


def test_plot_fit_draws_the_line_of_the_fixed_effects():
    fit = lmer(SLOPES, SLEEP)
    days, line = next(one for one in fit.plot_fit().axes[0].lines if len(one.get_xdata()) == 200).get_data()
    assert line == pytest.approx(251.405105 + 10.467286 * days)


def test_a_group_without_a_fit_gives_that_as_the_reason():
    with pytest.warns(linmod.LinmodWarning):
        fit = lmer(SLOPES, SLEEP.assign(first=SLEEP.index < 3), by="first")[True]
    for method in (fit.check, fit.plot, fit.influence, fit.plot_ranef):
        with pytest.raises(LinmodError, match="this group has no fit"):
            method()


def test_a_loaded_fit_draws_its_effects_and_says_why_it_cannot_be_checked(tmp_path):
    lmer(SLOPES, SLEEP).save(tmp_path / "fit.json")
    fit = linmod.load(tmp_path / "fit.json")
    assert len(fit.plot_ranef().axes) == 2
    for method in (fit.check, fit.plot, fit.influence, fit.plot_fit):
        with pytest.raises(LinmodError, match="rows"):
            method()
