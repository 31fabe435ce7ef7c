"""Replays the GLMs that `tests/r/glm.R` and `tests/r/convergence.R` recorded."""

import warnings

import numpy as np
import pandas as pd

from linmod import LinmodError, LinmodWarning, families, glm


def family_of(case, theta):
    """The family that the R scripts mean by a name and a link."""
    name, link = case["family"], case["link"]
    if name in ("negative_binomial", "glm.nb"):
        return families.NegativeBinomial(None if name == "glm.nb" else theta, link)
    if name.startswith("tweedie"):
        return families.Tweedie(2.5 if name == "tweedie_2.5" else 1.5, link)
    return families.resolve(name, link)


def quietly(*args, **options):
    """`glm` without its warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LinmodWarning)
        return glm(*args, **options)


def difference(ours, theirs, floor=0.0):
    """The largest difference relative to `theirs`, or to `floor`; infinite unless the NaNs match."""
    ours, theirs = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    if ours.shape != theirs.shape or (np.isnan(ours) != np.isnan(theirs)).any():
        return np.inf
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(ours - theirs) / np.maximum(np.abs(theirs), floor)).max(initial=0.0)


def disagreement(case, data, new):
    """For each quantity of a case from `glm.R`, our largest relative difference from R."""
    fit = quietly(case["formula"], data, family_of(case, 2.5), weights=case["weights"])
    assert fit.converged and list(fit.coef.index) == case["names"]
    table = fit.tidy().dropna(subset="estimate")
    found = {
        "coef": difference(fit.coef, case["coef"]),
        "se": difference(table["std_error"], case["se"]),
        "log p": difference(np.log(table["p_value"] + 1e-300), np.log(np.add(case["p"], 1e-300)), 1.0),
    }
    for name in ("deviance", "null_deviance", "df_null", "df_residual", "dispersion", "loglik", "aic", "bic"):
        found[name] = difference(getattr(fit, name), case[name])
    if case["theta"]:
        found["theta"] = difference([fit.theta, fit.theta_se], [case["theta"], case["theta_se"]])
    found["residuals"] = max(
        difference(fit.residuals(type)[: len(values)], values, np.abs(values).max())
        for type, values in case["residuals"].items()
    )
    found["prediction"] = max(
        difference(fit.predict(new, type, se=True).T, list(case[f"on_{type}"].values()))
        for type in ("link", "response")
    )
    if case["profile"]:
        found["profile"] = difference(fit.confint()[:2], case["profile"], np.array(case["se"])[:2, None])
    return found


def attempt(problem):
    """For a problem from `convergence.R`: whether we converge, and whether to a higher deviance than R's."""
    data = pd.DataFrame(problem["data"])
    try:
        fit = quietly(problem["formula"], data, family_of(problem, 1.5), weights=data.get("w"))
    except LinmodError:
        return False, False
    ours, theirs = -2 * fit.loglik if problem["family"] == "glm.nb" else fit.deviance, problem["loss"]
    return fit.converged, fit.converged and problem["converged"] and not ours <= theirs + 1e-7 * (
        abs(theirs) + 1
    )
