import numpy as np
import pytest
from design_cases import MTCARS, OATS, R, check_shares, close
from scipy import stats

import linmod
from linmod import (
    LinmodError,
    anova,
    aov,
    cohens_d,
    datasets,
    effect_sizes,
    emmeans,
    ez_anova,
    glm,
    hurdle,
    lasso,
    lm,
    lmer,
    multinom,
    ordinal,
    rlm,
    rq,
    standardized_coef,
    tukey_hsd,
)
from linmod.inference.distributions.noncentral import f_limit, t_limit

TWO_WAY = lm("mpg ~ factor(cyl) * factor(am)", MTCARS)
ANCOVA = lm("mpg ~ factor(cyl) + wt", MTCARS)


@pytest.mark.parametrize(("type", "name"), [(1, "one"), (2, "two"), (3, "three")])
def test_shares_of_a_linear_model_are_effectsizes(type, name):
    sizes = effect_sizes(anova(TWO_WAY, type=type))
    check_shares(sizes, R["shares"][name])
    assert sizes.table.index.tolist() == ["factor(cyl)", "factor(am)", "factor(cyl):factor(am)"]
    assert "Omega2" in str(sizes) and "<table" in sizes._repr_html_()


def test_intervals_may_be_two_sided():
    check_shares(effect_sizes(TWO_WAY, level=0.9, alternative="two-sided"), R["shares"]["two_sided"])
    upper = effect_sizes(TWO_WAY, alternative="less").table
    close(upper.eta_sq_upper, np.array(R["shares"]["two_sided"]["eta_sq"])[:, 2], atol=2e-5)
    assert not upper.eta_sq_lower.any()


def test_shares_in_strata_are_effectsizes():
    check_shares(effect_sizes(aov("Y ~ N * V + Error(B / V)", OATS)), R["split_plot"]["shares"])


def test_tables_without_a_total_have_only_partial_shares():
    mixed = effect_sizes(anova(lmer("Y ~ N * V + (1 | B / V)", OATS), type=3))
    columns = ["partial_eta_sq", "partial_eta_sq_lower", "partial_eta_sq_upper"]
    close(mixed.table[columns], R["shares"]["mixed"], atol=1e-4)  # lmer's own convergence
    several = effect_sizes(lm("cbind(mpg, hp, qsec) ~ wt + factor(cyl) * factor(am)", MTCARS))
    close(several.table[columns], R["several"]["shares"], atol=2e-5)
    omega = [name.replace("eta", "omega") for name in columns]
    close(mixed.table[omega], R["shares"]["mixed_omega"], atol=1e-4)
    close(several.table[omega], R["several"]["omega"], atol=2e-5)
    compared = effect_sizes(anova(lm("mpg ~ factor(cyl)", MTCARS), ANCOVA))
    close(compared.table[columns], effect_sizes(ANCOVA).table[columns][1:])
    for sizes in (mixed, several, compared):
        assert (
            sizes.table[["eta_sq", "omega_sq_upper"]].isna().all(axis=None) and str(sizes).count("Omega") == 1
        )


def test_tables_without_sums_of_squares_are_refused():
    for table in (anova(ANCOVA, vcov="HC3"), anova(glm("am ~ wt", MTCARS, "binomial"))):
        with pytest.raises(LinmodError, match="shares of sums of squares"):
            effect_sizes(table)
    with pytest.raises(LinmodError, match="use cohens_d"):
        effect_sizes(emmeans(ANCOVA, "cyl").pairs())


@pytest.mark.parametrize("df", [2, 30, 1e5])
@pytest.mark.parametrize("statistic", [2.5, 9, 40, 190, 700])
def test_limits_invert_the_noncentral_distributions(statistic, df):
    for chance in (0.025, 0.975):
        close(
            stats.ncf.cdf(statistic**2, 1, df, f_limit(statistic**2, 1, df, chance) or 1e-300),
            min(chance, stats.f.cdf(statistic**2, 1, df)),
            rtol=1e-7,
        )
        # P(T <= t) is the mean of Phi(t S - delta) over the quantiles of S.
        s = np.sqrt(stats.chi2.ppf((np.arange(20_000) + 0.5) / 20_000, df) / df)
        close(stats.norm.cdf(statistic * s - t_limit(statistic, df, chance)).mean(), chance, atol=2e-4)
        assert t_limit(-statistic, df, chance) == pytest.approx(-t_limit(statistic, df, 1 - chance))


def test_a_nearly_perfect_fit_has_limits_near_one():
    table = effect_sizes(lm("I(1e9 * wt + hp) ~ wt", MTCARS), alternative="two-sided").table
    assert 1 - 1e-13 < table.eta_sq_lower.item() <= table.eta_sq_upper.item() <= 1


def test_d_of_two_groups_has_the_exact_interval():
    table = cohens_d(emmeans(lm("mpg ~ factor(am)", MTCARS), "am")).table
    close(table[["estimate", "lower", "upper"]], R["d"]["two_groups"], atol=2e-5)


def test_d_of_contrasts_is_eff_sizes():
    pairs = emmeans(ANCOVA, "cyl").pairs()
    close(cohens_d(pairs).table.iloc[:, :3], np.array(R["d"]["ancova"])[:, :3])
    close(cohens_d(pairs, sigma=4, df=10).table, R["d"]["given"])
    close(cohens_d(tukey_hsd(ANCOVA, "cyl")).table.lower, -cohens_d(pairs).table.upper)


def test_d_with_repeated_measures_is_by_one_scores_deviation():
    within_cells = lm("Y ~ N * V", OATS).sigma
    expected = emmeans(lm("Y ~ N * V", OATS), "N").pairs().table.estimate / within_cells
    for result in (
        aov("Y ~ N * V + Error(B / V)", OATS),
        ez_anova(OATS, "Y", "B", within="N * V"),
        lmer("Y ~ N * V + (1 | B / V)", OATS),
    ):
        close(cohens_d(emmeans(result, "N")).table.estimate, expected, rtol=1e-5)


def test_d_needs_differences_and_a_deviation():
    counts = glm("carb ~ factor(cyl)", MTCARS, "poisson")
    with pytest.raises(LinmodError, match="sigma="):
        cohens_d(emmeans(counts, "cyl"))
    with pytest.raises(LinmodError, match="ratios"):
        cohens_d(emmeans(lm("log(mpg) ~ factor(cyl)", MTCARS), "cyl", type="response"))
    with pytest.raises(LinmodError, match="positive"):
        cohens_d(emmeans(counts, "cyl"), sigma=0)


def test_standardised_coefficients_are_effectsizes():
    fits = {
        "plain": lm("mpg ~ wt * hp + factor(cyl)", MTCARS),
        "weighted": lm("mpg ~ wt + hp", MTCARS, weights="gear"),
        "logit": glm("am ~ wt + hp", MTCARS, "binomial"),
        "powers": lm("mpg ~ wt + hp + I(wt^2 / 10) + I(wt * hp)", MTCARS),
        "raw": lm("mpg ~ poly(wt, 3, raw=TRUE) + hp", MTCARS),
        "ordinal": ordinal("cyl ~ qsec + drat", MTCARS),
    }
    for name, fit in fits.items():
        close(
            standardized_coef(fit).table[["estimate", "lower", "upper"]], R["standardised"][name], rtol=1e-6
        )
    two_parts = standardized_coef(hurdle("I(carb - 1) ~ hp", MTCARS, "poisson", zero="~ qsec"))
    close(two_parts.table.estimate, R["standardised"]["hurdle"], rtol=1e-5)
    mixed = standardized_coef(lmer("Reaction ~ Days + (Days | Subject)", datasets.load("sleepstudy")))
    close(mixed.table.estimate, R["standardised"]["mixed"], atol=1e-9)


def test_standardising_uses_the_fits_rows_and_covariance():
    data = MTCARS.assign(wt=MTCARS.wt.mask(MTCARS.hp > 250) * 1e-9, mpg=MTCARS.mpg + 1e6)
    fit = lm("mpg ~ wt", data, weights=(MTCARS.cyl > 4) * 1.0).with_vcov("HC3")
    row, used = standardized_coef(fit).table.loc["wt"], MTCARS.query("hp <= 250 and cyl > 4")
    close(row.estimate, used.mpg.corr(used.wt))
    close(row.estimate / row.std_error, fit.tidy().statistic[1])


@pytest.mark.parametrize("term", ["I(hp / 1000)", "log(hp)", "I(hp^2)"])
def test_an_expression_that_is_no_power_of_a_predictor_is_its_own_variable(term):
    own = linmod.model_matrix(f"~ {term}", MTCARS).iloc[:, 1]
    close(standardized_coef(lm(f"mpg ~ {term}", MTCARS)).table.estimate.iloc[1], own.corr(MTCARS.mpg))


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        (lm, "mpg ~ wt + I(wt^2) | cyl"),
        (lm, "mpg ~ wt | hp ~ qsec"),
        (rlm, "mpg ~ wt * hp"),
        (rq, "mpg ~ wt + hp"),
        (multinom, "factor(gear) ~ qsec"),
    ],
)
def test_every_kind_is_refitted_to_standardised_data(kind, formula):
    scaled = MTCARS.assign(
        **{name: stats.zscore(MTCARS[name], ddof=1) for name in ("mpg", "wt", "hp", "qsec")}
    )
    expected = kind(formula, scaled).tidy()[["estimate", "std_error"]]
    close(standardized_coef(kind(formula, MTCARS)).table.iloc[:, :2], expected, rtol=1e-6, atol=1e-9)


def test_a_penalised_fit_is_not_standardised():
    with pytest.raises(LinmodError, match="what its penalty means"):
        standardized_coef(lasso("mpg ~ wt + hp", MTCARS).at(0.1))


def test_absorbed_factors_give_the_effect_sizes_of_their_dummies():
    absorbed, dummies = lm("mpg ~ factor(am) + wt | cyl", MTCARS), ANCOVA.update(". ~ . + factor(am)")
    found, expected = (effect_sizes(anova(fit, type=2)).table for fit in (absorbed, dummies))
    close(found.filter(like="partial_eta"), expected.filter(like="partial_eta").loc[found.index])
    assert found.eta_sq.isna().all()
    close(*(cohens_d(emmeans(fit, "am")).table for fit in (absorbed, dummies)))
    for other in (
        absorbed.with_vcov("HC1"),
        lm("mpg ~ wt | cyl | hp ~ qsec", MTCARS),
        rq("mpg ~ wt", MTCARS),
    ):
        with pytest.raises(LinmodError, match="shares of sums of squares"):
            effect_sizes(other)
