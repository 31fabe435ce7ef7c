"""Where statsmodels is silently wrong we are right and say so."""

import csv
import io
import subprocess
import sys
from functools import partial
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from support import B, D

import linmod
import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning
from linmod.statsmodels.stats.multicomp import pairwise_tukeyhsd
from linmod.statsmodels.stats.outliers_influence import OLSInfluence

close = np.testing.assert_allclose


def differs():
    return pytest.warns(LinmodWarning, match="differs from statsmodels")


def test_a_caret_is_a_power():
    with differs():
        params = smf.ols("y ~ I(x^2)", D).fit().params
    assert list(params.index) == ["Intercept", "I(x ^ 2)"]
    close(params, [3.4681319, 0.1073213], atol=1e-7)


def test_a_bare_power_is_pointed_out():
    with pytest.warns(LinmodWarning, match=r"write I\(x\^2\)"):
        assert smf.ols("y ~ x + x**2", D).exog_names == ["Intercept", "x"]


@pytest.mark.parametrize("left", ["y - x", "y ** 2", "y / e"])
def test_a_response_is_arithmetic(left):
    with differs():
        model = smf.ols(f"{left} ~ a", D)
    close(model.endog, D.eval(left))


def test_logit_models_true(data):
    results = smf.logit("yes ~ x", data.assign(yes=data.b == 1)).fit(disp=0)
    close(results.params, smf.logit("b ~ x", data).fit(disp=0).params)


def test_rows_of_zero_weight_are_not_counted():
    weights = [1, 1, 1, 1, 1, 0, 0, 0]
    with differs():
        results = smf.wls("y ~ x", B, weights=weights).fit(cov_type="HC1")
    with differs():
        glm = smf.glm("y ~ x", B, var_weights=weights).fit()
    alone = smf.ols("y ~ x", B[:5]).fit(cov_type="HC1")
    assert (results.nobs, results.df_resid, glm.df_resid, len(results.resid)) == (5, 3, 3, 8)
    close(glm.bse["x"], 0.0833, atol=5e-5)
    close([*results.bse, results.aic, glm.aic], [*alone.bse, alone.aic, alone.aic])
    assert results.summary().tables[2].data == alone.summary().tables[2].data
    pd.testing.assert_frame_equal(
        results.get_influence().summary_frame(), alone.get_influence().summary_frame()
    )


def test_type_three_is_of_sum_contrasts():
    results = smf.ols("mpg ~ C(vs) * C(am)", linmod.datasets.load("mtcars")).fit()
    with differs():
        table = sm.stats.anova_lm(results, typ=3)
    close(table["F"].iloc[1:4], [31.73370, 23.54002, 1.32829], atol=1e-5)


def test_an_empty_cell_costs_a_degree_of_freedom():
    with pytest.warns(RankWarning):
        results = smf.ols("y ~ a * b", D[:-1]).fit()
    for typ in (1, 2):
        close(sm.stats.anova_lm(results, typ=typ).loc["a:b", ["df", "sum_sq"]], [1, 0.9])
    with pytest.raises(LinmodError, match="the cell a = r, b = v is empty"):
        sm.stats.anova_lm(results, typ=3)


def test_anova_uses_the_weights_and_refuses_unrelated_models(data):
    results = smf.wls("y ~ g + x", data, weights="w").fit()
    with differs():
        close(sm.stats.anova_lm(results)["sum_sq"].sum(), results.centered_tss)
    with pytest.raises(LinmodError, match="not nested"):
        sm.stats.anova_lm(smf.ols("y ~ z", data).fit(), smf.ols("y ~ x + g", data).fit())
    with pytest.raises(LinmodError, match="different rows"):
        smf.ols("y ~ z + gap", data).fit().compare_f_test(smf.ols("y ~ z", data).fit())
    with pytest.warns(LinmodWarning, match="robust"):
        sm.stats.anova_lm(smf.ols("y ~ z", data).fit(cov_type="HC1"))


@pytest.mark.parametrize("kind", ["HC1", "HC2", "HC3"])
def test_a_glm_gets_the_sandwich_it_asks_for(data, kind):
    with differs():
        results = smf.glm("y ~ x + z", data).fit(cov_type=kind)
    close(results.bse, smf.ols("y ~ x + z", data).fit(cov_type=kind).bse)


@pytest.mark.filterwarnings("ignore:.*HC1's small-sample")
@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "HC1", "cluster"])
def test_frequency_weights_are_repeated_rows(data, kind):
    family = sm.families.Gamma(sm.families.links.Log())

    def fit(rows, **weights):
        groups = {"groups": rows[["firm", "year"]]} if kind == "cluster" else None
        return smf.glm("pos ~ x", rows, family=family, **weights).fit(
            cov_type=kind, cov_kwds=groups, use_t=True
        )

    weighted, repeated = fit(data, freq_weights=data.f), fit(data.loc[data.index.repeat(data.f)])
    close(weighted.pvalues, repeated.pvalues, rtol=1e-6)
    close([*weighted.bse, weighted.bic], [*repeated.bse, repeated.bic])


def test_a_prediction_does_not_forget_the_exposure():
    new, family = pd.DataFrame({"a": ["q"], "e": [10]}), sm.families.Poisson()
    results = smf.glm("y ~ a", D, family=family, exposure=D.e).fit()
    with pytest.raises(LinmodError, match="exposure=1"):
        results.predict(new)
    close(results.predict(new, exposure=new.e), [27])
    close(smf.poisson("y ~ a", D, exposure="e").fit(disp=0).predict(new), [27])


def test_a_prediction_keeps_the_fits_mean_and_matches_columns_by_name():
    close(smf.ols("y ~ I(x - x.mean())", B).fit().predict(B[:2]), [1.175, 2.146], atol=5e-4)
    exog = sm.add_constant(B[["x", "z"]])
    results = sm.OLS(B.y, exog).fit()
    with differs():
        close(results.predict(exog[["z", "const", "x"]]), results.fittedvalues)
    close(results.predict([1, 2, -1]), results.fittedvalues[[1]])
    with pytest.raises(LinmodError, match="has_constant='add'"):
        results.predict(sm.add_constant(B[["x", "z"]][:1]))


def test_a_singular_fit_predicts_only_what_its_data_determine():
    with pytest.warns(RankWarning):
        results = sm.OLS(B.y, np.column_stack([B.x, 2 * B.x, np.ones(8)])).fit()
    with pytest.warns(RankWarning, match="row 1 is NaN"):
        close(results.predict([[1, 2, 1], [1, 5, 1]]), [1.175, np.nan])


@pytest.mark.filterwarnings("ignore:.*these are z tests")
def test_weights_and_clusters_are_matched_by_label(data):
    shuffled = data.sample(frac=1, random_state=0)
    wanted = smf.wls("y ~ gap", data.dropna(), weights=data.dropna().w).fit(
        cov_type="cluster", cov_kwds={"groups": data.dropna().firm.to_numpy()}
    )
    for groups in (
        shuffled.firm,
        data.firm.to_numpy(),
        data.dropna().firm.astype(str),
        shuffled.dropna().firm,
        data.firm.reset_index(drop=True),
    ):
        with differs():
            results = smf.wls("y ~ gap", data, weights=shuffled.w).fit(
                cov_type="cluster", cov_kwds={"groups": groups}
            )
        close(results.bse, wanted.bse)


@pytest.mark.filterwarnings("ignore:.*these are z tests")
def test_a_fresh_series_beside_shuffled_rows_is_pointed_out():
    shuffled = D.sample(frac=1, random_state=0)
    with pytest.warns(LinmodWarning, match="exposure has the data's labels in another order"):
        smf.poisson("y ~ x", shuffled, exposure=pd.Series(shuffled.e.to_numpy()))
    with pytest.warns(LinmodWarning, match="groups has the data's labels in another order"):
        smf.ols("y ~ x", shuffled).fit(
            cov_type="cluster", cov_kwds={"groups": pd.Series(shuffled.a.tolist())}
        )


@pytest.mark.parametrize("formula", ["y ~ I(gap > 1)", "y ~ np.where(gap > 1, 1, 0)", "I(gap > 1) ~ x"])
def test_a_missing_value_does_not_compare_as_false(data, formula):
    with pytest.warns(LinmodWarning, match=f"^{data.gap.isna().sum()} rows are dropped.*differs"):
        assert smf.ols(formula, data).nobs == data.gap.count()


def test_comparing_rows_that_are_dropped_anyway_needs_no_warning(data):
    assert smf.ols("y ~ gap + I(gap > 1)", data).nobs == data.gap.count()


@pytest.mark.parametrize("term", ["g", "C(g)"])
def test_a_level_whose_rows_are_all_dropped_is_left_out(data, term):
    with differs():
        model = smf.ols(f"y ~ {term}", data.assign(y=data.y.where(data.g != "lo")))
    assert model.exog_names == ["Intercept", f"{term}[T.top]"]


def test_logic_on_integers_is_not_bitwise(data):
    with differs():
        close(smf.ols("y ~ I(b & k)", data).exog[:, 1], data.b)
    close(smf.ols("y ~ I(flag & (k > 1))", data).exog[:, 1], data.flag & (data.k > 1))


def test_a_sum_of_booleans_counts_them(data):
    with differs():
        close(smf.ols("y ~ I(flag + (x > 0))", data).exog[:, 1], data.flag * 1 + (data.x > 0))


@pytest.mark.parametrize("make", [smf.poisson, partial(smf.glm, family=sm.families.Poisson())])
def test_intervals_for_the_fits_own_rows_keep_the_exposure(make):
    results = make("y ~ a", D, exposure=D.e).fit(disp=0)
    with differs():
        close(results.get_prediction().predicted, results.predict())
    close(results.get_prediction(exposure=1).predicted, results.predict() / D.e)


def test_overdispersion_of_successes_and_failures_counts_the_trials(data):
    with differs():
        results = smf.glm("c + f ~ x", data, family=sm.families.Binomial()).fit(scale="X2")
    trials, chance = data.c + data.f, results.mu
    close(results.scale, ((data.c - trials * chance) ** 2 / (trials * chance * (1 - chance))).sum() / 148)


def test_three_models_are_tested_on_the_degrees_of_freedom_of_the_largest(data):
    with differs():
        table = sm.stats.anova_lm(*(smf.ols(f"y ~ {right}", data).fit() for right in ("1", "x", "x + g")))
    close(table["Pr(>F)"][1], scipy.stats.f.sf(table["F"][1], 1, 146))


def test_influence_uses_the_weights(data):
    with differs():
        weighted = OLSInfluence(smf.wls("y ~ x", data, weights=data.w).fit())
    whitened = sm.OLS(weighted.results.model.wendog, weighted.results.model.wexog).fit()
    close(weighted.cooks_distance[0], whitened.get_influence().cooks_distance[0])


def test_goldfeld_quandt_on_unequal_parts_agrees_with_lmtest():
    cars = linmod.datasets.load("cars")
    with differs():
        found = sm.stats.het_goldfeldquandt(cars.dist, sm.add_constant(cars.speed), split=20)
    close(
        found[:2], [5.7596275677, 0.000151859467233], rtol=1e-9
    )  # gqtest(dist ~ speed, point = 20, data = cars)


def test_too_few_clusters_give_no_joint_test(data):
    results = smf.ols("y ~ x + z + w", data).fit(cov_type="cluster", cov_kwds={"groups": data.h}, use_t=True)
    with pytest.warns(LinmodWarning, match="2 clusters cannot test 3"):
        assert np.isnan(results.fvalue)


def test_unused_categories_are_left_out(data):
    with differs():
        assert smf.ols("y ~ grade", data[data.g != "top"]).exog_names == ["Intercept", "grade[T.mid]"]


@pytest.mark.parametrize("column", [B.x.astype(object), pd.date_range("2020", periods=8)])
def test_objects_that_are_numbers_and_times_are_numeric(column):
    with differs():
        results = smf.ols("y ~ t", B.assign(t=column)).fit()
    close(results.tvalues["t"], smf.ols("y ~ x", B).fit().tvalues["x"])


def test_a_distant_origin_costs_nothing_wherever_the_constant_is():
    results = sm.OLS(B.y, sm.add_constant(B.x + 1.7e9, prepend=False)).fit(cov_type="HC1")
    near = sm.OLS(B.y, sm.add_constant(B.x)).fit(cov_type="HC1")
    close(
        [results.params["x"], results.bse["x"], results.fvalue],
        [near.params["x"], near.bse["x"], near.fvalue],
    )


def test_separation_is_reported():
    data = pd.DataFrame({"y": [0, 1, 0, 1, 1, 1, 1, 1], "g": [0] * 4 + [1] * 4})
    with pytest.warns(SeparationWarning, match="estimate of .?g"):
        results = sm.Logit(data.y, sm.add_constant(data.g, prepend=False)).fit(disp=0)
    close(results.bse, [np.nan, 1])
    assert np.isnan(results.t_test("g").pvalue)
    assert "separation" in str(results.summary())
    assert not results.converged and not results.mle_retvals["converged"]


def test_a_fit_that_stops_early_says_so(data, capsys):
    with pytest.warns(ConvergenceWarning, match="maxiter="):
        results = smf.logit("b ~ x + z", data).fit(maxiter=1)
    assert not results.mle_retvals["converged"]
    smf.logit("b ~ x", data).fit(disp=0)
    assert capsys.readouterr().out == f"Did not converge in {results.mle_retvals['iterations']} iterations.\n"


def test_a_perfect_fit_has_no_tests():
    with pytest.warns(LinmodWarning, match="perfect"):
        results = sm.OLS(2 * B.x, sm.add_constant(B.x)).fit()
    assert results.pvalues.isna().all()
    assert "nan" in str(results.summary())
    assert "nan" in str(results.summary2())


def test_shares_have_the_bernoulli_likelihood(data):
    results = sm.Logit(data.z / 5, sm.add_constant(data.x)).fit(disp=0)
    y, chance = data.z / 5, results.predict()
    close(results.llf, np.sum(y * np.log(chance) + (1 - y) * np.log(1 - chance)))


def test_influence_under_a_decreasing_link_has_the_sign_of_a_refit(data):
    def fit(rows):
        return smf.glm("pos ~ x", rows, family=sm.families.Gamma()).fit()

    close(
        fit(data).get_influence().d_params[1], fit(data).params - fit(data.drop(index="r1")).params, rtol=0.05
    )


@pytest.mark.filterwarnings("ignore:these marginal effects include")
@pytest.mark.parametrize("at", ["overall", "mean", "median", "zero"])
@pytest.mark.parametrize("method", ["dydx", "eydx", "dyex", "eyex"])
@pytest.mark.parametrize("model", ["poisson", "logit"])
def test_marginal_effects_are_derivatives_at_the_offset(data, at, method, model):
    if model == "poisson":
        results = smf.poisson("c ~ z", data, offset=data.x, exposure=data.w).fit(disp=0)
        offset, mean = data.x + np.log(data.w), np.exp
    else:
        results, offset, mean = (
            smf.logit("b ~ z", data, offset=data.w).fit(disp=0),
            data.w,
            scipy.special.expit,
        )
    place = {"overall": np.asarray, "mean": np.mean, "median": np.median, "zero": lambda _: 0.0}[at]
    z, offset = place(data.z), place(offset)

    def effect(params):
        mu = mean(params[0] + params[1] * z + offset)
        slope = params[1] * mu * (1 if model == "poisson" else 1 - mu)
        return np.mean(slope / (mu if method[0] == "e" else 1) * (z if method[2] == "e" else 1))

    found, params = results.get_margeff(at, method), results.params.to_numpy()
    gradient = np.array([effect(params + step) - effect(params - step) for step in 1e-6 * np.eye(2)]) / 2e-6
    close(found.margeff, [effect(params)])
    close(found.margeff_se, [np.sqrt(gradient @ results.cov_params() @ gradient)], rtol=1e-6)


def test_marginal_effects_say_what_they_include(data):
    with differs():
        found = smf.poisson("y ~ x", D, offset=np.log(D.e)).fit(disp=0).get_margeff()
    close(found.margeff, [0.3461577], atol=5e-8)
    results = smf.poisson("c ~ h", data, exposure="w").fit(disp=0)
    with differs():
        change = results.get_margeff(dummy=True).margeff
    close(change, [(results.predict(data.assign(h="v")) - results.predict(data.assign(h="u"))).mean()])
    with pytest.warns(LinmodWarning, match="none is the whole effect of 'x',"):
        smf.logit("b ~ x + I(x**2) + z", data).fit(disp=0).get_margeff()


def test_intervals_for_new_observations_use_the_named_weights():
    data = D.assign(w=1000 * D.e)
    found = smf.wls("y ~ x", data, weights="w").fit().get_prediction(data[:1])
    close(found.conf_int(obs=True), [[-7.058858, 11.27331]], atol=5e-6)
    found = smf.wls("y ~ x", data, weights=data.w).fit().get_prediction(data[:1])
    found.conf_int()
    with pytest.warns(LinmodWarning, match="weight 1"):
        found.summary_frame()


def test_a_prediction_that_rests_on_separation_says_so():
    with pytest.warns(SeparationWarning):
        results = sm.Logit([0, 1, 0, 1, 1, 1], sm.add_constant(np.repeat([0, 1], [4, 2]))).fit(disp=0)
    with pytest.warns(SeparationWarning, match="prediction for row 1 rests"):
        close(results.get_prediction([[1, 0], [1, 1]]).se, [0.25, np.nan])


@pytest.mark.parametrize("power", [1.01, 1.5, 1.95])
@pytest.mark.parametrize("scale", [0.002, 1.0, 30.0])
def test_tweedies_likelihood_is_that_of_a_poisson_number_of_gamma_amounts(data, power, scale):
    family, y = sm.families.Tweedie(var_power=power), (data.pos * data.b).to_numpy()[:12]
    results = sm.GLM(y, sm.add_constant(data.x.to_numpy()[:12]), family).fit(scale=scale)
    mu, counts = results.mu, np.arange(1, 30_000)[:, None]
    rate, shape = mu ** (2 - power) / (scale * (2 - power)), (2 - power) / (power - 1)
    sizes = scipy.stats.gamma.logpdf(
        y + (y == 0), counts * shape, scale=scale * (power - 1) * mu ** (power - 1)
    )
    density = scipy.special.logsumexp(scipy.stats.poisson.logpmf(counts, rate) + sizes, axis=0)
    close(results.llf, np.where(y > 0, density, -rate).sum(), rtol=1e-9)


def test_the_extended_quasi_likelihood_of_zeros_is_pointed_out(data):
    results = smf.glm("I(pos * b) ~ x", data, family=sm.families.Tweedie(var_power=1.5, eql=True)).fit()
    with pytest.warns(LinmodWarning, match="infinite where the response is 0"):
        assert results.llf == np.inf


LONGER = {
    "weights": lambda part, whole: smf.wls("y ~ x", part, weights=whole.e),
    "offset": lambda part, whole: sm.Poisson(part.y, part[["x"]], offset=whole.e),
    "exposure": lambda part, whole: smf.poisson("y ~ x", part, exposure=whole.e),
    "freq_weights": lambda part, whole: smf.glm("y ~ x", part, freq_weights=whole[["e"]]),
    "groups": lambda part, whole: smf.ols("y ~ x", part.assign(x=part.x.where(part.index != 1))).fit(
        cov_type="cluster", cov_kwds={"groups": whole.a}, use_t=True
    ),
    "weights of new rows": lambda part, whole: (
        smf.ols("y ~ x", whole).fit().get_prediction(part, weights=whole.e)
    ),
    "offset of new rows": lambda part, whole: smf.glm("y ~ x", whole).fit().predict(part, offset=whole.e),
    "offset of own rows": lambda part, whole: smf.glm("y ~ x", part).fit().predict(offset=whole.e),
}


@pytest.mark.parametrize("name", LONGER)
def test_a_longer_series_is_refused_where_the_datas_labels_are_only_positions(name):
    LONGER[name](D[2:], D)
    with pytest.raises(LinmodError, match=name.split()[0]):
        LONGER[name](D[2:].reset_index(drop=True), D)


def test_subset_takes_the_same_rows_of_weights_and_clusters():
    def fit(data, **options):
        model = smf.wls("y ~ x", data, weights=data.e, **options)
        return model.fit(cov_type="cluster", cov_kwds={"groups": data.a}, use_t=True).bse

    close(fit(D, subset=D.x < 9), fit(D[:8]))


def test_masked_values_are_missing():
    hidden = np.arange(8) == 2
    y, x, w = (np.ma.array(v.to_numpy(float)[:, None], mask=hidden) for v in (B.y, B.x, B.x))
    plain, wanted = sm.add_constant(x.data), sm.WLS(B.y[~hidden], sm.add_constant(B.x[~hidden]), B.x[~hidden])
    for given in ((y, plain, w.data), (y.data, sm.add_constant(x), w.data), (y.data, plain, w)):
        results = sm.WLS(*given, missing="drop").fit()
        close(results.params, wanted.fit().params)
    assert np.isnan(results.predict(np.ma.column_stack([np.ones(8), x]))).tolist() == hidden.tolist()
    groups = np.ma.array(np.arange(8) % 4, mask=hidden)
    with pytest.raises(LinmodError, match="groups is missing in row 2"):
        sm.OLS(B.y, plain).fit(cov_type="cluster", cov_kwds={"groups": groups[:, None]})
    with pytest.raises(LinmodError, match="position 2 is missing"):
        pairwise_tukeyhsd(B.y, groups)
    close(sm.tools.eval_measures.meanabs(y[:, 0], np.zeros(8)), B.y[~hidden].mean())


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-2+A1", "@SUM(A1)", "\t=1+1", "a\r=1+1"])
def test_no_cell_of_a_csv_is_a_spreadsheet_formula(name):
    report = sm.OLS(-B.y.rename(name), sm.add_constant(B.x.rename(name))).fit().summary(title=name)
    report.add_extra_txt([name, f"see,{name}"])
    tukey = pairwise_tukeyhsd(D.y, D.a.replace("p", name)).summary()
    cells = [
        cell
        for row in csv.reader(io.StringIO(f"{report.as_csv()}\n{tukey.as_csv()}", newline=""))
        for cell in row
    ]
    assert "-0.9714" in cells
    assert np.isfinite([float(cell) for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]).all()


def test_summaries_keep_names_as_text_in_every_format():
    name = "<b>a,b</b> & $c_1$"
    results = sm.OLS(B.y, sm.add_constant(B.x.rename(name))).fit()
    report, texts = results.summary(), []
    parser = HTMLParser()
    parser.handle_data = texts.append
    parser.feed(report._repr_html_() + results.summary2()._repr_html_())
    assert texts.count(name) == 2
    table = pd.read_csv(io.StringIO(report.tables[1].as_csv()), index_col=0)
    assert table.loc[name, "coef"] == 0.9714
    assert r"$<$b$>$a,b$<$/b$>$ \& \$c\_1\$ & 0.9714" in report.as_latex()
    assert r"$<$b$>$a,b$<$/b$>$ \& \$c\_1\$ & 0.9714" in results.summary2().as_latex()


def test_it_runs_without_statsmodels_or_patsy():
    script = (
        "import sys; sys.modules.update(statsmodels=None, patsy=None, formulaic=None)\n"
        "import linmod, linmod.statsmodels.api as sm, linmod.statsmodels.formula.api as smf\n"
        "results = smf.ols('dist ~ speed', linmod.datasets.load('cars')).fit()\n"
        "print(sm.stats.anova_lm(results)['F'].iloc[0].round(3))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "89.567\n"


def test_a_counts_marginal_effect_is_half_the_change_over_two_steps():
    results = smf.poisson("y ~ x", D).fit(disp=0)
    change = results.predict(D.assign(x=D.x + 1)) - results.predict(D.assign(x=D.x - 1))
    close(results.get_margeff(count=True).margeff, [change.mean() / 2])
