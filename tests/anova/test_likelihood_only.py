"""Tables for a model that has a likelihood and no other ability, against the same model from `lm`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linmod
from linmod import protocol as p

# In these units the log-likelihood is positive, and so the deviance negative.
CARS = linmod.datasets.load("mtcars").eval("y = mpg / 1000")
FORMULA = "y ~ wt + factor(cyl) + drat"


class NormalModel(p.Likelihood):
    @property
    def n_parameters(self):
        return self.rank + 1

    def classical_covariance(self):
        return self.own

    def measure(self):
        loglik, k = -self.nobs / 2 * (np.log(2 * np.pi * self.own.scale**2) + 1), self.n_parameters
        return {"loglik": loglik, "aic": 2 * k - 2 * loglik, "bic": np.log(self.nobs) * k - 2 * loglik}


class Normal(p.Estimator):
    def fit(self, observations):
        x, y, _, _ = p.DenseRows.of(observations)
        root = np.linalg.pinv(x)
        model = NormalModel(self, observations, p.Parameters.of(root @ y, len(y)))
        model.own = p.Covariance(np.linalg.qr(root.T, mode="r").T, np.std(y - x @ root @ y))
        return model


Normal.name = "normal"  # named afterwards, so that it is not registered as a kind


def normal(formula=FORMULA):
    return p.fit_formula(Normal(), formula, CARS)


def test_single_terms_have_the_likelihood_ratios_and_aic_of_refits():
    table = linmod.drop1(normal()).table
    fits = [linmod.lm(FORMULA + less, CARS) for less in ("", "- wt", "- factor(cyl)", "- drat")]
    ratios = [2 * (fits[0].loglik - fit.loglik) for fit in fits[1:]]
    assert_allclose(table["aic"], [fit.aic for fit in fits])
    assert_allclose(table["statistic"].iloc[1:], ratios)
    assert_allclose(linmod.anova(normal(), type=2).table["statistic"], ratios)
    assert linmod.anova(normal()).table["statistic"].iloc[-1] == pytest.approx(ratios[-1])
    assert linmod.anova(normal(FORMULA + "- drat"), normal()).table["statistic"][2] == pytest.approx(
        ratios[-1]
    )


def test_step_takes_the_path_of_least_squares():
    assert (
        linmod.step(normal(), trace=False).formula
        == linmod.step(linmod.lm(FORMULA, CARS), trace=False).formula
    )


def test_a_model_can_choose_wald_tables(monkeypatch):
    monkeypatch.setattr(NormalModel, "tests_terms_by_wald", True)
    fit = linmod.lm(FORMULA, CARS)
    sums = linmod.anova(fit).table["sum_sq"].to_numpy()
    assert_allclose(linmod.anova(normal()).table["statistic"], sums[:-1] / (sums[-1] / 32))
    assert "deviance" in linmod.anova(normal(), test="Chisq").table
