"""The drawers put the numbers they are given on the page."""

import pickle

import numpy as np
import pytest
from matplotlib import pyplot
from support import fixture

from linmod import LinmodError
from linmod.plot.canvas import visible_rows
from linmod.plot.comparisons import draw_differences, draw_interaction, draw_means
from linmod.plot.lowess import lowess


@pytest.mark.parametrize("case", fixture("samples"), ids=lambda case: f"n={len(case['x'])}")
def test_smoother_equals_rs_lowess(case):
    x, y = np.array(case["x"], dtype=float), np.array(case["y"], dtype=float)
    np.testing.assert_allclose(np.interp(np.sort(x), *lowess(x, y)), case["lowess"], atol=1e-8)


def test_smoother_follows_a_large_cloud():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=100_000)
    corners, curve = lowess(x, 2 * x + rng.normal(size=len(x)) / 10)
    np.testing.assert_allclose(curve, 2 * corners, atol=0.02)


def test_thinning_a_large_cloud_keeps_its_outliers():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    x[7], y[8], x[9] = 30, -30, np.nan
    rows = set(visible_rows(x, y))
    assert len(rows) < 10_000
    assert {7, 8} <= rows
    assert 9 not in rows


def test_differences_run_from_the_top_and_mark_those_that_exclude_zero():
    (ax,) = draw_differences(["B-A", "C-A"], [1, 3], [-1, 2], [3, 4]).axes
    intervals = ax.collections[0]
    assert [segment.tolist() for segment in intervals.get_segments()] == [[[-1, 0], [3, 0]], [[2, 1], [4, 1]]]
    assert (intervals.get_colors()[0] != intervals.get_colors()[1]).any()
    assert ax.yaxis_inverted()


def test_letters_stand_on_top_of_the_intervals():
    (ax,) = draw_means(["p", "q"], [1, 3], [0, 2], [2, 4], letters=["a", "ab"]).axes
    assert [(text.get_text(), text.xy) for text in ax.texts] == [("a", (0, 2)), ("ab", (1, 4))]


def test_names_are_never_read_as_mathematics_or_hidden():
    names = [r"$\frac$", "_low"]
    figure = draw_interaction(names, names, *[[[1, 2], [3, 5]]] * 3, xlabel=names[0], legend_title=names[0])
    figure.canvas.draw()
    assert len(figure.axes[0].get_legend().get_texts()) == 2


def test_given_axes_are_used_and_their_figure_returned():
    figure = pyplot.figure()
    ax = figure.subfigures(1, 2)[0].subplots()
    assert draw_means(["p"], [1], [0], [2], ax=ax) is figure
    assert pyplot.get_fignums() == [figure.number]
    with pytest.raises(LinmodError, match="1 matplotlib Axes"):
        draw_means(["p"], [1], [0], [2], ax=[ax, ax])


def test_a_new_figure_is_open_for_pyplot_show_and_can_be_pickled():
    figure = draw_means(["p"], [1], [0], [2])
    assert pyplot.get_fignums() == [figure.number]
    assert len(pickle.loads(pickle.dumps(figure)).axes) == 1
