"""Robust and clustered errors on lazy data equal those in memory, or are refused by name."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from invariance.problems import random_problem

import linmod
from linmod import LinmodError, glm, lm
from linmod.design.lazy.observations import Batched

CHOICES = [
    *({"type": f"HC{j}"} for j in range(4)),
    {"cluster": "firm"},
    {"type": "HC0", "cluster": ["firm", "year"]},
]


@pytest.fixture(scope="module")
def panel(data):
    """Firms span the batches in any order, and are missing only in rows that no fit uses."""
    rng = np.random.default_rng(1)
    number = rng.integers(0, 40, len(data))
    number[-15:] = 40
    firm = pd.Series([f"firm {j}" for j in number], dtype=object).where(data.g.notna())
    return data.assign(number=number, firm=firm, year=rng.integers(1990, 2020, len(data)))


def under(fit, choice):
    """The covariance, the tests, and what they warn of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        robust = fit.with_vcov(**choice)
        return robust.vcov(), robust.tidy(), robust.model.chosen.label, [str(one.message) for one in caught]


def assert_same(batched, whole, choices=CHOICES):
    for choice in choices:
        (vcov, tidy, *said), (expected, table, *expected_said) = under(batched, choice), under(whole, choice)
        assert said == expected_said
        pd.testing.assert_frame_equal(tidy, table, rtol=1e-6, atol=0)
        errors = np.sqrt(np.diag(expected))
        units = np.outer(*[np.where(errors > 0, errors, 1)] * 2)
        np.testing.assert_allclose(vcov / units, expected / units, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("fitter", "formula", "options"),
    [
        (lm, "y ~ x + g + z", {"weights": "w"}),
        (lm, "y ~ 0 + g + x + I(2 * x) + offset(z)", {"subset": "k > 5"}),
        (lm, "I(y + 1e6) ~ I(x + 1e6) + g", {}),
        (lm, "I(y * 1e-120) ~ I(x * 1e20) + g", {"weights": "w * 1e-100"}),
        (glm, "count ~ x + g", {"family": "poisson", "weights": "w"}),
        (glm, "cbind(count, w) ~ x + g", {"family": "quasibinomial"}),
        (glm, "z ~ x + g", {"family": "gamma"}),
        (glm, "count ~ z + g", {"family": "negative_binomial"}),
        (glm, "I(outcome == 'yes' | g == 'a') ~ x + g", {"family": "binomial"}),
    ],
)
def test_every_type_equals_the_one_in_memory(lazy, panel, fitter, formula, options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", linmod.LinmodWarning)  # of aliasing and separation
        fits = [fitter(formula, source, **options) for source in (lazy(panel), panel)]
    assert_same(*fits)


def test_the_errors_are_those_of_the_textbook_formulas(lazy, panel):
    rows = panel.dropna(subset="y")
    x = np.column_stack([np.ones(len(rows)), rows.x])
    influence = np.linalg.pinv(x).T * (rows.y - x @ np.linalg.pinv(x) @ rows.y).to_numpy()[:, None]
    totals, n = pd.DataFrame(influence).groupby(rows.year.to_numpy()).sum().to_numpy(), len(rows)
    fit = lm("y ~ x", lazy(panel))
    np.testing.assert_allclose(fit.vcov("HC0"), influence.T @ influence, rtol=1e-10)
    expected = totals.T @ totals * 30 / 29 * (n - 1) / (n - 2)
    np.testing.assert_allclose(fit.vcov(cluster="year"), expected, rtol=1e-10)


def test_clusters_may_be_of_any_type(lazy, panel):
    number, used = panel.number, panel.g.notna()
    small = np.where(panel.index < 300, number, number + 2**62)
    kinds = {
        "category": panel.firm.astype("category"),
        "large": number + 2**62,
        "nullable": (number + 2**62).astype("Int64").where(used),
        "mixed": pd.Series(small).astype("Int64").where(used),
        "unsigned": (pd.Series(small).astype("UInt64") * 2).where(used) + number.astype("UInt64") % 2,
        "fraction": (number / 7).where(used),
        "time": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(number, "ns"),
        "flag": number > 20,
    }
    frame = panel.assign(**kinds)
    fits = [lm("y ~ x + g", source) for source in (lazy(frame), frame)]
    several = [["category", "large", "year"], ("year", "year")]
    assert_same(*fits, [{"cluster": name} for name in (*kinds, *several)])


def test_partitions_may_declare_their_own_categories(partitioned, panel):
    source = partitioned(panel).astype({"firm": "category"})
    assert_same(lm("y ~ x + g", source), lm("y ~ x + g", panel), CHOICES[-2:])


def test_an_error_that_is_only_rounding_is_zero(lazy, panel):
    frame = panel.assign(y=panel.y.where(panel.g != "a", 0.3))
    fits = [lm("y ~ 0 + g", source) for source in (lazy(frame), frame)]
    assert_same(*fits, [*CHOICES, {"cluster": "g"}])
    with pytest.warns(linmod.LinmodWarning, match="4 standard errors are 0"):
        assert not fits[0].tidy(cluster="g").std_error.any()


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
def test_so_is_one_that_a_distant_origin_leaves(lazy):
    """One of the two clusters is fitted exactly, so the other's scores add up to zero."""
    problem = random_problem("quasipoisson", 43)
    frame = problem.data.assign(t=problem.data.t + 1.7e9)
    for source in (lazy(frame), frame):
        assert problem.fit(source).with_vcov(cluster="g").se.dropna().tolist() == [0, 0, 0]


@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
@pytest.mark.parametrize(
    "formula", ["I(2 * x) ~ x + g", "I(0 * x) ~ g", "y ~ 0", "y ~ 0 + offset(x) + I(0 * (g > 'b'))"]
)
def test_a_fit_with_no_residuals_or_no_rank(lazy, panel, formula):
    frame = panel.assign(firm=panel.number)
    fits = [lm(formula, source) for source in (lazy(frame), frame)]
    for choice in CHOICES:
        errors = [under(fit, choice)[1].std_error for fit in fits]
        pd.testing.assert_series_equal(*errors, atol=0)


def test_a_row_of_leverage_one_leaves_hc3_undefined(lazy, panel):
    fit = lm("y ~ x + alone", lazy(panel.assign(alone=panel.index == 300)))
    with pytest.warns(linmod.LinmodWarning, match="HC3 is undefined because .*300.* has leverage 1"):
        assert fit.vcov("HC3").isna().all(axis=None)


def test_what_follows_from_the_covariance_takes_one_pass(lazy, panel, monkeypatch):
    fits = [lm("y ~ x + g + z", source) for source in (lazy(panel), panel)]
    passes, fold = [], Batched.fold
    monkeypatch.setattr(Batched, "fold", lambda *given: passes.append(1) or fold(*given))
    calls = [
        lambda fit, **how: fit.tidy(conf_int=True, **how),
        lambda fit, **how: linmod.anova(fit, type=2, **how).table,
        lambda fit, **how: linmod.linear_hypothesis(fit, "x = z", **how).table,
        lambda fit, **how: linmod.emmeans(fit, "g", at={"x": 5, "z": 2}, **how).table,
    ]
    for call in calls:
        pd.testing.assert_frame_equal(*(call(fit, cluster="firm") for fit in fits), rtol=1e-7, atol=0)
    assert len(passes) == len(calls)
    robust = [fit.with_vcov(cluster="firm") for fit in fits]
    for call in (*calls, lambda fit: fit.predict(panel[:9], se=True)):
        pd.testing.assert_frame_equal(*map(call, robust), rtol=1e-7, atol=0)
    assert len(passes) == len(calls) + 1
    pd.testing.assert_frame_equal(*(fit.update(". ~ . - z").tidy() for fit in robust), rtol=1e-7, atol=0)
    tables = [linmod.anova(fit, type=3).table for fit in robust]
    pd.testing.assert_frame_equal(*tables, rtol=1e-7, atol=0)


@pytest.mark.parametrize("choice", CHOICES[3:5])
def test_a_saved_or_pickled_fit_keeps_its_covariance_and_no_label(lazy, panel, tmp_path, choice):
    robust = lm("y ~ x + g", lazy(panel)).with_vcov(**choice)
    robust.save(path := tmp_path / "fit.json")
    assert b"firm 1" not in pickle.dumps(robust) + path.read_bytes()
    for restored in (linmod.load(path), pickle.loads(pickle.dumps(robust))):
        pd.testing.assert_frame_equal(restored.tidy(), robust.tidy(), rtol=1e-12, atol=0)
        with pytest.raises(LinmodError, match="needs the data's rows"):
            restored.vcov("HC1")


def test_what_one_pass_cannot_give_is_refused(lazy, panel):
    fit = lm("y ~ x", lazy(panel.assign(same=1)))
    for choice, message in [
        ({"cluster": panel.year.to_numpy()}, "must be a column's name"),
        ({"cluster": ["year", panel.year]}, "must be a column's name"),
        ({"cluster": list(panel.outcome)}, "must be a column's name"),
        ({"cluster": []}, "must be a column's name"),
        ({"type": "HC2", "cluster": "year"}, "clustered HC2.* read in batches"),
        ({"type": "HC3", "cluster": "year"}, "clustered HC3.* read in batches"),
        ({"type": "CR2", "cluster": "year"}, "CR2 needs the data's rows"),
        ({"type": "HAC"}, "HAC needs the data's rows"),
        ({"type": "DK", "time": "year"}, "DK needs the data's rows"),
        ({"type": "bootstrap"}, "bootstrap needs the data's rows"),
        ({"cluster": "yeer"}, "no column 'yeer'.*year"),
        ({"cluster": "firm"}, "cluster is missing in .*150"),
        ({"cluster": "same"}, "only one group"),
    ]:
        with pytest.raises(LinmodError, match=message):
            fit.with_vcov(**choice)


@pytest.mark.parametrize("choice", CHOICES[3:5])
def test_data_that_changed_since_the_fit_is_refused(panel, tmp_path, choice):
    pl = pytest.importorskip("polars")
    panel.to_csv(path := tmp_path / "panel.csv")
    plain, fit = (lm("y ~ x + g", rows) for rows in (pl.scan_csv(path), pl.scan_csv(path).reverse()))
    panel.sample(frac=1, random_state=0).to_csv(path)
    assert_same(fit, lm("y ~ x + g", panel), [choice])
    panel.assign(y=panel.y + (panel.index == 5)).to_csv(path)
    for either in (plain, fit):
        with pytest.raises(LinmodError, match="not the same as when it was first read"):
            either.with_vcov(**choice)
