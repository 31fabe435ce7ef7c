"""A long table whose model is the null one is fitted from the null model's last iterate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmod import glm


@pytest.mark.parametrize("offset", [False, True])
def test_a_long_poisson_rate_has_its_closed_form(offset):
    rng, n = np.random.default_rng(0), 300_000
    exposure = rng.uniform(0.5, 2, n) if offset else np.ones(n)
    data = pd.DataFrame({"y": rng.poisson(3 * exposure), "exposure": exposure})
    fit = glm("y ~ 1" + " + offset(log(exposure))" * offset, data, "poisson")
    assert_allclose(fit.coef, np.log(data.y.sum() / exposure.sum()), rtol=1e-12)
    assert_allclose(fit.se, data.y.sum() ** -0.5, rtol=1e-8)
