"""Fractional counts, ids in other spellings, and requests that belong to another function."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

from linmod import (
    LinmodError,
    LinmodWarning,
    add1,
    aic,
    anova,
    datasets,
    drop1,
    families,
    glm,
    glmer,
    lm,
    lmer,
    ranova,
)
from linmod.model.criteria import unrounded

R = fixture("mixed_fractions")
DATA = pd.DataFrame(R["data"])
SLEEP = datasets.load("sleepstudy")
IDS = SLEEP.Subject.astype(str).astype(int)
FORMULA = "Reaction ~ Days + (1 | Subject)"


@pytest.mark.filterwarnings("ignore:.*not all whole")
@pytest.mark.parametrize(
    ("family", "response", "weights"), [("binomial", "hit", "w"), ("poisson", "amount", None)]
)
def test_fractional_counts_have_glmmtmb_s_likelihood_ratios(family, response, weights):
    with pytest.warns(LinmodWarning, match="not all whole"):
        fit = glmer(f"{response} ~ x + (1 | g)", DATA, family, weights=weights)
    plain, (full, no_slope, no_groups) = glm(f"{response} ~ x", DATA, family, weights=weights), R[family]
    assert fit.deviance == pytest.approx(full, abs=1e-5)
    tables = [drop1(fit, test="LRT"), ranova(fit), anova(plain, fit)]
    found = [table.table.statistic.iloc[-1] for table in tables]
    assert_allclose(found, [no_slope - full, no_groups - full, no_groups - full], atol=1e-5)
    assert_allclose(aic(plain, fit).AIC, [no_groups + 4, full + 6], atol=1e-5)


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("cbind(4 * amount, 30 - 4 * amount)", "binomial"),
        ("I(4 * amount)", "poisson"),
        ("I(4 * amount)", families.NegativeBinomial(2.5)),
    ],
)
def test_whole_counts_keep_the_glm_s_own_likelihood(response, family):
    fit = glm(f"{response} ~ x", DATA.assign(w=DATA.g % 3 + 1), family, weights="w")
    found = unrounded(fit.model.observations, fit.family, fit.deviance, np.nan)
    assert found == pytest.approx(-2 * fit.loglik, rel=1e-12)


def test_fractional_ids_that_print_alike_are_one_level():
    numbers = SLEEP.index // 10
    ids = np.where(SLEEP.Days % 2, numbers * 0.1, numbers / 10)
    fit = lmer(FORMULA, SLEEP.assign(Subject=ids))
    assert len(set(ids)) > 18 and fit.deviance == pytest.approx(1786.465, abs=1e-3)  # lme4's
    assert np.ptp(fit.predict({"Days": [1, 1], "Subject": [0.1 * 3, 0.3]})) == 0


@pytest.mark.parametrize(
    ("known", "new"),
    [(IDS.map("{:05d}".format), 308), (IDS, "308.0"), (IDS, "308 "), (IDS.map("id{}".format), "ID308")],
)
def test_a_known_level_in_another_spelling_is_not_silently_new(known, new):
    fit, rows = lmer(FORMULA, SLEEP.assign(Subject=known)), {"Days": [1], "Subject": [new]}
    with pytest.raises(LinmodError, match="looks like the fit's level"):
        fit.predict(rows)
    with pytest.warns(LinmodWarning, match="looks like the fit's level"):
        fit.predict(rows, unseen="mean")


@pytest.mark.parametrize("spelling", ["{:05d}", "{:.1f}"])
def test_one_id_in_two_spellings_is_flagged(spelling):
    ids = np.where(SLEEP.Days % 2, IDS.astype(str), IDS.map(spelling.format))
    with pytest.warns(LinmodWarning, match="taken as different levels"):
        lmer(FORMULA, SLEEP.assign(Subject=ids))


def test_a_new_level_s_mean_is_as_uncertain_as_the_levels_vary():
    fit, rows = lmer(FORMULA, SLEEP), {"Days": [1], "Subject": ["new"]}
    population = fit.predict(rows, se=True, random=False).se
    expected = np.hypot(population, fit.variances.estimate[0])
    assert_allclose(fit.predict(rows, se=True, unseen="mean").se, expected)


def test_only_a_test_of_a_variance_is_said_to_be_on_the_boundary():
    terms = ["(1 | Subject)", "(Days || Subject)", "(Days | Subject)"]
    one, two, three = (lmer(f"Reaction ~ Days + {term}", SLEEP) for term in terms)
    assert "boundary" in str(anova(one, two)) and "boundary" not in str(anova(two, three))


def test_a_grouped_fit_stacks_its_variances_and_effects():
    data = SLEEP.assign(half=IDS > 340)
    fits, alone = lmer(FORMULA, data, by="half"), lmer(FORMULA, data[data.half])
    assert_allclose(fits.variances.query("half").estimate, alone.variances.estimate)
    assert_allclose(fits.ranef().query("half").estimate, alone.ranef().estimate, atol=1e-8)
    with pytest.raises(LinmodError, match="has random effects"):
        lm("Reaction ~ Days", data, by="half").ranef()


def test_a_bootstrap_that_mostly_fails_says_why():
    rng = np.random.default_rng(1)
    data = DATA.assign(y=rng.gamma(20, np.exp(1.5 * rng.standard_normal(13))[DATA.g] / 20))
    with pytest.raises(LinmodError, match=r"no fair sample.*out of the family's range"):
        glmer("y ~ (1 | g)", data, "gamma").bootstrap(20, seed=1)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda fit: add1(fit, "~ . + I(Days^2) + (1 | Days)"), "ranova"),
        (lambda fit: drop1(fit, "(1 | Subject)"), "ranova"),
        (lambda fit: fit.confint(method="boot"), r"fit\.bootstrap"),
        (lambda fit: fit.predict({"Days": [1]}), "random=False"),
        (lambda _: lmer(FORMULA, SLEEP, "poisson"), "use glmer"),
        (lambda _: lmer(FORMULA, SLEEP, family="poisson"), "glmer"),
        (lambda _: lmer("Reaction ~ Days + Error(Subject)", SLEEP), r"as \(1 \| a / b\)"),
    ],
)
def test_a_request_for_another_function_names_it(call, advice):
    with pytest.raises(LinmodError, match=advice):
        call(lmer(FORMULA, SLEEP))
