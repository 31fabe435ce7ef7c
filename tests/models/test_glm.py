"""Generalised linear models against R, and the cases where R does not reach the maximum."""

import numpy as np
import pandas as pd
import pytest
from glm_cases import attempt, difference, disagreement, family_of, quietly
from numpy.testing import assert_allclose
from support import B, D, fixture

from linmod import (
    ConvergenceWarning,
    LinmodError,
    LinmodWarning,
    datasets,
    families,
    glm,
    glm_fit,
    model_matrix,
)

R = fixture("glm")
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])


def name(case):
    return f"{case['family']}, {case['link']}, {case['formula']}"


def series(*y):
    return pd.DataFrame({"y": y, "x": np.arange(1.0, len(y) + 1)})


@pytest.mark.parametrize("case", R["cases"], ids=name)
def test_a_fit_equals_fully_converged_r(case):
    assert {what: size for what, size in disagreement(case, DATA, NEW).items() if size > 1e-7} == {}


def test_profile_intervals_are_those_that_confint_interpolates():
    for case in (case for case in R["cases"] if case["confint"]):
        fit = glm(case["formula"], DATA, family_of(case, 2.5), weights=case["weights"])
        assert difference(fit.confint()[:2], case["confint"], fit.se.to_numpy()[:2, None]) < 1e-3, name(case)


def test_hard_problems_converge_wherever_r_does_and_to_no_higher_a_deviance():
    problems = fixture("convergence")
    converged, higher = np.array([attempt(problem) for problem in problems]).T
    in_r = np.array([problem["converged"] for problem in problems])
    assert list(np.flatnonzero(in_r & ~converged | higher)) == []
    assert converged.mean() > 0.99 > 0.75 > in_r.mean()


def test_tidy_gives_ratios_with_their_intervals():
    fit = glm("count ~ x + g", DATA, "poisson")
    ratios = fit.tidy(conf_int=True, exponentiate=True)
    assert_allclose(
        ratios[["estimate", "lower", "upper"]], np.exp(np.column_stack([fit.coef, fit.confint()]))
    )
    assert_allclose(ratios[["std_error", "p_value"]], fit.tidy()[["std_error", "p_value"]])
    assert_allclose(fit.confint(method="wald")["upper"], fit.coef + 1.959963984540054 * fit.se)


def test_a_confidence_interval_is_symmetric_on_the_link_scale():
    fit = glm("amount ~ x + g", DATA, "gamma")
    on_link, on_response = (fit.predict(NEW, type, interval="confidence") for type in ("link", "response"))
    assert_allclose(on_response, 1 / on_link[["fit", "upper", "lower"]])
    assert_allclose(on_link["upper"] - on_link["fit"], on_link["fit"] - on_link["lower"])


def test_arrays_give_the_formula_s_fit():
    fit, X = glm("y ~ x + a + offset(log(e))", D, "poisson"), model_matrix("y ~ x + a", D).to_numpy()
    bare = glm_fit(X, D["y"].to_numpy(), "poisson", offset=np.log(D["e"].to_numpy()))
    assert_allclose(
        np.c_[bare.coef, bare.se, bare.confint()], np.c_[fit.coef, fit.se, fit.confint()], rtol=1e-9
    )
    assert_allclose([bare.aic, bare.null_deviance], [fit.aic, fit.null_deviance])


@pytest.mark.filterwarnings("ignore:the maximum is on the boundary")
@pytest.mark.parametrize(
    ("family", "link", "y", "slope"),
    [
        ("binomial", "log", (0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 0), "0.078432"),
        ("poisson", "identity", (1, 0, 0, 1, 2, 6, 9, 16), "1.16126"),
        ("gamma", "inverse", (0.5, 0.9, 1.5, 2, 40, 3, 9, 4), "-0.02293"),
        *[("gaussian", "log", np.multiply((1, 5, 2, 9, 4, 30, 12, 60), u), "0.6628") for u in (1e-6, 1, 1e9)],
    ],
)
def test_the_maximum_is_found_where_r_fails_or_stops_early(family, link, y, slope):
    fit = glm("y ~ x", series(*y), family, link=link)
    assert fit.converged
    assert f"{fit.coef['x']:.{len(slope.split('.')[1])}f}" == slope


@pytest.mark.parametrize(
    ("family", "link", "y", "edge"),
    [
        ("poisson", "identity", (0, 0, 3, 4, 8), 0),
        ("poisson", "sqrt", (0, 0, 0, 4, 18), 0),
        ("binomial", "log", (0, 1, 0, 1, 1), 4),
        ("gaussian", "sqrt", (0.1, 0.1, 0.1, 5, 20), 0),
        ("inverse_gaussian", "inverse", (1, 3, 50, 80, 60), 4),
    ],
)
def test_a_maximum_on_the_boundary_is_found_and_reported(family, link, y, edge):
    data = series(*y)
    with pytest.warns(ConvergenceWarning, match="on the boundary"):
        fit = glm("y ~ x", data, family, link=link)
    assert fit.converged and "boundary" in str(fit.summary())
    assert abs(fit.predict(type="link")[edge]) < 1e-8
    through_edge = glm(f"y ~ 0 + I(x - {edge + 1})", data.drop(edge), family, link=link)
    assert_allclose(fit.fitted.drop(edge), through_edge.fitted, rtol=1e-7)


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("poisson", "identity", (0, 0, 3, 4, 8)),
        ("poisson", "sqrt", (1, 0, 2, 4, 18)),
        ("binomial", "log", (0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1, 0)),
        ("binomial", "cloglog", (0, 0, 1, 0, 1, 1)),
    ],
)
def test_a_profile_is_followed_along_the_boundary(family, link, y):
    data = series(*y)
    fit = quietly("y ~ x", data, family, link=link)
    for bound in fit.confint().loc["x"]:
        held = quietly("y ~ 1", data, family, link=link, offset=bound * data["x"])
        assert held.deviance - fit.deviance == pytest.approx(3.841459, abs=1e-5)


def test_a_very_skewed_response_takes_few_steps():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100_000)
    data = pd.DataFrame({"x": x, "y": np.exp(x) * rng.gamma(0.2, size=len(x))})
    for rows in (300, len(x)):
        fit = glm("y ~ x", data[:rows], "gamma", link="log")
        assert fit.iterations < 10
        assert abs(fit.residuals("working") @ x[:rows]) < 1e-8


def test_a_negative_binomial_mean_far_above_its_count_keeps_an_exact_deviance():
    deviance = families.NegativeBinomial(2).evaluate("deviance", [50.0], np.array([0.0]))
    assert_allclose(deviance, 4 * (50 - np.log(2)))


def test_a_fit_that_stops_short_says_so_three_times():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fit = glm("hit ~ x + g", DATA, "binomial", max_iter=1)
    assert not fit.converged and "did not converge" in str(fit.summary())


def test_a_start_changes_nothing_unless_it_is_invalid():
    fit = glm("y ~ x", D, "poisson")
    for start in ([0, 0], [-20, 3], [30, 0], {"x": -2}):
        assert_allclose(glm("y ~ x", D, "poisson", start=start).coef, fit.coef, rtol=1e-10)
    logistic = glm("hit ~ x", DATA, "binomial")
    assert_allclose(glm("hit ~ x", DATA, "binomial", start=[-900, 90]).coef, logistic.coef, rtol=1e-10)
    with pytest.raises(LinmodError, match="start="):
        glm("y ~ x", D, "poisson", link="identity", start=[-1, 0])


@pytest.mark.parametrize(("family", "value"), [("binomial", 2), ("poisson", -1), ("gamma", 0)])
def test_a_response_out_of_range_is_an_error_naming_its_row(family, value):
    with pytest.raises(LinmodError, match=f"is {value} in .*2"):
        glm("y ~ x", series(1, 1, value, 1), family)


def test_an_estimated_dispersion_gives_t_tests():
    assert "t value" in str(glm("y ~ x", B, "gamma").summary())
    assert "z value" in str(glm("y ~ x", B, "exponential").summary())


def test_counts_that_are_not_whole_draw_a_warning():
    with pytest.warns(LinmodWarning, match="not all whole"):
        glm("y ~ x", B, "poisson")


def test_counts_without_overdispersion_give_the_poisson_fit_and_a_warning():
    with pytest.warns(ConvergenceWarning, match="not overdispersed"):
        fit = glm("y ~ x", D, "negative_binomial")
    assert_allclose(fit.coef, glm("y ~ x", D, "poisson").coef, rtol=1e-6)


def test_an_extreme_predictor_does_no_harm():
    far = pd.concat([DATA, DATA[:1].assign(x=1e6, hit=1)])
    for link in ("logit", "probit", "cloglog"):
        fit, plain = (glm("hit ~ x", data, "binomial", link=link) for data in (far, DATA))
        assert_allclose(np.c_[fit.coef, fit.se], np.c_[plain.coef, plain.se], rtol=1e-8)


SCALABLE = [
    families.resolve(family, link)
    for family in ("gaussian", "gamma", "inverse_gaussian", "quasipoisson", families.Tweedie(1.5))
    for link in ("identity", "log", "inverse", "sqrt", "1/mu^2")
]


@pytest.mark.parametrize("family", SCALABLE, ids=repr)
def test_tests_and_intervals_do_not_depend_on_units(family):
    data = DATA.assign(y=DATA["claim" if family.requirement == "0 or more" else "amount"])

    def unit_free(data):
        fit = quietly("y ~ x + g", data, family, weights="w")
        assert fit.converged and not fit.separated
        slopes = np.sort(np.abs(fit.confint().div(fit.se, axis=0)[1:]), axis=None)
        return [*fit.tidy()["statistic"][1:], *slopes, fit.deviance / fit.null_deviance]

    expected = unit_free(data)
    for column, unit in [(column, unit) for column in "yxw" for unit in (1e-30, 1e-12, 1e12, 1e30)]:
        found = unit_free(data.assign(**{column: data[column] * unit}))
        assert_allclose(found, expected, rtol=1e-7, err_msg=f"{column} times {unit}")


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_max_iter_counts_the_first_step_too(limit):
    with pytest.warns(ConvergenceWarning, match=f"in {limit} iteration"):
        assert glm("am ~ wt + hp", datasets.load("mtcars"), "binomial", max_iter=limit).iterations == limit


@pytest.mark.parametrize("family", ["binomial", families.Binomial(), families.Poisson])
def test_rs_order_of_arguments_is_named_and_no_error_prints_the_data(family):
    data = pd.DataFrame({"y": [0, 1, 1], "x": [31337.0, 2, 3]})
    with pytest.raises(LinmodError, match="the data comes before the family"):
        glm("y ~ x", family, data)
    for options in (
        {"family": data},
        {"link": data},
        {"firth": data},
        {"max_iter": data},
    ):
        with pytest.raises(LinmodError, match="<a DataFrame>"):
            glm("y ~ x", data, **options)
