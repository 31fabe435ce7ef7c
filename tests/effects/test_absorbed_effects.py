"""Effects and means beside absorbed factors are those of the model with dummies, which R has checked."""

import numpy as np
import pandas as pd
import pytest
from invariance.problems import random_problem
from numpy.testing import assert_allclose
from support import fixture

import linmod
from linmod import LinmodError, RankWarning, emmeans, glm, lm, marginal_effects

D = pd.DataFrame(fixture("effects_kinds")["data"]).assign(
    b=lambda d: 1 * (d.y > 1), year=lambda d: d.index % 5, w=lambda d: 1 + d.index % 3
)
NUMBERS = ["estimate", "std_error"]


@pytest.mark.parametrize(
    ("response", "family"), [("I(y + 9)", None), ("count", "poisson"), ("b", "binomial")]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "g"},
        {"at": {"x": [0, 1]}},
        {"scale": "ratio", "by": "h"},
        {"slope": "eydx", "weights": "year"},
    ],
    ids=str,
)
def test_effects_are_those_of_dummies(response, family, options):
    def effects(levels):
        formula = f"{response} ~ x * h + log(z) {levels}"
        fit = glm(formula, D, family, weights="w") if family else lm(formula, D, weights="w")
        return marginal_effects(fit.with_vcov("classical"), ["x", "h", "z"], **options).table[NUMBERS]

    assert_allclose(effects("| firm + year"), effects("+ factor(firm) + factor(year)"), rtol=1e-6)


def test_slopes_by_level_are_included_and_have_no_error():
    fit = lm("y ~ I(x^2) | firm[x]", D)
    with pytest.warns(linmod.LinmodWarning, match="rest on absorbed slopes"):
        ours = marginal_effects(fit, "x").table
    assert ours["std_error"].isna().all()
    with pytest.raises(LinmodError, match="has absorbed slopes"):
        linmod.emtrends(fit, "1", "x")
    theirs = marginal_effects(lm("y ~ I(x^2) + factor(firm) * x", D), "x").table
    assert_allclose(ours["estimate"], theirs["estimate"], rtol=1e-6)


def test_the_origin_does_not_matter():
    near, far = (glm("count ~ x + h | firm", D.assign(x=D.x + origin), "poisson") for origin in (0, 1e6))
    assert_allclose(marginal_effects(far).table[NUMBERS], marginal_effects(near).table[NUMBERS], rtol=1e-6)


def test_only_the_effect_of_a_column_that_is_absorbed_is_nan():
    with pytest.warns(RankWarning):
        fit = lm("y ~ x + size | firm", D.assign(size=D.firm**2))
    with pytest.warns(RankWarning, match="effects of 'size' are NaN"):
        table = marginal_effects(fit).table
    assert_allclose(table["estimate"], fit.coef)


def test_an_instrumented_predictor_has_its_coefficient():
    fit = lm("y ~ h | firm | x ~ w2", D.assign(w2=D.x + D.z))
    table = marginal_effects(fit, "x").table
    assert_allclose(table[NUMBERS].iloc[0], [fit.coef["x"], fit.se["x"]])


def test_means_have_the_average_level_and_only_their_contrasts_have_errors(tmp_path):
    fit, dummies = lm("y ~ x + g | firm", D).with_vcov("classical"), lm("y ~ x + g + factor(firm)", D)
    ours, theirs = emmeans(fit, "g"), emmeans(dummies, "g", weights="proportional")
    assert_allclose(ours.table["estimate"], theirs.table["estimate"])
    assert ours.table["std_error"].isna().all()
    assert_allclose(ours.pairs().table, theirs.pairs().table, rtol=1e-7)
    assert_allclose(ours.contrast("eff").table, theirs.contrast("eff").table, rtol=1e-7)
    fit.save(tmp_path / "fit.json")
    loaded = emmeans(linmod.load(tmp_path / "fit.json"), "g", at={"x": 0})
    assert np.isnan(loaded.table["estimate"]).all()
    assert_allclose(loaded.pairs().table, theirs.pairs().table, rtol=1e-7)
    with pytest.raises(LinmodError, match="need the fit's own rows"):
        marginal_effects(fit, scale="ratio", newdata=D)


@pytest.mark.filterwarnings("ignore::linmod.SeparationWarning")
@pytest.mark.parametrize("origin", [0, 2000])
def test_a_separated_reference_level_leaves_the_errors_of_the_other_rows(origin):
    rng, n = np.random.default_rng(8), 400
    data = pd.DataFrame(
        {"t": rng.integers(20, size=n), "g": rng.choice(list("pqr"), n), "u": rng.integers(6, size=n)}
    )
    data = data.assign(y=rng.poisson(np.exp(data.t / 20)) * (data.g != "p"), t=data.t + origin)
    found = marginal_effects(glm("y ~ t + g | u", data, "poisson"), "t").table
    expected = marginal_effects(glm("y ~ t + g + factor(u)", data[data.g != "p"], "poisson"), "t").table
    assert_allclose(found[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::linmod.SeparationWarning")
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_a_slope_is_judged_over_its_columns_range_and_not_its_size(origin):
    problem = random_problem("absorbed poisson", 0)  # level a has only zeros
    data = problem.data
    found = marginal_effects(problem.fit(data.assign(t=data.t + origin)), "t").table
    others = glm("y ~ t * g + x + factor(u)", data[data.g != "a"], "poisson", weights="w")
    numbers = ["estimate", "std_error"]
    assert_allclose(found[numbers], marginal_effects(others, "t").table[numbers], rtol=1e-4)
