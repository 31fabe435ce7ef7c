"""How a problem is stated changes no fitted value, test, rank, estimability, separation or convergence."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from invariance.changes import CHANGES, Restated, applies
from invariance.kinds import KINDS
from invariance.problems import OWN_ROWS, SEEDS, random_problem
from numpy.testing import assert_allclose, assert_array_equal
from separation_oracle import infinite_terms

from linmod import anova

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")


class Answer(NamedTuple):
    sizes: tuple[int, int, int]
    converged: bool
    separated: list[str]
    fitted: np.ndarray
    estimable: np.ndarray
    """For each new row, whether it has a prediction, and whether that has a standard error."""
    statistics: pd.Series
    term_tests: np.ndarray


def answer(restated: Restated, with_terms: bool) -> Answer:
    fit = restated.fit
    predicted = np.asarray(fit.predict(restated.new, se=True))
    predicted = predicted[:, [0, predicted.shape[1] // 2]]  # of the first class, if there are several
    return Answer(
        (fit.nobs, fit.rank, fit.df_residual),
        getattr(fit, "converged", True),
        getattr(fit, "separated", []),
        predicted[:OWN_ROWS, 0] / restated.response_unit,
        ~np.isnan(predicted),
        fit.tidy().set_index("term")["statistic"],
        anova(fit).table["p_value"].to_numpy() if with_terms else np.empty(0),
    )


@cache
def original(kind, seed):
    problem = random_problem(kind, seed)
    # Without an intercept, the sequence of models depends on the origin. On long data it takes too long.
    with_terms = "0 +" not in problem.formula and len(problem.data) < 1000
    return problem, with_terms, answer(Restated(problem.fit(), problem.new), with_terms)


def compare(found: Answer, expected: Answer, restated: Restated, change: str) -> None:
    def kept(names):
        """The coefficients whose meaning is as it was."""
        if change == "response units":  # under a log link, the unit goes to whatever stands for the intercept
            return [name for name in names if {"t", "x"} & set(name.split(":"))]
        return [name for name in names if restated.moved in (None, *name.split(":"))]

    assert found.sizes == expected.sizes
    assert found.converged and expected.converged
    assert bool(found.separated) == bool(expected.separated)
    assert kept(found.separated) == kept(expected.separated)
    assert_array_equal(found.estimable, expected.estimable)
    # With no second fit about nearby origins, a prediction is rounded as its terms are, which cancel.
    # Where x moved, the largest is a coefficient times t, which is under 60.
    largest_term = restated.fit.coef.fillna(0).abs().max() * {None: 0, "t": 8, "x": 60}[restated.moved]
    rounding = np.finfo(float).eps * largest_term
    assert_allclose(found.fitted, expected.fitted, rtol=1e-7 + rounding, atol=1e-7 + rounding)
    assert_allclose(found.term_tests, expected.term_tests, rtol=1e-6, atol=1e-6)
    names = kept(expected.statistics.index)
    if change == "one group of several" and expected.sizes[1] < len(names):
        names = found.statistics.dropna().index  # it hides coefficients that mean less than in other groups
    assert_allclose(found.statistics[names], expected.statistics[names], rtol=1e-6, atol=1e-6)


# Problems with what the first few seeds lack: a term tested beside an aliased one far from
# the origin, and a column that only separated rows have. For mixed models, sequential tests beside a
# three-way interaction, and under separation. With absorbed factors, columns that those explain.
HARD = [("lm", 41), ("probit", 33), ("lmer", 11), ("logit glmer", 12)]
HARD += [("absorbed poisson", 14), ("absorbed poisson", 23), ("absorbed logit", 17), ("instruments", 18)]
# Absorbed GLMs where the rounding of a timestamp's products could hide separation, lower the rank, prevent
# convergence, or add names to those that are separated.
HARD += [("absorbed poisson", seed) for seed in (100, 231, 232, 253)]
HARD += [("absorbed logit", seed) for seed in (10, 19, 85, 164, 178)]
HARD += [("absorbed logit", seed) for seed in (31, 507, 767)]
# Beside absorbed slopes: reference levels far from the data, a new row at its level's mean, and weights that
# vanish until the solver stalls.
HARD += [("absorbed lm", 35), ("absorbed poisson", 75), ("absorbed lm", 891), ("absorbed logit", 631)]
# Tests beside a three-way interaction, and one dependence that takes in a large multiple of another.
HARD += [("absorbed lm", 836), ("instruments", 803), ("poisson", 442)]


@pytest.mark.parametrize(
    ("kind", "seed", "change"),
    [
        (kind, seed, change)
        for kind, seed in dict.fromkeys([*product(KINDS, SEEDS), *HARD])
        for change in CHANGES
        if applies(change, KINDS[kind])
    ],
)
def test_the_answer_does_not_depend_on_how_the_problem_is_stated(kind, seed, change):
    problem, with_terms, expected = original(kind, seed)
    restated = CHANGES[change](problem, np.random.default_rng([seed, *f"{kind} {change}".encode()]))
    compare(answer(restated, with_terms), expected, restated, change)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "kind",
    [name for name, kind in KINDS.items() if kind.limits and not (kind.random or kind.several_predictors)],
)
def test_the_separated_coefficients_are_those_of_the_linear_programme(kind, seed):
    """The programme sees the problem near the origin; the test above carries its verdict elsewhere."""
    problem = random_problem(kind, seed)
    problem = problem._replace(data=problem.data.groupby(["g", "h"]).head(150))
    fit = problem.fit()
    assert fit.separated == infinite_terms(fit, problem.data, contrasts=problem.contrasts)


# Separation beside a far origin, with and without absorbed factors; and rows or clusters of leverage 1.
OTHER_ERRORS = [("lm", 29), ("logit", 0), ("logit", 5), ("poisson", 21), ("quasipoisson", 25), ("median", 32)]
OTHER_ERRORS += [
    ("absorbed poisson", 16),
    ("absorbed logit", 16),
    ("absorbed poisson", 88),
    ("quasipoisson", 43),
    ("median", 37),
]


@pytest.mark.parametrize(("kind", "seed"), OTHER_ERRORS)
def test_robust_errors_do_not_depend_on_the_origin(kind, seed):
    problem, change = random_problem(kind, seed), "origin 1.7e9"
    restated = CHANGES[change](problem, np.random.default_rng([seed, *f"{kind} {change}".encode()]))
    fit, clusters = problem.fit(), np.arange(len(problem.data)) % 23
    slopes = [name for name in fit.coef.index if restated.moved in name.split(":")]
    choices = [("HC1",), ("HC3",), (None, clusters), ("HC3", clusters)]
    for choice in choices + [("CR2", clusters)] * (kind != "median"):
        found, expected = (one.with_vcov(*choice).se[slopes] for one in (restated.fit, fit))
        assert_allclose(found, expected, rtol=1e-5, err_msg=choice[0])


@pytest.mark.parametrize(("kind", "seed"), OTHER_ERRORS[:5])
@pytest.mark.parametrize("choice", [{"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "c"}])
def test_nor_do_those_of_a_group(kind, seed, choice):
    problem = random_problem(kind, seed)
    data = problem.data.assign(c=np.arange(len(problem.data)) % 23, key=0)
    found = problem.fit(data.assign(t=data["t"] + 1.7e9), by="key").tidy(**choice).set_index("term")
    expected = problem.fit(data).tidy(**choice).set_index("term")["std_error"]
    slopes = [name for name in found["estimate"].dropna().index if {"t", "x"} & set(name.split(":"))]
    assert slopes
    assert_allclose(found["std_error"][slopes], expected[slopes], rtol=1e-5)
