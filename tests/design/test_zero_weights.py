"""A level that only rows of zero weight hold is as if those rows were absent."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import LinmodError, glm, lm

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"g": list("abcdef" * 10), "x": RNG.normal(size=60), "y": RNG.poisson(5, 60), "firm": np.arange(60) // 6}
)
FITS = {"lm": lm, "poisson": lambda formula, data, **options: glm(formula, data, "poisson", **options)}
RESULTS = {
    "tidy": lambda fit: fit.tidy(conf_int=True),
    "glance": lambda fit: fit.glance(),
    "HC3": lambda fit: fit.tidy(vcov="HC3"),
    "clustered": lambda fit: fit.tidy(cluster="firm"),
    "clustered HC2": lambda fit: fit.tidy(cluster="firm", vcov="HC2"),
    "influence": lambda fit: fit.influence(dfbetas=True),
    "pickled": lambda fit: pickle.loads(pickle.dumps(fit)).update(". ~ . - x").tidy(),
}
REPORTS = [
    lambda fit: str(fit.summary()).partition("Coefficients")[2],
    lambda fit: fit.check(),
    lambda fit: linmod.anova(fit, type=3),
    lambda fit: linmod.emmeans(fit, "g").pairs(),
]


def weighted(absent):
    return DATA.assign(w=np.where(DATA.g.isin(list(absent)), 0, 1 + np.arange(60) % 4))


@pytest.mark.parametrize("model", FITS)
@pytest.mark.parametrize("absent", ["a", "acf"])
def test_results_are_those_without_the_rows(model, absent):
    data = weighted(absent)
    fit, expected = (FITS[model]("y ~ x * g", rows, weights="w") for rows in (data, data[data.w > 0]))
    for name, result in RESULTS.items():
        pd.testing.assert_frame_equal(result(fit), result(expected), obj=name)
    for report in REPORTS:
        assert str(report(fit)) == str(report(expected))
    assert_allclose(fit.fitted, expected.fitted.reindex(data.index))
    with pytest.raises(LinmodError, match="'a', which the fit has not seen"):
        fit.predict(data[:1])


def test_so_on_lazy_data_and_for_rows_with_no_trials():
    pl = pytest.importorskip("polars")
    data = weighted("a").assign(s=lambda d: d.y * d.w, f=lambda d: 3 * d.w)
    kept = data[data.w > 0]
    means = (kept.y * kept.w).groupby(kept.g).sum() / kept.w.groupby(kept.g).sum()
    for rows in (data, pl.from_pandas(data).lazy()):
        assert_allclose(lm("y ~ g", rows, weights="w").coef, [means.b, *(means[1:] - means.b)])
        logits = np.log(means / 3)
        assert_allclose(glm("cbind(s, f) ~ g", rows, "binomial").coef, [logits.b, *(logits[1:] - logits.b)])


def test_a_response_and_a_factor_are_left_with_the_levels_that_count():
    assert_allclose(
        glm("g ~ 1", weighted("abcd").eval("w = (w > 0) * 1"), "binomial", weights="w").coef, 0, atol=1e-12
    )
    with pytest.raises(LinmodError, match="only one level, 'f'"):
        lm("y ~ g", weighted("abcde"), weights="w")
    with pytest.raises(LinmodError, match="every weight is 0"):
        lm("y ~ g", weighted("abcdef"), weights="w")


LEARNING = [
    "ns(x, 3)",
    "bs(x, 4)",
    "scale(x)",
    "poly(x, 3)",
    "cut(x, 3)",
    "I(x > mean(x))",
    "I(x > median(x))",
    "I(x / sum(x) + max(x))",
    "I(x - middle(x))",
    "I((x - mean(x))^2)",
    "as.numeric(factor(g))",
    "as.numeric(as.factor(g))",
]
NEEDS_ALL_ROWS = ("ns", "bs", "median", "middle")


@pytest.mark.parametrize("weights", ["w", "w / mean(w)", "w * (x > mean(x) - 99)"])
@pytest.mark.parametrize("term", LEARNING)
def test_transforms_learn_nothing_from_rows_of_no_weight(term, weights):
    pl = pytest.importorskip("polars")
    data = weighted("b").assign(x=lambda d: d.x + 9 * (d.w == 0))
    kept, options = data[data.w > 0], {"weights": weights, "env": {"middle": np.median}, "na_action": "fail"}
    expected = lm(f"y ~ {term}", kept, **options)
    lazy = [] if any(name in term for name in NEEDS_ALL_ROWS) else [pl.from_pandas(data).lazy()]
    for rows in (data, *lazy):
        fit = lm(f"y ~ {term}", rows, **options)
        pd.testing.assert_series_equal(fit.coef, expected.coef, rtol=1e-9)
        assert_allclose(fit.predict(kept), expected.fitted)


def test_nor_from_rows_with_no_trials_nor_in_a_subset():
    pl = pytest.importorskip("polars")
    data = weighted("b").assign(x=lambda d: d.x + 9 * (d.w == 0), s=lambda d: d.y * d.w, f=lambda d: 3 * d.w)
    fits = [
        glm("cbind(s, f) ~ poly(x, 2)", rows, "binomial", subset="x < mean(x)")
        for rows in (data[data.w > 0], data, pl.from_pandas(data).lazy())
    ]
    for fit in fits[1:]:
        assert_allclose(fit.coef, fits[0].coef)
