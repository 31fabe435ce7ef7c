"""Back-transforms and contrasts that R has no counterpart for, and the plots of means and effects."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import linmod
from linmod import LinmodError, emmeans, glm, lm

matplotlib.use("Agg")
CARS = linmod.datasets.load("mtcars")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("1/mpg", lambda x: 1 / x),
        ("I(100 / mpg)", lambda x: 100 / x),
        ("I(mpg^-1)", lambda x: 1 / x),
        ("1 / (mpg + 2)", lambda x: 1 / x - 2),
        ("I(-5 / (mpg + 2))", lambda x: -5 / x - 2),
        ("scale(mpg, scale = FALSE)", lambda x: x + CARS.mpg.mean()),
        ("scale(mpg, 3, 2)", lambda x: 2 * x + 3),
        ("scale(log(mpg))", lambda x: np.exp(np.log(CARS.mpg).mean() + x * np.log(CARS.mpg).std())),
    ],
)
def test_a_transformed_response_is_undone(response, inverse):
    fit = lm(f"{response} ~ factor(cyl) + wt", CARS)
    linear, back = emmeans(fit, "cyl").table, emmeans(fit, "cyl", type="response").table
    np.testing.assert_allclose(back["estimate"], inverse(linear["estimate"]))
    np.testing.assert_allclose(back[["lower", "upper"]], np.sort(inverse(linear[["lower", "upper"]]), axis=1))
    slope = (inverse(linear["estimate"] + 1e-6) - inverse(linear["estimate"] - 1e-6)) / 2e-6
    np.testing.assert_allclose(back["std_error"], abs(slope) * linear["std_error"], rtol=1e-6)


def test_a_reciprocals_interval_that_reaches_zero_has_no_upper_end():
    fit = lm("1/y ~ 1", {"y": [1.0, 50, 100]})
    assert emmeans(fit, "1", type="response").table["upper"].iloc[0] == np.inf


def test_interaction_contrasts_take_written_coefficients_and_controls():
    fit = lm("mpg ~ factor(cyl) * factor(am)", CARS)
    means = emmeans(fit, "cyl:am")
    table = means.contrast(interaction=[{"8 vs 4": [-1, 0, 1]}, "consec"]).table
    assert table.index.names == ["cyl_custom", "am_consec"]
    assert table["estimate"].tolist() == pytest.approx([fit.coef.iloc[-1]])
    assert table["std_error"].tolist() == pytest.approx([fit.se.iloc[-1]])
    table = means.contrast(interaction="trt.vs.ctrl", ref=(8, 0)).table
    assert table.loc[("4 - 8", "1 - 0"), "estimate"] == pytest.approx(-fit.coef.iloc[-1])
    with pytest.raises(LinmodError, match="for each of 'cyl', 'am'"):
        means.contrast(interaction=["poly"])
    with pytest.raises(LinmodError, match="'less', 'greater'"):
        means.pairs(alternative=">")


def test_an_additive_model_has_no_interaction_to_test():
    means = emmeans(lm("mpg ~ factor(cyl) + factor(gear) + wt", CARS), "cyl:gear")
    table = means.contrast(interaction="pairwise").table
    assert (table[["estimate", "std_error"]] == 0).all(axis=None) and table["p_value"].isna().all()


def test_one_sided_dunnett_with_one_treatment_is_the_t_test():
    means = emmeans(lm("mpg ~ factor(am) + wt", CARS), "am")
    for alternative in ("less", "greater"):
        ours, plain = (
            means.contrast("dunnett", adjust=one, alternative=alternative) for one in (None, "none")
        )
        np.testing.assert_allclose(ours.table, plain.table, rtol=1e-7)


def test_ratios_are_drawn_on_a_logarithmic_axis():
    fit = glm("carb ~ factor(cyl)", CARS, "poisson")
    pairs = emmeans(fit, "cyl", type="response").pairs(alternative="greater")
    for report in (pairs, linmod.marginal_effects(fit, scale="ratio")):
        (axes,) = report.plot().axes
        assert axes.get_xscale() == "log"
        np.testing.assert_allclose(axes.collections[1].get_offsets()[:, 0], report.table["estimate"])
    assert emmeans(fit, "cyl").pairs().plot().axes[0].get_xscale() == "linear"


@pytest.mark.parametrize("term", ["wt | cyl", "cyl:wt"])
def test_a_numeric_grid_is_a_curve_in_a_band(term):
    fit, grid = lm("mpg ~ ns(wt, 2) + factor(cyl)", CARS), np.linspace(2, 5, 30)
    (axes,) = emmeans(fit, term, at={"wt": grid}).plot().axes
    assert axes.get_xlabel() == "wt"
    for line, band, cyl in zip(axes.lines, axes.collections, [4, 6, 8], strict=True):
        expected = fit.predict({"wt": grid, "cyl": cyl}, interval="confidence")
        np.testing.assert_allclose(line.get_xydata(), np.column_stack([grid, expected["fit"]]))
        assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(expected["upper"].max())
