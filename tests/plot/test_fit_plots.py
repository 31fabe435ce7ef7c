"""A fit's plots show the fit's own numbers."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from support import B, D

from linmod import LinmodError, LinmodWarning, box_cox, datasets, glm, lm, lm_fit, plot_pairs

MTCARS = datasets.load("mtcars")


def points(ax):
    return next(line for line in ax.lines if line.get_marker() == "o").get_xydata()


def curves(ax):
    return [line.get_xydata() for line in ax.lines if line.get_marker() != "o"]


def test_default_panels_are_rs_four_with_the_extreme_rows_named():
    fit = lm("mpg ~ wt", MTCARS)
    table = fit.influence()
    first, qq, scale, leverage = axes = fit.plot().axes
    titles = ["Residuals vs Fitted", "Q-Q Residuals", "Scale-Location", "Residuals vs Leverage"]
    assert [ax.get_title() for ax in axes] == titles
    assert_allclose(points(first), np.c_[fit.fitted, fit.residuals()])
    assert_allclose(points(qq), np.c_[stats.norm.ppf((table.std_resid.rank() - 0.5) / 32), table.std_resid])
    assert_allclose(points(scale)[:, 1], table.std_resid.abs() ** 0.5)
    assert_allclose(points(leverage), table[["hat", "std_resid"]])
    assert {text.get_text() for text in first.texts} == {"Fiat 128", "Toyota Corolla", "Chrysler Imperial"}
    h, r = curves(leverage)[-1].T
    assert_allclose(r**2 * h / (2 * (1 - h)), 1)


def test_glm_panels_use_the_linear_predictor_and_pearson_residuals():
    fit = glm("y ~ x", D, "poisson")
    first, cooks = fit.plot([1, 6]).axes
    table = fit.influence()
    assert_allclose(points(first), np.c_[fit.predict(type="link"), fit.residuals("pearson")])
    assert_allclose(points(cooks), np.c_[table.hat / (1 - table.hat), table.cooks_d])


def test_rows_that_are_missing_or_weightless_are_left_out_and_labels_stay_right():
    data = B.assign(y=[np.nan, 1.9, 3.4, 3.9, 5.3, 15, 7.4, 7.7]).set_axis(list("abcdefgh"))
    fit = lm("y ~ x", data, weights=[1, 0, 1, 1, 1, 1, 1, 1], na_action="exclude")
    (ax,) = fit.plot(1, labels=1).axes
    assert len(points(ax)) == 6
    assert [text.get_text() for text in ax.texts] == ["f"]


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ 0", "I(2 * x) ~ x", "y ~ factor(x)", "y ~ x + I(x == 1)"])
def test_degenerate_fits_draw_every_panel_and_are_checked(formula):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LinmodWarning)
        fit = lm(formula, B)
    figure, axes = pyplot.subplots(2, 3)
    assert fit.plot(range(1, 7), ax=axes) is figure
    figure.canvas.draw()
    assert all(ax.get_title() for ax in axes.flat)
    assert len(fit.check().table) == 6


def test_fit_plot_has_line_band_and_residual_segments():
    fit = lm("y ~ x", B)
    (ax,) = fit.plot_fit(residuals=True).axes
    segments, band = ax.collections
    ends = fit.predict({"x": [1, 8]}, interval="confidence")
    assert_allclose(points(ax), B[["x", "y"]])
    assert_allclose(curves(ax)[0][[0, -1], 1], ends["fit"])
    assert_allclose(np.array(segments.get_segments())[:, :, 1], np.c_[B.y, fit.fitted])
    assert_allclose(band.get_paths()[0].get_extents().intervaly, [ends.lower[0], ends.upper[1]])


def test_fit_plot_draws_a_curve_for_each_level_with_the_rest_held():
    fit = lm("mpg ~ factor(cyl) + log(wt) + hp", MTCARS)
    (ax,) = fit.plot_fit().axes
    assert (ax.get_xlabel(), ax.get_title()) == ("wt", "At hp = 146.7")
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["4", "6", "8"]
    wt, mpg = curves(ax)[2].T
    assert_allclose(mpg, fit.predict({"wt": wt, "cyl": 8, "hp": MTCARS.hp.mean()}))


def test_fit_plot_of_a_factor_shows_its_means():
    (ax,) = lm("y ~ a", D).plot_fit().axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["p", "q", "r"]
    assert_allclose(curves(ax)[0][:, 1], D.groupby("a").y.mean())


def test_fit_plot_of_a_glm_is_on_the_response_scale_at_the_mean_offset():
    offset = np.log(D.e.to_numpy())
    fit = glm("y ~ x", D, "poisson", offset=offset)
    x, y = curves(fit.plot_fit().axes[0])[0].T
    assert_allclose(np.log(y), fit.coef.iloc[0] + fit.coef.iloc[1] * x + offset.mean())


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-01", periods=8),
        pd.date_range("2020-01-01", periods=8, tz="Asia/Tokyo"),
        pd.date_range("2020-01-01", periods=8).date,
        pd.to_timedelta(range(8), unit="h"),
    ],
)
def test_fit_plot_takes_times(times):
    fit = lm("y ~ t", B.assign(t=times))
    (ax,) = fit.plot_fit().axes
    assert_allclose(curves(ax)[0][[0, -1]], np.c_[points(ax)[:, 0], fit.fitted][[0, -1]])


def test_fit_plot_of_an_array_fit():
    fit = lm_fit(np.column_stack([np.ones(8), B.x]), B.y.to_numpy())
    assert_allclose(curves(fit.plot_fit().axes[0])[0][[0, -1], 1], fit.fitted[[0, -1]])


def test_pairs_puts_each_column_against_each_other():
    data = datasets.load("Puromycin")
    axes = np.reshape(plot_pairs(data).axes, (3, 3))
    assert [ax.texts[0].get_text() for ax in axes.diagonal()] == ["conc", "rate", "state"]
    assert_allclose(points(axes[1, 0]), data[["conc", "rate"]])
    assert_allclose(points(axes[0, 2]), np.c_[data.state.cat.codes + 1, data.conc])


def test_box_cox_plot_shows_the_profile():
    found = box_cox(lm("y ~ x", B))
    assert_allclose(curves(found.plot().axes[0])[0], found.table)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lm("y ~ x", B).plot(7), "1, 2, 3, 4, 5, 6"),
        (lambda: lm("y ~ x", B).plot([]), "which"),
        (lambda: lm("y ~ x", B).plot(labels=-1), "labels"),
        (lambda: lm("mpg ~ disp", MTCARS).plot_fit("dsip"), "'disp'"),
        (lambda: lm("y ~ 1", B).plot_fit(), "needs a model with a predictor"),
        (lambda: plot_pairs(B, ["x", "nope"]), "no column 'nope'"),
        (lambda: plot_pairs(pd.DataFrame(np.eye(30))), "2 to 25 columns"),
    ],
)
def test_bad_requests_are_named_and_open_no_figure(call, message):
    with pytest.raises(LinmodError, match=message):
        call()
    assert not pyplot.get_fignums()
