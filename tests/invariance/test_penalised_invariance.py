"""How a problem is stated changes neither a penalised path nor its cross-validation."""

from functools import cache, partial

import numpy as np
import pytest
from invariance.changes import CHANGES
from invariance.problems import OWN_ROWS, SEEDS, random_problem
from numpy.testing import assert_allclose

from linmod import elastic_net

# The kind whose problems are drawn, its family, and the lasso's share.
PENALISED = [
    ("lm", "gaussian", 1),
    ("lm", "gaussian", 0),
    ("logit", "binomial", 1),
    ("poisson", "poisson", 0.5),
]


def answer(path, new, unit=1.0):
    fitted = [path.at(lam).predict(new) for lam in path.lambdas[::33]]
    return np.array(fitted) / unit, path.cv.deviance / unit**2, path.cv.nonzero


@cache
def original(kind, family, l1_ratio, seed):
    problem = random_problem(kind, seed)
    data = problem.data.sample(min(len(problem.data), 600), random_state=seed).reset_index(drop=True)
    data["fold"] = np.arange(len(data)) % 3
    # Under a penalty, a product such as t:g is another model at another origin.
    fit = partial(elastic_net, family=family, l1_ratio=l1_ratio, folds="fold")
    problem = problem._replace(
        kind=problem.kind._replace(fit=fit),
        formula="y ~ g * h + t + x",
        contrasts=[None, None, "sum"][seed % 3],
        data=data,
        new=data[:OWN_ROWS],
    )
    return problem, answer(problem.fit(), problem.new)


# Penalised fits have no grouping factors, and their threads are tested on long data.
@pytest.mark.parametrize(
    ("case", "change"),
    [
        (case, change)
        for case in PENALISED
        for change in CHANGES
        if change not in ("level labels", "threads") and (case[0] == "lm" or change != "response units")
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", SEEDS[::4])
def test_the_path_does_not_depend_on_how_the_problem_is_stated(case, seed, change):
    problem, expected = original(*case, seed)
    restated = CHANGES[change](problem, np.random.default_rng([seed, *change.encode()]))
    for found, wanted in zip(
        answer(restated.fit, restated.new, restated.response_unit), expected, strict=True
    ):
        assert_allclose(found, wanted, rtol=1e-7, atol=1e-7)
