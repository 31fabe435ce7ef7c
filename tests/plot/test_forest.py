"""A forest plot shows the fits' own intervals, and it and the panels by term have room for their names."""

from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmod import LinmodError, SeparationWarning, datasets, glm, lm, plot_coef

CARS = datasets.load("mtcars")


def ends(ax, fit=0):
    return np.array(ax.collections[fit].get_segments())[:, :, 0]


def test_each_fit_has_its_own_intervals_in_the_shared_rows():
    fits = {"_a": lm("mpg ~ wt + hp", CARS).with_vcov("HC3"), "b": lm("mpg ~ hp", CARS)}
    (ax,) = plot_coef(fits, level=0.9, labels={"wt": "Weight"}).axes
    assert [text.get_text() for text in ax.get_yticklabels()] == ["Weight", "hp"]
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["_a", "b"]
    for i, fit in enumerate(fits.values()):
        assert_allclose(ends(ax, i), fit.confint(0.9)[1:])
        assert_allclose(ax.lines[i + 1].get_xdata(), fit.coef[1:])
    assert ax.lines[2].get_ydata().round().tolist() == [1]


def test_ratios_are_on_a_log_axis_about_one():
    fit = glm("am ~ wt", CARS, "binomial")
    (ax,) = plot_coef(fit, exponentiate=True, intercept=True).axes
    assert (ax.get_xscale(), ax.lines[0].get_xdata()[0]) == ("log", 1) and 1 in ax.get_xticks()
    assert ax.get_xlabel().startswith("Odds ratio")
    assert_allclose(ends(ax), np.exp(fit.confint()))


def test_an_interval_without_an_end_runs_to_the_edge():
    with pytest.warns(SeparationWarning):
        fit = glm("vs ~ I(cyl == 8)", CARS, "binomial")
    (ax,) = plot_coef(fit, exponentiate=True).axes
    assert ends(ax)[0, 0] == ax.get_xlim()[0] and ax.texts[0].get_text() == "separated"


def test_what_a_figure_cannot_hold_is_refused():
    fit = lm("y ~ g", {"y": np.sin(np.arange(400)), "g": [f"g{i // 2}" for i in range(400)]})
    for call in (lambda: plot_coef(fit), fit.plot_added):
        with pytest.raises(LinmodError, match=r"199 coefficients.*terms="):
            call()


@pytest.mark.parametrize("kind", ["forest", "terms"])
def test_long_names_are_neither_clipped_nor_overlapping(kind):
    count = 30 if kind == "forest" else 3
    names = [f"household_disposable_income_after_housing_costs_in_wave_{i}" for i in range(count)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, count + 1)), columns=["y", *names])
    fit = lm("y ~ .", data.assign(g=[f"$a long level's name, number_{i % 4}$" for i in range(60)]))
    figure = plot_coef(fit, fit, names=names[:2]) if kind == "forest" else fit.plot_terms()
    figure.draw_without_rendering()
    whole = [ax.get_tightbbox() for ax in figure.axes]
    assert all(figure.bbox.contains(*corner) for box in whole for corner in box.corners())
    labels = [text.get_window_extent() for text in figure.axes[0].get_yticklabels()]
    assert not any(a.overlaps(b) for a, b in combinations(labels if kind == "forest" else whole, 2))


@pytest.mark.parametrize("size", [10, 16])
def test_the_margins_hold_every_label_without_a_layout_pass(size):
    cars = datasets.load("mtcars")
    fits = {"W" * 30: lm("mpg ~ wt + factor(cyl)", cars), "$b$": lm("mpg ~ wt", cars)}
    with matplotlib.rc_context({"font.size": size}):
        figure = plot_coef(fits, references=True, labels={"wt": "M" * 50, "cyl": "W" * 40})
        figure.axes[0].set_title("A title")
        drawn = figure.get_tightbbox()
    assert figure.get_layout_engine() is None
    assert drawn.x0 > 0 and drawn.y0 > 0 and (drawn.max < figure.get_size_inches()).all()


def test_slanted_levels_and_a_legends_title_leave_the_plot_whole():
    name, cars = "the arm of the trial that each patient was first sent to", datasets.load("mtcars")
    cars[name] = cars.cyl.map({4: "$5 & 10%$", 6: "b", 8: "c"})
    figure = lm("mpg ~ g", cars.rename(columns={name: "g"})).plot_terms()
    figure.draw_without_rendering()
    assert figure.get_tightbbox().y0 > 0
    figure = lm(f"mpg ~ wt + `{name}`", cars).plot_fit()
    figure.draw_without_rendering()
    assert figure.axes[0].get_position().width > 0.5
