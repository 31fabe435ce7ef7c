"""Ill-conditioned least squares against exact answers."""

from fractions import Fraction

import nist
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import SHARED

from linmod import RankWarning, glm, lm, lm_fit

MILLION = 1_000_000


@pytest.mark.skipif(not (SHARED / "nist").exists(), reason="needs NIST's data")
def test_nist_problems_are_within_a_digit_of_what_float64_allows():
    scores = nist.scores(SHARED / "nist")
    assert len(scores) == 11
    assert (scores["coef"] >= scores["attainable"] - 1).all(), scores
    assert (scores[["se", "sigma"]].min(axis=1) >= np.minimum(scores["attainable"] - 1, 12)).all(), scores


def exact_least_squares(X, y, counts):
    """Coefficients and standard errors in rational arithmetic, with each row repeated `counts` times."""
    rows = np.vectorize(Fraction)(np.column_stack([X, y]))
    swept, p = rows.T @ (rows * counts.astype(object)[:, None]), X.shape[1]
    for j in range(p):
        pivot, column = swept[j, j], swept[j].copy()
        swept -= np.outer(column, column) / pivot
        swept[j] = swept[:, j] = column / pivot
        swept[j, j] = -1 / pivot
    variances = -swept.diagonal()[:p] * swept[p, p] / int(counts.sum() - p)
    return swept[p, :p].astype(float), np.sqrt(variances.astype(float))


def distinct_rows(name, rng):
    t = rng.uniform(size=150)
    if name == "twins":
        return np.column_stack([t**0, t, t + 1e-9 * rng.normal(size=150), rng.normal(size=150)])
    if name == "no intercept":
        return np.column_stack([1e6 + t, 1e6 + t**2, 1e6 + t**3])
    start, width, degree = {"years": (2000, 20, 3), "degree 10": (-9, 6, 10), "timestamps": (1.7e9, 1e5, 2)}[
        name
    ]
    return np.vander(start + width * t, degree + 1, increasing=True)


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize("name", ["years", "degree 10", "timestamps", "twins", "no intercept"])
def test_an_ill_conditioned_design_stays_accurate_at_a_million_rows(name, order):
    rng = np.random.default_rng(0)
    X = distinct_rows(name, rng)
    y, rows = (
        X @ (1 / np.abs(X).max(axis=0)) + 1e-3 * rng.normal(size=len(X)),
        rng.integers(len(X), size=MILLION),
    )
    rows = np.sort(rows) if order == "sorted" else rows
    coef, se = exact_least_squares(X, y, np.bincount(rows))
    fit = lm_fit(X[rows], y[rows])
    assert_allclose(fit.coef, coef, rtol=1e-11)
    assert_allclose(fit.se, se, rtol=1e-6)


def test_an_ill_conditioned_glm_equals_the_same_model_well_conditioned():
    rng = np.random.default_rng(0)
    t = rng.integers(-10, 11, MILLION).astype(float)
    data = pd.DataFrame({"t": t, "year": 2010 + t, "y": rng.poisson(np.exp(0.05 * t + 1e-3 * t**3))})
    raw, centred = (glm(f"y ~ {x} + I({x}^2) + I({x}^3)", data, "poisson") for x in ("year", "t"))
    assert_allclose([raw.coef.iloc[3], raw.se.iloc[3]], [centred.coef.iloc[3], centred.se.iloc[3]], rtol=1e-8)
    assert raw.converged and raw.deviance == pytest.approx(centred.deviance, rel=1e-10)


def test_one_row_in_a_million_decides_the_rank():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(MILLION, 3)), columns=["x", "z", "y"])
    data["sum"] = 0.1 * data["x"] + 0.7 * data["z"]
    with pytest.warns(RankWarning):
        assert lm("y ~ .", data).rank == 3
    data.loc[777, "sum"] += 1e-6
    fit = lm("y ~ .", data)
    assert fit.rank == 4 and abs(fit.residuals()[777]) < 1e-3
