"""A kind that gives whole scores has the robust covariances of the GLM that it restates."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmod import LinmodError, glm, protocol

RNG = np.random.default_rng(4)
DATA = pd.DataFrame({"firm": np.repeat(range(30), 20), "year": np.tile(range(20), 30)})
DATA = DATA.assign(x=RNG.normal(size=600), y=RNG.poisson(np.repeat(RNG.gamma(9, size=30), 20)))
DATA = DATA.assign(w=RNG.integers(4, size=600)).sample(frac=1, random_state=0)
FIT = glm("y ~ x + year", DATA, "poisson", weights="w")


def scores(parameters, frame):
    table = frame.table()
    mean = np.exp(parameters.centred_predictor(table) + parameters.level)
    residuals = frame.weights[frame.rows] * (frame.y[frame.rows] - mean)
    return residuals[:, None] * table.multiply(parameters.centre, parameters.centred_root)


class Restated(protocol.JointScores):
    def classical_covariance(self):
        return protocol.Covariance(self.parameters.centred_root)

    def measure(self):
        return {}

    def scorer(self):
        return partial(scores, self.parameters)


JOINT = protocol.Fit(Restated(FIT.model.estimator, FIT.model.observations, FIT.model.parameters))


@pytest.mark.filterwarnings("ignore:the covariance has negative eigenvalues")
@pytest.mark.parametrize(
    "options",
    [
        {"type": "HC0"},
        {"type": "HC1"},
        {"cluster": "firm"},
        {"type": "HC1", "cluster": ["firm", DATA.year]},
        {"type": "HAC", "lags": 3},
        {"type": "HAC", "lags": 2, "time": "year", "unit": "firm"},
        {"type": "DK", "time": "year"},
        {"type": "bootstrap", "cluster": "firm", "draws": 20},
    ],
)
def test_whole_scores_give_the_glms_covariance(options):
    expected, found = FIT.with_vcov(**options), JOINT.with_vcov(**options)
    assert_allclose(found.vcov(), expected.vcov(), rtol=1e-8)
    assert_allclose(found.tidy().p_value, expected.tidy().p_value, rtol=1e-6)


@pytest.mark.parametrize("type", ["HC2", "HC3", "CR2"])
def test_the_types_that_need_leverage_are_refused(type):
    with pytest.raises(LinmodError, match=f"{type} needs each row's leverage"):
        JOINT.vcov(type)
