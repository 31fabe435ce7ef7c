"""Infinite estimates against a linear programme, and Firth's finite ones against brglm2."""

import numpy as np
import pandas as pd
import pytest
from glm_cases import quietly
from numpy.testing import assert_allclose
from scipy import special
from separation_oracle import infinite_terms, random_problem
from support import fixture

from linmod import SeparationWarning, anova, glm

GROUPS = list("aaaabbbb")


@pytest.mark.parametrize(
    ("family", "y", "intercept", "deviance"),
    [
        ("binomial", [0, 1, 0, 1, 1, 1, 1, 1], 0.0, 8 * np.log(2)),
        ("poisson", [2, 3, 1, 4, 0, 0, 0, 0], np.log(2.5), 2 * np.log(0.8**2 * 1.2**3 * 0.4 * 1.6**4)),
    ],
)
def test_a_separated_group_is_named_and_spoils_nothing_else(family, y, intercept, deviance):
    with pytest.warns(SeparationWarning, match="no finite estimate of 'gb'"):
        fit = glm("y ~ g", {"y": y, "g": GROUPS}, family)
    table = fit.tidy().set_index("term").drop(columns="estimate")
    assert fit.converged and fit.separated == ["gb"] and "separation" in str(fit.summary())
    assert table.loc["gb"].isna().all() and table.loc["(Intercept)"].notna().all()
    assert_allclose([fit.coef.iloc[0], fit.deviance], [intercept, deviance], atol=1e-12)
    assert anova(fit).table.loc["g", "deviance"] == pytest.approx(fit.null_deviance - deviance)


def test_complete_separation_has_one_finite_bound_and_a_finite_firth_estimate():
    data = {"y": [0, 0, 0, 0, 1, 1, 1, 1], "x": np.arange(8.0)}
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ x", data, "binomial")
    assert fit.deviance == 0 and fit.separated == ["(Intercept)", "x"]
    lower, upper = fit.confint().loc["x"]
    assert upper == np.inf
    assert glm("y ~ offset(b * x)", data, "binomial", env={"b": lower}).deviance == pytest.approx(3.841459)
    assert np.isfinite(glm("y ~ x", data, "binomial", firth=True).tidy()["p_value"]).all()


@pytest.mark.parametrize("offset", [None, np.arange(8.0)])
@pytest.mark.parametrize(
    ("family", "y"), [("binomial", 0), ("binomial", 1), ("poisson", 0), ("negative_binomial", 0)]
)
def test_a_response_at_its_limit_throughout_is_separation(family, y, offset):
    fit = quietly("y ~ g", {"y": [y] * 8, "g": GROUPS}, family, offset=offset)
    assert fit.converged and fit.separated == ["(Intercept)", "gb"]
    assert fit.deviance == fit.null_deviance == 0
    assert_allclose(fit.fitted, y, atol=1e-9)


@pytest.mark.parametrize("overlap", [1e-2, 1e-5, 1e-8])
def test_a_strong_but_finite_effect_is_not_flagged(overlap):
    x = np.r_[-np.arange(1.0, 50), overlap, -overlap, np.arange(1.0, 50)]
    fit = glm("y ~ x", {"x": x, "y": np.arange(100) >= 50}, "binomial")
    assert fit.converged and not fit.separated
    assert abs(fit.residuals("response") @ x) < 1e-6 * overlap


@pytest.mark.parametrize("seeds", [range(150), range(150, 300), (313, 511, 981, 1978, 5912, 6108)])
def test_the_flagged_terms_are_those_of_the_linear_programme(seeds):
    for seed in seeds:
        problem = random_problem(seed)
        fit = quietly(**problem)
        assert fit.converged and fit.separated == infinite_terms(fit, problem["data"]), seed
        assert (fit.residuals() ** 2).sum() == pytest.approx(fit.deviance, rel=1e-5, abs=1e-5), seed


@pytest.mark.parametrize("seed", [5912, 6108])
def test_a_direction_without_information_does_not_carry_the_estimates_off(seed):
    problem, rng = random_problem(seed), np.random.default_rng(0)
    for _ in range(100):  # each order of the rows rounds differently
        order = rng.permutation(len(problem["data"]))
        by_row = {name: problem[name] for name in ("data", "weights", "offset") if problem[name] is not None}
        fit = quietly(**problem | {name: values.take(order, axis=0) for name, values in by_row.items()})
        assert (fit.residuals() ** 2).sum() == pytest.approx(fit.deviance, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("link", ["log", "inverse"])
@pytest.mark.parametrize("unit", [1e-15, 1, 1e15])
def test_a_group_of_zeros_is_found_in_any_unit(link, unit):
    y = np.multiply([2, 3, 1, 4, 0, 0, 0, 0], unit)
    fit = quietly("y ~ g", {"y": y, "g": GROUPS}, "quasipoisson", link=link)
    assert fit.separated == ["gb"]
    assert_allclose(fit.fitted / unit, [2.5] * 4 + [0] * 4, atol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("rare", [slice(0, 3), slice(700, 701), slice(150_000, None)])
def test_a_few_separated_rows_are_found_among_many(family, rare):
    """Long tables start from a fit to a sample, which may hold all of the group, or none."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200_000), "flag": 0.0})
    data["y"] = rng.binomial(1, special.expit(data["x"]))
    data.loc[data.index[rare], ["flag", "y"]] = [1, 0]
    fit, others = quietly("y ~ x + flag", data, family), glm("y ~ x", data[data["flag"] == 0], family)
    assert fit.converged and fit.separated == ["flag"]
    assert_allclose(np.c_[fit.coef, fit.se][:2], np.c_[others.coef, others.se], rtol=1e-8)
    data.loc[data.index[rare][-1] + (1 if rare.stop else 0), ["flag", "y"]] = 1
    assert glm("y ~ x + flag", data, family).converged


@pytest.mark.parametrize("case", fixture("firth"), ids=lambda case: f"{case['link']}, {case['formula']}")
def test_firth_equals_brglm2(case):
    family = case.get("family", "binomial")
    fit = glm(case["formula"], case["data"], family, link=case["link"], weights="w", firth=True)
    assert_allclose(
        [*fit.coef, *fit.se, fit.deviance], [*case["coef"], *case["se"], case["deviance"]], 1e-7, 1e-9
    )


@pytest.mark.parametrize("size", [1, 10**9])
def test_firth_adds_half_a_count_to_each_level(size):
    data = {"y": [0, 0, 0, size, 2 * size, 0], "g": list("aaabbc")}
    with pytest.warns(SeparationWarning, match="firth=True"):
        glm("y ~ g", data, "poisson")
    means = np.array([0.5 / 3, (3 * size + 0.5) / 2, 0.5])
    assert_allclose(np.exp(glm("y ~ 0 + g", data, "poisson", firth=True).coef), means, rtol=1e-6)
    grouped = glm("y ~ g", pd.DataFrame(data).assign(k=0), "poisson", firth=True, by="k")
    assert_allclose(grouped.coef.iloc[0, 1:], np.log(means[1:] / means[0]), rtol=1e-6)


def test_a_row_whose_cloglog_weight_underflows_is_still_found_separated():
    data = {
        "x": [
            6.09,
            2.47,
            2.99,
            1.14,
            2.1,
            0.426,
            1.96,
            3.77,
            3.29,
            0.827,
            0.658,
            0.636,
            1.02,
            1.23,
            1.24,
            0.534,
            0.596,
            1.14,
            0.747,
            0.405,
        ],
        "z": [
            0.62,
            0.76,
            -0.62,
            0.93,
            1.39,
            -0.86,
            -0.56,
            -0.24,
            1.01,
            -0.6,
            -1.46,
            1.03,
            0.71,
            -0.07,
            -0.92,
            0.92,
            -1.57,
            -1.57,
            -0.79,
            1.1,
        ],
        "g": list("acccaaacbbccbbabaabb"),
        "y": [int(digit) for digit in "00011100111110011001"],
    }
    fit = quietly("y ~ x * g + z", data, "binomial", link="cloglog")
    assert fit.converged and fit.separated == ["gc", "x:gc"]
    assert_allclose(fit.deviance, 6.3306764467593, rtol=1e-7)  # R's
