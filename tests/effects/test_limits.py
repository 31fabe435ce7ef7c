"""Under separation, an effect or a marginal mean is its limit, or NaN if the path decides it."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from invariance.changes import CHANGES
from invariance.problems import random_problem
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import linmod
from linmod import SeparationWarning, emmeans, emtrends, glm, marginal_effects
from linmod.inference.effects import limits

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
NAN, INF = np.nan, np.inf
# Level a has no events and d nothing else.
ARMS = pd.DataFrame({"g": list("abcd"), "s": [0, 5, 12, 20], "f": [20, 15, 8, 0]})


def estimates(report):
    return report.table["estimate"].to_numpy()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_levels_at_a_limit_keep_their_risks(link):
    fit = glm("cbind(s, f) ~ g", ARMS, "binomial", link=link)
    with pytest.warns(SeparationWarning, match="effects of 'g' rest"):
        effects = marginal_effects(fit)
    assert_allclose(estimates(effects), [0.25, 0.6, 1], rtol=1e-7)
    assert effects.table["std_error"].isna().all()
    assert_allclose(estimates(emmeans(fit, "g", type="response")), [0, 0.25, 0.6, 1], atol=1e-7)
    assert_array_equal(estimates(emmeans(fit, "g"))[[0, 3]], [-INF, INF])


def test_only_means_that_rest_on_separation_warn():
    fit = glm("cbind(s, f) ~ g", ARMS, "binomial")
    for means in (emmeans, partial(emmeans, type="response"), linmod.tukey_hsd):
        with pytest.warns(SeparationWarning, match="some means rest") as caught:
            means(fit, "g")
        assert [one.filename for one in caught] == [__file__]
    classes = linmod.multinom("y ~ g", ONLY_ZEROS)
    with pytest.warns(SeparationWarning, match="some means rest"):
        emmeans(classes, "g", mode="prob")
    line = glm("y ~ t", {"y": [0, 0, 1, 1], "t": [1, 2, 3, 4]}, "binomial")
    with pytest.warns(SeparationWarning, match="some trends rest"):
        emtrends(line, "1", "t")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        emmeans(fit, "g", at={"g": ["b", "c"]})
        emmeans(classes, "g", mode="prob", at={"g": "a"})


def test_ratios_and_contrasts_are_zero_infinite_or_arbitrary():
    fit = glm("cbind(s, f) ~ g", ARMS.assign(s=[0, 5, 12, 0], f=[20, 15, 8, 20]), "binomial")
    assert_allclose(estimates(marginal_effects(fit, {"g": ("b", "a")}, scale="ratio")), [0])
    assert_allclose(estimates(marginal_effects(fit, scale="ratio")), [NAN] * 3)
    means, finite = emmeans(fit, "g"), -np.log(4.5)
    assert_allclose(estimates(means.pairs()), [-INF, -INF, NAN, finite, INF, INF])
    assert_allclose(estimates(means.pairs(reverse=True)), [INF, INF, -finite, NAN, -INF, -INF])
    assert_allclose(estimates(means.contrast("consec")), [INF, -finite, -INF])
    assert_allclose(estimates(emmeans(fit, "g", type="response").pairs()), [0, 0, NAN, 1 / 4.5, INF, INF])
    assert means.letters("none").tolist() == ["ab", "a", "b", "ab"]
    assert "-Inf" in str(means)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning", "ignore::linmod.LinmodWarning")
@pytest.mark.parametrize("type", ["link", "response"])
def test_infinite_means_are_left_out_of_a_plot(type):
    means = emmeans(glm("cbind(s, f) ~ g", ARMS, "binomial"), "g", type=type)
    for figure in (means.plot(), means.plot(letters=True), means.pairs().plot()):
        figure.canvas.draw()
        assert np.isfinite(figure.axes[0].axis()).all()


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
def test_a_probability_between_the_classes_is_arbitrary(origin):
    fit = glm("y ~ t", {"y": [0, 0, 0, 1, 1, 1], "t": origin + np.array([1.0, 2, 3, 7, 8, 9])}, "binomial")
    at = {"t": origin + np.array([-50, 3, 3.25, 6.75, 7, 50])}
    assert_allclose(estimates(emmeans(fit, "t", at=at, type="response")), [0, 0, NAN, NAN, 1, 1], atol=1e-15)
    with pytest.warns(SeparationWarning, match="are NaN unless"):
        assert_array_equal(estimates(marginal_effects(fit, at=at)), [0, 0, NAN, NAN, 0, 0])
    assert_array_equal(estimates(marginal_effects(fit, {"t": (origin + 2, origin + 7)})), [1])
    assert_array_equal(estimates(marginal_effects(fit, {"t": 1})), [NAN])
    assert_array_equal(estimates(emtrends(fit, "1", "t")), [INF])


def test_a_slope_at_a_tie_is_infinite_and_a_mean_just_beside_it_has_its_limit():
    fit = glm("y ~ t", {"y": [0, 0, 0, 1, 1, 1], "t": [1, 2, 3, 3, 4, 5]}, "binomial")
    assert_array_equal(estimates(marginal_effects(fit)), [NAN])
    assert_allclose(estimates(marginal_effects(fit, {"t": (3, 3.001)})), [0.5])


def test_a_loaded_fit_has_the_limits_of_one_direction_only(tmp_path):
    for arms, expected in [(ARMS[:3], [0, 0.25, 0.6]), (ARMS, [NAN, 0.25, 0.6, NAN])]:
        glm("cbind(s, f) ~ g", arms, "binomial").save(path := tmp_path / f"{len(arms)}.json")
        assert_allclose(estimates(emmeans(linmod.load(path), "g", type="response")), expected, atol=1e-9)


ONLY_ZEROS = {"y": [0, 0, 0, 0, 0, 0, 1, 2, 2, 1, 2, 2] + [0] * 6, "g": ["a"] * 12 + ["b"] * 6}


@pytest.mark.parametrize("kind", [linmod.multinom, linmod.ordinal])
def test_a_level_with_one_class_has_that_for_certain(kind):
    fit = kind("y ~ g", ONLY_ZEROS)
    assert_allclose(estimates(marginal_effects(fit)), [1 / 2, -1 / 6, -1 / 3], rtol=1e-7)
    assert_allclose(estimates(emmeans(fit, "g", mode="prob"))[1::2], [1, 0, 0])


@pytest.mark.parametrize(
    ("kind", "count", "zero"),
    [(linmod.hurdle, "1", "g"), *[(linmod.zero_inflated, *parts) for parts in ("g1", "1g", "gg")]],
)
def test_a_level_with_only_zeros_has_a_mean_count_of_zero(kind, count, zero):
    fit = kind(f"y ~ {count}", ONLY_ZEROS, zero=f"~ {zero}")
    assert_allclose(estimates(marginal_effects(fit)), [-10 / 12], rtol=1e-7)
    assert_allclose(estimates(emmeans(fit, "g")), [10 / 12, 0], rtol=1e-7)
    if count == "g":  # its count part is arbitrary if the other could explain the zeros
        assert_array_equal(estimates(emmeans(fit, "g", mode="count"))[1], NAN if zero == "g" else 0)


@pytest.mark.parametrize("seed", range(5))
def test_the_limits_are_those_of_a_linear_programme(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(25, 2)), columns=["u", "v"])
    data["y"] = 1 * (data.u + data.v > 0)
    grid = np.linspace(-2, 2, 7)
    means = emmeans(glm("y ~ u + v", data, "binomial"), "u:v", at={"u": grid, "v": grid})
    margins = data[["u", "v"]].assign(one=1.0).mul(2 * data.y - 1, axis=0)

    def is_bounded(row):
        return optimize.linprog(row, -margins, -np.ones(25), bounds=(None, None)).status == 0

    rows = [np.array([*point, 1.0]) for point in means.table.index]
    expected = [INF if is_bounded(row) else -INF if is_bounded(-row) else NAN for row in rows]
    assert np.isnan(expected).any() and np.isinf(expected).any()
    assert_array_equal(estimates(means), expected)


def test_many_separated_rows_need_few_projections(monkeypatch):
    rng, calls, project = np.random.default_rng(0), [], limits._projection
    data = pd.DataFrame(rng.normal(size=(5000, 3)), columns=list("uvw")).assign(
        g=rng.choice(["a", "b"], 5000)
    )
    fit = glm("y ~ u + v + w + g", data.assign(y=1 * (data.u + data.v > data.w)), "binomial")
    monkeypatch.setattr(limits, "_projection", lambda *given: calls.append(1) or project(*given))
    assert_array_equal(estimates(marginal_effects(fit, ["u", "v", "w"])), [0, 0, 0])
    assert not calls  # the fit's own rows are the margins
    assert_array_equal(estimates(marginal_effects(fit, {"u": 1})), [NAN])
    assert len(calls) == 2


SEPARATED = [("logit", 63), ("logit", 68), ("probit", 31), ("probit", 45), ("poisson", 0), ("poisson", 24)]
SEPARATED += [("logit glmer", 0), ("multinom", 88), ("ordinal", 4), ("ordinal", 97)]


@pytest.mark.parametrize(("kind", "seed"), SEPARATED)
def test_estimates_do_not_depend_on_origin_or_row_order(kind, seed):
    def answers(fit, **rows):
        reports = [marginal_effects(fit, by=by, **rows) for by in (None, "g")]
        reports += [
            marginal_effects(fit, slope="eydx", **rows),
            marginal_effects(fit, "g", scale="ratio", **rows),
        ]
        if not rows:
            reports += [
                emmeans(fit, "g", type="response"),
                emmeans(fit, "g").pairs(),
                emtrends(fit, "g", "t"),
            ]
        return np.concatenate(list(map(estimates, reports)))

    problem = random_problem(kind, seed)
    fit, rng = problem.fit(), np.random.default_rng([seed, 1])
    assert fit.separated
    for change in ("origin 2000", "origin 1.7e9", "row order"):
        assert_allclose(answers(CHANGES[change](problem, rng).fit), answers(fit), rtol=1e-4, atol=1e-5)
    if problem.kind.reads_batches:
        lazy = CHANGES["partitions"](problem, rng).fit
        assert_allclose(answers(lazy, newdata=problem.data), answers(fit, newdata=problem.data), 1e-4, 1e-5)
