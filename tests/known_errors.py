"""A kind of model made from the public protocol alone: regression whose errors have a known SD."""

import numpy as np

from linmod import protocol as p


class KnownErrorsModel(p.Model):
    def __init__(self, estimator, observations, parameters, covariance, chi_squared):
        super().__init__(estimator, observations, parameters)
        self.own_covariance, self.chi_squared = covariance, chi_squared

    @property
    def scale(self):
        return self.estimator.sd

    def classical_covariance(self):
        return self.own_covariance

    def measure(self):
        return {"chi_squared": self.chi_squared, "nobs": self.nobs}


class KnownErrors(p.Record):
    name = "known_errors"

    def __init__(self, sd):
        self.sd = sd

    def fit(self, observations):
        x, y, weights, offset = p.DenseRows.of(observations)
        x, y = x * np.sqrt(weights)[:, None], (y - offset) * np.sqrt(weights)
        root = np.linalg.pinv(x)
        parameters = p.Parameters.of(root @ y, nobs=len(y))
        covariance = p.Covariance(np.linalg.qr(root.T, mode="r").T, self.sd)
        chi_squared = np.sum((y - x @ parameters.coef) ** 2) / self.sd**2
        return KnownErrorsModel(self, observations, parameters, covariance, chi_squared)

    def settings(self):
        return {"sd": self.sd}

    def write(self, model):
        covariance = p.write_covariance(model.own_covariance)
        return {**p.write_parameters(model.parameters), "own": covariance, "chi_squared": model.chi_squared}

    def read(self, record, observations, nobs):
        size = len(observations.spec.names)
        parameters, covariance = p.read_parameters(record, nobs, size), p.read_covariance(record["own"], size)
        return KnownErrorsModel(self, observations, parameters, covariance, record["chi_squared"])


def known_errors(formula, data, sd=1.0, by=None, **options):
    return p.fit_formula(KnownErrors(sd), formula, data, by, **options)
