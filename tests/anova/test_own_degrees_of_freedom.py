"""Means, contrasts and terms under a covariance that gives each function its own degrees of freedom."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import fixture

import linmod
from linmod import protocol as p
from linmod.inference.distributions.studentized_range import range_isf, range_quantiles, range_sf

R = fixture("welch")
CHICKS = pd.DataFrame(R["data"])


class WelchCovariance(p.Covariance):
    """The basis has a column for each group's mean, and `counts` their sizes."""

    def degrees(self, directions):
        return (directions**2).sum(axis=1) ** 2 / (directions**4 / (self.counts - 1)).sum(axis=1)

    def joint_df(self, directions):
        return self.degrees(directions).min()


class WelchModel(p.Model):
    scale = 2.0

    def classical_covariance(self):
        return self.own

    def measure(self):
        return {"nobs": self.nobs}


class Welch(p.Estimator):
    def fit(self, observations):
        x, y, _, _ = p.DenseRows.of(observations)
        cells, cell = np.unique(x, axis=0, return_inverse=True)
        groups, inverse = pd.Series(y).groupby(cell.ravel()), np.linalg.inv(cells)
        model = WelchModel(self, observations, p.Parameters.of(inverse @ groups.mean().to_numpy(), len(y)))
        model.own = WelchCovariance(inverse * groups.sem().to_numpy(), df=len(y) - len(cells), label="Welch")
        model.own.counts = groups.size().to_numpy()
        return model


Welch.name = "welch"  # named afterwards, so that it is not registered as a kind


def welch(formula="weight ~ feed", data=CHICKS):
    return p.fit_formula(Welch(), formula, data, None)


def lines(text):
    return [line.rstrip() for line in str(text).splitlines() if line.strip() and "Welch" not in line]


def test_each_mean_has_its_own_df():
    means = linmod.emmeans(welch(), "feed")
    assert_allclose(means.table.T, R["means"][:5], rtol=1e-9)
    assert lines(means) == lines(R["printed_means"])
    assert lines(means.pairs()) == lines(R["printed_pairs"])


@pytest.mark.parametrize("adjust", R["pairs"])
def test_each_difference_is_adjusted_at_its_own_df(adjust):
    table = linmod.emmeans(welch(), "feed").pairs(adjust).table
    # R's qtukey is good to about four decimals, and its ptukey to eight; its Sidak rule subtracts from 1.
    # The t quantiles of the oldest SciPy that is supported are good to eight digits.
    assert_allclose(table.T, R["pairs"][adjust], rtol=1e-8, atol=2e-3 if adjust == "tukey" else 1e-14)
    assert_allclose(table["p_value"], R["pairs"][adjust][-1], atol=1e-7)


def test_reversed_pairs_keep_their_df():
    assert_allclose(linmod.emmeans(welch(), "feed").pairs(reverse=True).table["df"], R["reversed"][2])


def test_dunnett_and_tukey_hsd_use_each_contrasts_df():
    table = linmod.emmeans(welch(), "feed").contrast("trt.vs.ctrl").table
    assert_allclose(table["df"], R["dunnett"]["df"])
    assert_allclose(table["p_value"], R["dunnett"]["p"], atol=1e-8)
    assert_allclose(linmod.tukey_hsd(welch()).table["p_value"], R["pairs"]["tukey"][-1], atol=1e-7)


@pytest.mark.parametrize("type", ["I", "II", "III"])
def test_a_table_of_two_groups_is_welchs_t_test(type):
    found = linmod.anova(welch(data=CHICKS[CHICKS.feed.isin(["casein", "linseed"])]), type=type)
    t, df, p_value = R["t_test"].values()
    assert list(found.table.index) == ["feed"]
    assert found.table.loc["feed"].to_dict() == pytest.approx(
        {
            "sum_sq": 4 * t**2,
            "mean_sq": 4 * t**2,
            "df": 1,
            "df_error": df,
            "statistic": t**2,
            "p_value": p_value,
        }
    )
    title, headers = str(found).splitlines()[:2]
    assert title == f"Type {type} Analysis of Variance Table with Welch's method"
    assert " ".join(headers.split()) == "Sum Sq Mean Sq NumDF DenDF F value Pr(>F)"


def test_a_type_two_main_effect_has_the_df_of_the_precision_weighted_difference():
    data = linmod.datasets.load("mtcars")
    cells = data.groupby(["am", "vs"])["mpg"]
    mean, variance, n = (
        each.to_numpy().reshape(2, 2) for each in (cells.mean(), cells.sem() ** 2, cells.size())
    )
    weights = 1 / variance.sum(axis=0)
    parts = weights**2 * variance
    row = linmod.anova(welch("mpg ~ am * vs", data), type=2).table.loc["am"]
    assert row["statistic"] == pytest.approx((weights @ (mean[1] - mean[0])) ** 2 / parts.sum())
    assert row["df_error"] == pytest.approx(parts.sum() ** 2 / (parts**2 / (n - 1)).sum())


@pytest.mark.parametrize("type", [1, 2])
@pytest.mark.parametrize(
    "terms",
    [
        "wt * factor(cyl) + hp",
        "0 + factor(cyl) * wt",
        "factor(cyl) * factor(gear) + wt",
        "wt + I(2 * wt + 1) + hp",
        "I(0 * wt + 0.3) + I(hp + 1e6) + factor(cyl) * factor(carb)",
    ],
)
@pytest.mark.filterwarnings("ignore::linmod.RankWarning")
def test_wald_tests_under_the_classical_matrix_are_those_of_sums_of_squares(terms, type):
    fit = linmod.lm(f"mpg ~ {terms}", linmod.datasets.load("mtcars"))
    wald = linmod.anova(fit.with_vcov("classical", df=fit.df_residual), type=type).table
    pd.testing.assert_frame_equal(wald, linmod.anova(fit, type=type).table[wald.columns], rtol=1e-8)


def test_many_df_at_once_agree_with_one_at_a_time():
    df = np.append(np.geomspace(0.8, 300, 400), [np.inf, np.nan])
    q, some = np.linspace(0.5, 9, len(df)), [*range(0, 400, 23), 400, 401]
    assert_allclose(range_sf(q, 7, df)[some], [range_sf(q[i], 7, df[i]) for i in some], rtol=1e-10)
    assert_allclose(range_quantiles(0.05, 7, df)[some], [range_isf(0.05, 7, df[i]) for i in some], rtol=1e-10)
