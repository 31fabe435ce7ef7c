"""Terms, partial residuals, added variables and outliers, beside R's stats and car."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from support import fixture

import linmod
from linmod import LinmodError, RankWarning, datasets, glm, lm, lm_fit, lmer, outlier_test

R = fixture("terms")
DATA, NEW = pd.DataFrame(R["data"], index=range(1, 23)), pd.DataFrame(R["new"])
every_model = pytest.mark.parametrize("name", R["models"])


def close(ours, theirs):
    assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)


@cache
def fitted(name):
    case = R["models"][name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RankWarning)
        if case["family"]:
            return glm(case["formula"], DATA, case["family"]), case
        return lm(case["formula"], DATA, weights=case["weights"]), case


def panels(count):
    return Figure().subplots(count, squeeze=False).ravel()


@every_model
def test_terms_and_partial_residuals_equal_rs(name):
    fit, case = fitted(name)
    found, labels = fit.predict(type="terms", se=True), case["labels"]
    assert found.columns.tolist() == [*labels, *(f"se_{label}" for label in labels)]
    close(found, np.c_[case["terms"], case["se"]])
    close(found.attrs["constant"], case["constant"])
    close(fit.predict(NEW.drop(columns="w"), type="terms"), case["new"])
    close(fit.residuals("partial"), case["partial"])
    if "lower" in case:
        close(fit.predict(NEW, "terms", "confidence", level=0.9).filter(like="lower_"), case["lower"])


@every_model
def test_deletion_measures_equal_rs(name):
    fit, case = fitted(name)
    close(fit.influence(dfbeta=True).loc[:, "covratio":].dropna(axis=1), case["deletion"])


@every_model
def test_the_outlier_test_equals_cars(name):
    fit, case = fitted(name)
    (row, student, p, bonferroni), found = case["outlier"], outlier_test(fit)
    if name == "gamma":  # car takes the estimated dispersion for known
        p = 2 * stats.t.sf(abs(student), 18)
        bonferroni = 22 * p
    assert found.table.index[0] == row
    assert_allclose(found.table.iloc[0], [student, p, min(bonferroni or 1, 1)], rtol=1e-6)
    assert ("No studentized residual" in str(found)) == (found.p_value >= 0.05)


def test_outliers_have_the_residuals_of_influence():
    mixed = lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy"))
    for fit in (mixed, glm("count ~ z", DATA, "quasipoisson"), lm("y ~ I(x == max(x))", DATA)):
        found = outlier_test(fit, 0.9).table["student_resid"]
        close(found, fit.influence()["student_resid"][found.index])


def test_errors_of_terms_do_not_depend_on_the_number_of_new_rows():
    fit, case = fitted("factors")
    close(fit.predict(pd.concat([DATA] * 100), "terms", se=True).iloc[:22, 3:], case["se"])


def test_outliers_are_listed_from_the_worst_and_counted():
    y = np.random.default_rng(0).normal(size=500)
    y[[3, 9, 20]] = 9, -12, 10
    found = outlier_test(lm("y ~ 1", {"y": y}), max_rows=2)
    assert (found.table.index.tolist(), found.count) == ([9, 20], 3) and "and 1 more" in str(found)


@pytest.mark.parametrize("name", [name for name, case in R["models"].items() if "added" in case])
def test_added_variable_plots_have_cars_points(name):
    fit, case = fitted(name)
    fit.plot_added(ax=(axes := panels(len(case["added"]))))
    for ax, (term, expected) in zip(axes, case["added"].items(), strict=True):
        assert ax.get_xlabel() == f"{term} | others"
        close(ax.lines[0].get_xydata(), expected)


def test_a_glms_added_variable_plot_has_the_coefficient_and_its_error():
    fit, _ = fitted("poisson")
    x, y = fit.plot_added("x", ax=panels(1)).axes[0].lines[0].get_xydata().T
    assert_allclose([x @ y / (x @ x), (x @ x) ** -0.5], [fit.coef["x"], fit.se["x"]], rtol=1e-6)


def test_term_plots_have_the_partial_residuals_against_the_datas_columns():
    fit, case = fitted("factors")
    fit.plot_terms(ax=(axes := panels(3)))
    assert [ax.get_xlabel() for ax in axes] == ["x", "g", "z"]
    close(np.array([ax.lines[0].get_ydata() for ax in axes]).T, case["partial"])
    close(axes[2].lines[0].get_xdata(), DATA.z)
    grid, curve = axes[0].lines[1].get_xydata().T
    close(curve, fit.coef["log(x)"] * (np.log(grid) - np.log(DATA.x).mean()))
    half = stats.t.ppf(0.975, fit.df_residual) * np.array(case["se"])[:6, 1]
    close([bar.get_height() for bar in axes[1].patches], 2 * half)


def test_the_fit_plot_moves_points_to_where_the_curve_is():
    fit = lm("y ~ x + z", DATA)
    ax = fit.plot_fit("x", ax=panels(1)).axes[0]
    close(ax.lines[0].get_ydata(), DATA.y - fit.coef["z"] * (DATA.z - DATA.z.mean()))
    assert ax.get_ylabel() == "y (partial residuals)"
    close(fit.plot_fit("x", partial=False, ax=panels(1)).axes[0].lines[0].get_ydata(), DATA.y)
    rates = glm("count ~ x + offset(log(w))", DATA, "poisson").plot_fit(ax=panels(1)).axes[0]
    close(rates.lines[0].get_ydata(), DATA["count"] / DATA.w * DATA.w.mean())


@pytest.mark.parametrize(("origin", "unit"), [(2.0**31, 1.0), (0.0, 1e-9), (0.0, 1e12)])
def test_nothing_depends_on_origin_or_units(origin, unit):
    data = DATA.assign(x=(DATA.x * 100).round())
    plain, moved = (lm("y ~ x + g", d, weights="w") for d in (data, data.assign(x=origin + unit * data.x)))
    close(moved.predict(type="terms", se=True), plain.predict(type="terms", se=True))
    ours, theirs = (fit.plot_added("x", ax=panels(1)).axes[0].lines[0].get_xydata() for fit in (moved, plain))
    close(ours / [unit, 1], theirs)


def test_rows_of_zero_weight_are_as_if_absent_and_missing_ones_keep_their_place():
    data = DATA.assign(w=DATA.w * (DATA.index > 2))
    fit, alone = (lm("y ~ x + gap", d, weights="w", na_action="exclude") for d in (data, data[2:]))
    assert_frame_equal(fit.residuals("partial")[2:], alone.residuals("partial"))
    assert fit.predict(type="terms").isna().all(axis=1).tolist() == DATA.gap.isna().tolist()
    assert_frame_equal(outlier_test(fit).table, outlier_test(alone).table)
    for plot in ("plot_terms", "plot_added"):
        close(*(getattr(one, plot)(ax=panels(2)).axes[1].lines[0].get_xydata() for one in (fit, alone)))


def test_terms_use_the_fits_covariance_and_its_degrees_of_freedom():
    sleep = datasets.load("sleepstudy")
    clustered = lm("Reaction ~ Days", sleep).with_vcov("CR2", cluster="Subject")
    for fit in (clustered, lmer("Reaction ~ Days + (Days | Subject)", sleep)):
        found = fit.predict({"Days": [5.5]}, "terms", "confidence", se=True).iloc[0]
        close(found, [fit.coef["Days"], *fit.confint().loc["Days"], fit.se["Days"]])


def test_terms_of_saved_lazy_and_matrix_fits(tmp_path):
    fit, case = fitted("factors")
    fit.save(tmp_path / "fit.json")
    close(linmod.load(tmp_path / "fit.json").predict(NEW, type="terms"), case["new"])
    fit, case = fitted("poisson")
    found = glm(fit.formula, pl.from_pandas(DATA).lazy(), "poisson").predict(pl.from_pandas(NEW), "terms")
    assert isinstance(found, pl.DataFrame)
    close(found.to_numpy(), case["new"])
    on_matrix = lm_fit(np.c_[np.ones(22), DATA.x, DATA.z], DATA.y.to_numpy())
    close(on_matrix.residuals("partial"), lm("y ~ x + z", DATA).residuals("partial"))
    assert len(on_matrix.plot_terms(ax=panels(2)).axes) == len(on_matrix.plot_added(ax=panels(2)).axes)


def test_a_row_that_the_fit_does_not_determine_has_no_terms():
    with pytest.warns(RankWarning):
        fit = lm("y ~ x + twice", DATA.assign(twice=2 * DATA.x))
    with pytest.warns(RankWarning, match="is NaN"):
        assert fit.predict({"x": [1, 1], "twice": [2, 3]}, "terms")["x"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(type="terms", interval="prediction"), "choose from None, 'confidence'"),
        (lambda fit: fit.plot_terms("gpa"), "'gap'"),
        (lambda fit: fit.plot_added(3), "list of strings"),
        (lambda fit: fit.update(". ~ 1").plot_terms(), "no term to draw"),
        (lambda fit: outlier_test(fit, max_rows=0), "max_rows"),
        (lambda fit: outlier_test(lm("y ~ x", DATA[:3])), "2 degrees of freedom"),
        (lambda fit: lm("y ~ x", DATA, by="h").predict(type="terms"), r"fits\[key\]"),
        (lambda fit: lmer("y ~ x + (1 | g)", DATA).plot_added(), "lmer does not"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(LinmodError, match=message):
        call(fitted("interaction")[0])


def test_absorbed_factors_give_the_terms_and_plots_of_their_dummies():
    absorbed, dummies = (glm(f"count ~ x + h {how} g", DATA, "poisson") for how in "|+")
    for call in (lambda fit: fit.predict(type="terms", se=True), lambda fit: fit.residuals("partial")):
        found = call(absorbed)
        assert_allclose(found, call(dummies)[found.columns], atol=1e-6)
    ours, theirs = (fit.plot_added("x", ax=panels(1)).axes[0].lines[0] for fit in (absorbed, dummies))
    assert_allclose(ours.get_xydata(), theirs.get_xydata(), atol=1e-6)
    assert linmod.model_table(absorbed, dummies).statistics.loc["Absorbed: g"].tolist() == [True, False]


SEVERAL = {
    "multinom": lambda data: linmod.multinom("gear ~ qsec + factor(vs)", data.assign(vs=np.arange(32) % 2)),
    "ordinal": lambda data: linmod.ordinal("gear ~ log(qsec) + drat + offset(wt / 9)", data),
    "hurdle": lambda data: linmod.hurdle(
        "I(carb - 1) ~ hp + wt", data, "poisson", zero="~ qsec + offset(wt)"
    ),
}


@pytest.mark.parametrize("kind", SEVERAL)
def test_each_linear_predictor_has_its_terms(kind):
    cars = datasets.load("mtcars")
    fit = SEVERAL[kind](cars).with_vcov("HC0")
    columns = {"qsec": cars.qsec, "log(qsec)": np.log(cars.qsec), "factor(vs)1": np.arange(32) % 2}
    columns |= {name: cars[name] for name in ("drat", "hp", "wt")}
    slopes = [name for name in fit.coef.index if "Intercept" not in name and "|" not in name]
    x = np.array([columns[name.split(":")[-1].split("_")[-1]] for name in slopes]).T
    x = x - x.mean(axis=0)
    found = fit.predict(type="terms", se=True)
    assert found.columns[: len(slopes)].tolist() == [name.removesuffix("1") for name in slopes]
    expected = np.hstack([x * fit.coef[slopes].to_numpy(), np.abs(x) * fit.se[slopes].to_numpy()])
    assert_allclose(found, expected, atol=1e-9)
    new = cars.assign(vs=np.arange(32) % 2).head(3)
    assert_allclose(fit.predict(new, type="terms", se=True), expected[:3], atol=1e-9)
    figure = fit.plot_terms()
    assert [ax.get_ylabel() for ax in figure.axes] == [f"Partial for {name}" for name in found][: len(slopes)]
    assert_allclose(np.ptp(figure.axes[0].lines[0].get_ydata()), np.ptp(expected[:, 0]))
    for call in (fit.plot_added, lambda: fit.residuals("partial")):
        with pytest.raises(LinmodError, match="residual on the scale of the linear predictor"):
            call()


def test_the_terms_of_several_predictors_add_up_to_them():
    cars = datasets.load("mtcars")
    fit = SEVERAL["multinom"](cars)
    terms = fit.predict(type="terms")
    for level, link in fit.predict(type="link").items():
        assert_allclose(terms.filter(like=f"{level}:").sum(axis=1) + terms.attrs["constant"][level], link)
    with pytest.warns(RankWarning):
        fit = linmod.ordinal("gear ~ qsec + I(30 - qsec)", cars)
    plain = linmod.ordinal("gear ~ qsec", cars)
    terms = plain.predict(type="terms")
    assert_allclose(terms.qsec + terms.attrs["constant"], plain.predict(type="link"))
    assert_allclose(fit.predict(type="terms").sum(axis=1, skipna=False), terms.qsec, atol=1e-7)
