"""Predictions of mixed models, against lme4 and against Henderson's equations in dense matrices."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import linalg, special, stats
from support import fixture

from linmod import LinmodError, LinmodWarning, glmer, lm, lmer, model_matrix

R = fixture("mixed_predict")
# NEW has levels that met, levels that never did, a new b, a new a, and both new.
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])
EVERYTHING = {"unseen": "mean", "interval": "prediction", "se": True}


@cache
def fitted(name):
    formula, family = R["cases"][name]["formula"], R["cases"][name]["family"]
    return lmer(formula, DATA, weights="w") if family is None else glmer(formula, DATA, family)


@pytest.mark.parametrize("name", R["cases"])
def test_predictions_are_those_of_lme4(name):
    fit, expected = fitted(name), R["cases"][name]
    close = {"rtol": 1e-5, "atol": 1e-5}
    for type in ("link", "response"):
        assert_allclose(fit.predict(NEW, type, unseen="mean"), expected[type], **close)
    without_groups = NEW.drop(columns=["a", "b"])
    assert_allclose(fit.predict(without_groups, "link", random=False), expected["population"], **close)
    assert_allclose(fit.fitted[:10], expected["fitted"], **close)
    assert_allclose(fit.residuals()[:10], expected["residuals"], **close)
    for random in (True, False):
        assert_frame_equal(fit.predict(se=True, random=random), fit.predict(DATA, se=True, random=random))


def random_design(fit, rows):
    """The matrix Z of some rows, and its effects' covariance, from the table of variances."""
    columns, covariances = [], []
    for group, table in fit.variances.query("group != 'Residual'").groupby("group"):
        sd = table[table.term2.isna()].set_index("term").estimate
        correlation = np.eye(len(sd)) + (1 - np.eye(len(sd))) * table.estimate.iloc[-1]
        terms = rows.assign(**{"(Intercept)": 1.0})[sd.index].to_numpy()
        labels = rows[group.split(":")].astype(str).agg(":".join, axis=1)
        for level in labels.unique():
            columns.append(terms * (labels == level).to_numpy()[:, None])
            covariances.append(correlation * np.outer(sd, sd))
    return np.hstack(columns), linalg.block_diag(*covariances)


@pytest.mark.parametrize(
    ("name", "fixed"), [("slopes", "~ x + f"), ("nested", "~ x + f"), ("crossed", "~ f")]
)
def test_errors_are_those_of_the_best_linear_unbiased_predictor(name, fixed):
    """A new level is one more column of Z, which no row of the data has."""
    fit, n, rows = fitted(name), len(DATA), pd.concat([DATA, NEW], ignore_index=True)
    x, (z, g) = model_matrix(fixed, rows).to_numpy(), random_design(fit, rows)
    shared = z @ g @ z.T
    inverse = np.linalg.inv(shared[:n, :n] + np.diag(fit.sigma**2 / DATA.w))
    gain, vcov = shared[n:, :n] @ inverse, np.linalg.inv(x[:n].T @ inverse @ x[:n])
    left = x[n:] - gain @ x[:n]
    whole = np.diag(shared[n:, n:] - gain @ shared[:n, n:] + left @ vcov @ left.T)
    found = fit.predict(NEW, **EVERYTHING)
    assert_allclose(found.se**2, whole, rtol=1e-8)

    # With the normal's quantile in place of t's, the interval's half width is one standard deviation.
    known, one = fit.with_vcov(df=np.inf), {"level": special.erf(0.5**0.5)}
    found = known.predict(NEW, **EVERYTHING, **one)
    assert_allclose((found.upper - found.fit) ** 2, whole + fit.sigma**2 / NEW.w, rtol=1e-8)
    found = known.predict(NEW.drop(columns=["a", "b"]), random=False, weights=2, **EVERYTHING, **one)
    assert_allclose(found.se**2, np.diag(x[n:] @ vcov @ x[n:].T), rtol=1e-8)
    assert_allclose((found.upper - found.fit) ** 2, found.se**2 + np.diag(shared)[n:] + fit.sigma**2 / 2)


def test_a_generalised_error_adds_that_of_the_modes_to_that_of_the_coefficients():
    fit, n, rows = fitted("poisson"), len(DATA), pd.concat([DATA, NEW[:2]], ignore_index=True)
    x, (z, g), w = model_matrix("~ x", rows).to_numpy(), random_design(fit, rows), fit.fitted.to_numpy()
    given = np.linalg.inv(z[:n].T * w @ z[:n] + np.linalg.inv(g))
    left = x[n:] - z[n:] @ given @ (z[:n].T * w) @ x[:n]
    se = np.sqrt(np.diag(z[n:] @ given @ z[n:].T + left @ fit.vcov().to_numpy() @ left.T))
    link, mean = (fit.predict(NEW[:2], type, "confidence", se=True) for type in ("link", "response"))
    assert_allclose(link.se, se, rtol=1e-7)
    assert_allclose(link.upper - link.fit, stats.norm.ppf(0.975) * se, rtol=1e-7)
    assert_allclose(mean[["fit", "lower", "upper"]], np.exp(link[["fit", "lower", "upper"]]))
    assert_allclose(mean.se, se * mean.fit, rtol=1e-7)
    with pytest.raises(LinmodError, match="needs normal errors"):
        fit.predict(NEW[:2], interval="prediction")


@pytest.mark.parametrize(("groups", "size"), [(5, 12), (25, 4)])
def test_a_prediction_interval_covers_a_response_of_a_seen_or_a_new_level(groups, size):
    rng, g, covered = np.random.default_rng(0), np.repeat(np.arange(groups), size), []
    sd = np.append(np.ones(groups), np.sqrt(2))
    for _ in range(250):
        effects = rng.normal(size=groups)
        fit = lmer("y ~ (1 | g)", {"y": effects[g] + rng.normal(size=len(g)), "g": g})
        ends = fit.predict({"g": np.arange(groups + 1)}, **EVERYTHING).to_numpy()[:, 1:3].T
        covered.append(np.diff(special.ndtr((ends - np.append(effects, 0)) / sd), axis=0)[0])
    coverage = np.mean(covered, axis=0)
    assert coverage[:-1].mean() == pytest.approx(0.95, abs=0.01)
    assert coverage[-1] == pytest.approx(0.95, abs=0.02)


def test_the_intervals_of_many_rows_are_those_of_a_few():
    fit = lmer("y ~ x + (x | b)", DATA)
    many = pd.DataFrame({"x": np.linspace(-3, 3, 40_000), "b": "a"})
    many.loc[39_000, "x"] = np.nan
    for interval in ("confidence", "prediction"):
        few = fit.predict(many[::100], interval=interval)
        assert_frame_equal(fit.predict(many, interval=interval)[::100], few, rtol=0, atol=1e-11)


def test_a_new_level_is_refused_unless_it_is_asked_for():
    fit = fitted("crossed")
    with pytest.raises(LinmodError, match=r"a has the level '99' in row 3.*unseen='mean'"):
        fit.predict(NEW)
    with pytest.raises(LinmodError, match=r"has the level '1:f'|has the level 'f:1'"):
        fitted("nested").predict(NEW[:2])
    found = fit.predict(NEW, **EVERYTHING | {"unseen": "nan"})
    assert_frame_equal(found[:2], fit.predict(NEW, **EVERYTHING)[:2])
    assert found[2:].isna().all(axis=None)
    with pytest.raises(LinmodError, match="f has the level 'new'"):
        fit.predict(NEW.assign(f="new"), unseen="mean")


@pytest.mark.parametrize("option", [{"unseen": "mean"}, {"random": False}])
def test_a_model_without_groups_refuses_their_options(option):
    with pytest.raises(LinmodError, match="is not valid"):
        lm("y ~ x", DATA).predict(NEW, **option)


@pytest.mark.parametrize("unseen", ["raise", "nan", "mean"])
@pytest.mark.parametrize("column", ["a", "b", "x"])
def test_a_missing_level_or_slope_gives_nan(column, unseen):
    fit, new = fitted("crossed"), DATA[:3]
    found = fit.predict(new.assign(**{column: new[column].where(new.index != 1)}), unseen=unseen, se=True)
    assert found.loc[1].isna().all()
    assert_frame_equal(found.drop(1), fit.predict(new, se=True).drop(1))


@pytest.mark.parametrize("random", [True, False])
def test_an_infinite_value_among_many_rows_gives_nan_and_a_warning(random):
    many = pd.concat([DATA] * 60, ignore_index=True)
    many.loc[7, "x"] = np.inf
    with pytest.warns(LinmodWarning, match="x is infinite in row 7"):
        found = fitted("slopes").predict(many, random=random, se=True)
    assert np.flatnonzero(found.isna().any(axis=1)).tolist() == [7]


@pytest.mark.parametrize("kind", ["float64", "int8", "uint64", "Int64", "str", "object", "category"])
def test_ids_match_whatever_their_storage(kind):
    expected = fitted("crossed").predict(NEW, **EVERYTHING)
    types = {"a": kind, "b": "category"}
    assert_frame_equal(fitted("crossed").predict(NEW.astype(types), **EVERYTHING), expected)
    other = lmer(R["cases"]["crossed"]["formula"], DATA.astype(types), weights="w")
    assert_frame_equal(other.predict(NEW, **EVERYTHING), expected, rtol=1e-6)


def test_polars_gets_polars():
    fit, new = fitted("nested"), pl.from_pandas(NEW)
    found = fit.predict(new, **EVERYTHING)
    assert isinstance(found, pl.DataFrame)
    assert_array_equal(found.to_numpy(), fit.predict(NEW, **EVERYTHING))
    assert fit.predict(new, unseen="nan").null_count() == 4


def test_no_rows_give_no_predictions():
    for name in ("slopes", "crossed"):
        assert fitted(name).predict(NEW[:0], **EVERYTHING).shape == (0, 4)


def test_excluded_rows_are_nan_and_a_level_of_zero_weight_is_new():
    data = DATA.assign(a=DATA.a.where(DATA.index != 3), w=DATA.w * (DATA.a != 2))
    fit, absent = lmer("y ~ x + (1 | a)", data, weights="w", na_action="exclude"), data.w == 0
    for values in (fit.fitted, fit.residuals("response"), fit.predict(interval="prediction").upper):
        assert_array_equal(values.isna(), absent | data.a.isna())
    assert_allclose(fit.predict(unseen="mean")[absent], fit.predict(random=False)[absent])


def test_an_offset_that_was_an_array_must_be_given_again():
    fit = lmer("y ~ x + f + (x | a)", DATA, weights="w", offset=DATA.e.to_numpy())
    assert_allclose(fit.predict(NEW, unseen="mean", offset="e"), R["cases"]["slopes"]["link"], atol=1e-5)
    with pytest.raises(LinmodError, match="pass offset="):
        fit.predict(NEW, random=False)
