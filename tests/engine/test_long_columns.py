"""Long, plain columns are checked by the fit's own pass, and must act as if they had been scanned first."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linmod import LinmodError, glm, lm

ROWS, NAMES = 101_001, [f"x{j}" for j in range(10)]
FITS = {"lm": lm, "glm": partial(glm, family="poisson")}
FORMULAS = ["y ~ " + " + ".join(NAMES), "y ~ 0 + " + " + ".join(NAMES)]
USES = [
    lambda fit: fit.vcov("HC3"),
    lambda fit: fit.vcov(cluster=np.arange(ROWS) % 50),
    lambda fit: fit.predict(interval="confidence"),
    lambda fit: fit.residuals(),
    lambda fit: fit.influence(),
    lambda fit: fit.check(),
]
each_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=ROWS) for name in NAMES}
    columns |= {"x1": rng.integers(5, size=ROWS), "x2": columns["x2"].astype(np.float32)}
    return {"y": rng.poisson(np.exp(columns["x0"] / 4)), **columns}


@each_fit
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_it_equals_the_fit_that_scans_first(fit, formula, origin, data):
    data["x3"] += origin
    found, expected = fit(formula, data), fit(formula, data, subset=np.ones(ROWS, dtype=bool))
    assert_allclose(found.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:], rtol=1e-9)
    assert_allclose(found.residuals(), expected.residuals(), atol=1e-6)


@each_fit
@pytest.mark.parametrize("row", [0, 7000, 50_000, ROWS - 1])
def test_a_missing_value_anywhere_leaves_its_row_out(fit, row, data):
    data["x9"][row] = np.nan
    found, expected = fit(FORMULAS[0], data), fit(FORMULAS[0], pd.DataFrame(data).dropna())
    assert found.nobs == ROWS - 1
    assert_allclose(found.coef, expected.coef, rtol=1e-8)
    with pytest.raises(LinmodError, match=f"x9 is missing in row {row}"):
        fit(FORMULAS[0], data, na_action="fail")


@each_fit
def test_an_infinite_value_is_named(fit, data):
    data["x2"][70_000] = -np.inf
    with pytest.raises(LinmodError, match="x2 is infinite in row 70000"):
        fit(FORMULAS[0], data)


def test_an_invalid_response_does_not_matter_in_a_row_that_is_left_out(data):
    data["y"][60_000], data["x0"][60_000] = -1, np.nan
    assert FITS["glm"](FORMULAS[0], data).nobs == ROWS - 1


@each_fit
@pytest.mark.parametrize("name", ["y", "x1", "x9"])
def test_a_later_edit_is_noticed(fit, name, data):
    found, rows = fit(FORMULAS[0], data), [ROWS - 1, np.flatnonzero(data[name] != data[name][-1])[-1]]
    found.influence()
    data[name][rows] = data[name][rows[::-1]]
    for use in USES:
        with pytest.raises(LinmodError, match="edited in place"):
            use(found)


@each_fit
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["x2", "x9"])
def test_so_is_a_value_that_is_no_longer_finite(fit, name, value, data):
    found, before = fit(FORMULAS[0], data), data[name][70_000]
    data[name][70_000] = value
    for use in USES:
        with pytest.raises(LinmodError, match="edited in place"):
            use(found)
    data[name][70_000] = before
    assert np.isfinite(found.fitted).all()
