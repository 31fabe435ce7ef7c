"""multinom, ordinal, zero_inflated and hurdle against R's nnet, ordinal, pscl and glmmTMB."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import anova, drop1, emmeans, hurdle, multinom, ordinal, zero_inflated

# LINMOD_RESPONSES names a larger fixture from the same script.
R = json.loads(
    Path(
        os.environ.get("LINMOD_RESPONSES", Path(__file__).parents[1] / "fixtures/responses.json")
    ).read_text()
)
SOME, KINDS = R["some"], {"zeroinfl": zero_inflated, "zero_inflated": zero_inflated, "hurdle": hurdle}


def load(name):
    data = pd.DataFrame(R["data"][name])
    for column, levels in R["levels"][name].items():
        data[column] = pd.Categorical(data[column].astype(str), levels, ordered=column in ("Sat", "rating"))
    return data


def assert_same_fit(fit, expected, tolerance):
    """R's estimates are within `tolerance` standard errors, and its likelihood is no higher."""
    assert fit.converged and fit.coef.index.tolist() == expected["names"]
    assert_allclose((fit.coef - expected["coef"]) / fit.se, 0, atol=tolerance)
    assert_allclose(fit.se, expected["se"], rtol=tolerance)
    assert -1e-8 < fit.loglik - expected["loglik"] < 1e-7
    assert fit.aic == pytest.approx(expected["aic"], rel=1e-9)


def words(lines, first, last):
    text = " ".join(" ".join(lines).split())
    return text[text.index(first) : text.index(last) if last else None]


def test_multinom_is_nnets():
    housing, expected = load("housing"), R["multinom"]
    fit = multinom("Sat ~ Infl + Type + Cont", housing, weights="Freq")
    assert_same_fit(fit, expected, 1e-6)
    assert fit.bic == pytest.approx(expected["bic"])
    assert_allclose(fit.fitted.iloc[SOME], expected["prob"], atol=1e-7)
    assert_allclose(fit.residuals().iloc[SOME], expected["residuals"], atol=1e-7)
    assert_allclose(anova(fit, type=2).table.statistic, expected["type2"], atol=1e-4)
    assert_allclose(
        emmeans(fit, ["Sat", "Infl"]).table[["estimate", "std_error"]], expected["means"], atol=1e-7
    )
    assert words(str(fit.summary()).split("\n"), "Residual", "") == words(expected["summary"], "Residual", "")


def test_counts_in_columns_are_the_weighted_rows():
    wide = load("housing").pivot(index=["Infl", "Type", "Cont"], columns="Sat", values="Freq").reset_index()
    assert_same_fit(multinom("cbind(Low, Medium, High) ~ Infl + Type + Cont", wide), R["multinom"], 1e-6)


@pytest.mark.parametrize("expected", R["ordinal"], ids=lambda case: f"{case['data']} {case['link']}")
def test_ordinal_is_clm(expected):
    data = load(expected["data"])
    fit = ordinal(expected["formula"], data, expected["link"], weights=expected["weights"])
    assert_same_fit(fit, expected, 1e-8)
    assert fit.bic == pytest.approx(expected["bic"])
    found = fit.predict(data.iloc[SOME], interval="confidence", se=True)
    for ours, theirs in {"fit": "fit", "se": "se.fit", "lower": "lwr", "upper": "upr"}.items():
        assert_allclose(found[ours], expected["prob"][theirs], rtol=1e-7)
    assert_allclose(fit.fitted.iloc[SOME], expected["prob"]["fit"], rtol=1e-8)
    assert_allclose(drop1(fit).table.statistic[1:], expected["drop1"], rtol=1e-8)
    assert_allclose(anova(fit, type=2, test="Wald").table.statistic, expected["wald"], rtol=1e-7)
    assert_allclose(
        emmeans(fit, expected["last"]).table[["estimate", "std_error"]], expected["latent"], atol=1e-8
    )
    nominal = fit.proportional_odds().table[["df", "statistic"]][1:-1]
    assert_allclose(nominal, expected["nominal"][1:], atol=1e-6)
    assert_allclose(fit.confint()[len(fit.classes) - 1 :], expected["profile"], atol=2e-4)  # R interpolates
    printed = str(fit.summary()).split("\n")
    for part in (("Coefficients", "---"), ("Threshold coef", "")):
        assert words(printed, *part) == words(expected["summary"], *part)


def test_an_ordinal_offset_has_clms_sign():
    assert_same_fit(ordinal("rating ~ temp + contact", load("wine"), offset="shift"), R["shifted"], 1e-8)


@pytest.mark.parametrize(
    "expected", R["counts"], ids=lambda case: f"{case['kind']} {case['family']} {case['weights']}"
)
def test_counts_are_pscls(expected):
    """pscl's errors come from a numerical Hessian."""
    data, kind = load("chemists"), KINDS[expected["kind"]]
    fit = kind(
        expected["formula"], data, expected["family"], f"~ {expected['zero']}", weights=expected["weights"]
    )
    assert_same_fit(fit, expected, 1e-3)
    if expected["theta"]:
        assert_allclose(
            [fit.theta, fit.theta_se / fit.theta], [expected["theta"], expected["log_theta_se"]], rtol=1e-4
        )
    for type, values in expected["predicted"].items():
        assert_allclose(fit.predict(data.iloc[SOME], type), values, rtol=1e-4)
    assert_allclose(fit.predict(data.iloc[SOME], "prob", at=range(6)), expected["prob"], rtol=1e-4)
    assert_allclose(fit.residuals().iloc[SOME], expected["pearson"], rtol=1e-4)
    if expected["means"]:
        assert_allclose(emmeans(fit, "fem").table[["estimate", "std_error"]], expected["means"], rtol=1e-3)
    if not expected["theta"]:  # R's sandwich leaves out theta's score
        assert_allclose(fit.with_vcov("HC0").se, expected["robust"], rtol=1e-3)
        assert_allclose(fit.with_vcov(cluster="lab").se, expected["clustered"], rtol=1e-3)
    barred = kind(
        f"{expected['formula']} | {expected['zero']}", data, expected["family"], weights=expected["weights"]
    )
    assert barred.coef.equals(fit.coef)
    printed = str(fit.summary()).split("\n")
    for part in (("Count model", "(Intercept)"), ("Log-likelihood", "")):
        assert words(printed, *part) == words(expected["summary"], *part)


@pytest.mark.parametrize("expected", R["glmmTMB"], ids=lambda case: f"{case['kind']} {case['family']}")
def test_counts_are_glmmtmbs(expected):
    data = load("salamanders")
    fit = KINDS[expected["kind"]]("count ~ spp + mined", data, expected["family"], "~ mined")
    signs = np.where(fit.coef.index.str.startswith("zero_") & (expected["kind"] == "hurdle"), -1, 1)
    assert_allclose(fit.coef * signs, expected["coef"], atol=1e-4)
    assert_allclose(fit.se, expected["se"], rtol=1e-4)
    assert -1e-8 < fit.loglik - expected["loglik"] < 1e-7
    mean = fit.predict(data.iloc[SOME], se=True)
    assert_allclose(mean.T, [expected["mean"]["fit"], expected["mean"]["se.fit"]], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize("name", R["random"][0]["loglik"])
def test_the_likelihood_of_a_small_problem_is_never_lower_than_rs(name):
    failures = {}
    for number, problem in enumerate(R["random"]):
        data, (kind, *family) = pd.DataFrame(problem["data"]).rename(columns={"class": "k"}), name.split()
        if family:
            fit = KINDS[kind]("y ~ x + g", data, *family, zero=problem["zero"])
        else:
            fit = (
                multinom("k ~ x + g", data) if kind == "multinom" else linmod.ordinal("k ~ x + g", data, kind)
            )
        if not fit.converged or fit.loglik < (problem["loglik"][name] or -np.inf) - 1e-7:
            failures[number] = fit.converged, fit.loglik, problem["loglik"][name]
    assert not failures
