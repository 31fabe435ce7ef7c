"""The further kinds of model, beside statsmodels' once its optimisers are made to converge."""

import io

import numpy as np
import pandas as pd
import pytest

import linmod
import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import ConvergenceWarning, LinmodError
from linmod.statsmodels.miscmodels.ordinal_model import OrderedModel

close = np.testing.assert_allclose
pytestmark = pytest.mark.filterwarnings("ignore:these standard errors allow for the dependence")


@pytest.mark.parametrize(("norm", "cov"), [("HuberT", "H1"), ("HuberT", "H2"), ("TukeyBiweight", "H3")])
def test_m_estimates(same, data, norm, cov):
    def script(lib):
        exog = lib.sm.add_constant(data[["x", "z"]], prepend=False)
        fit = lib.sm.RLM(data.y, exog, getattr(lib.sm.robust.norms, norm)()).fit(
            500, 1e-14, cov=cov, conv="coefs"
        )
        named = lib.smf.rlm("y ~ gap + g", data).fit(tol=1e-14, conv="coefs")
        numbers = [getattr(fit, name) for name in ("params", "bse", "scale", "weights", "sresid", "resid")]
        return numbers, fit.cov_params(), named.summary().tables, named.predict(data[:5])

    same(script, 1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"q": 0.3, "vcov": "iid", "kernel": "gau"}, {"kernel": "cos"}], ids=str
)
def test_quantiles(same, data, options):
    def script(lib):
        fit = lib.smf.quantreg("y ~ x + z", data).fit(**options, p_tol=1e-12, max_iter=5000)
        return fit.params, fit.conf_int(), fit.prsquared, fit.sparsity, fit.summary(), fit.predict(data[:3])

    same(script, 1e-5)


def test_a_quantiles_robust_errors_are_the_sandwich_of_its_signs(data):
    fit = smf.quantreg("y ~ x", data).fit(0.2)
    x, sides = fit.model.exog, np.where(fit.resid > 1e-12, 0.2, 0.8)
    half = np.linalg.pinv(x) * sides * fit.sparsity
    close(fit.cov_params(), half @ half.T)


@pytest.fixture
def grouped(data):
    effects = np.random.default_rng(2).normal(size=(12, 4))
    own = effects[data.firm]
    return data.assign(
        y=data.y + own[:, 0] + own[:, 1] * data.x + np.where(data.h == "u", own[:, 2], own[:, 3])
    )


MIXED = {
    "intercept": lambda lib, d: lib.smf.mixedlm("y ~ x + g", d, groups=d.firm),
    "slopes": lambda lib, d: lib.smf.mixedlm("y ~ x", d, "~x", groups="firm"),
    "nested": lambda lib, d: lib.smf.mixedlm("y ~ x", d, "1", {"s": "0 + x", "h": "0 + C(h)"}, groups="firm"),
    "crossed": lambda lib, d: lib.smf.mixedlm(
        "I(y + k) ~ x", d, vc_formula={"firm": "0 + C(firm)", "k": "0 + C(k)"}, groups=np.ones(len(d))
    ),
    "arrays": lambda lib, d: lib.sm.MixedLM(
        d.y.to_numpy(), np.column_stack([d.x, d.x**0]), d.firm.to_numpy(), np.column_stack([d.x, d.x**0])
    ),
}


@pytest.mark.parametrize("kind", MIXED)
def test_mixed_models(same, grouped, kind):
    def script(lib):
        fit = MIXED[kind](lib, grouped).fit(reml=kind != "slopes", method="bfgs", gtol=1e-8)
        found = [fit.params, fit.bse, fit.fe_params, fit.vcomp, fit.scale, fit.llf, fit.aic, fit.fittedvalues]
        found += [
            fit.random_effects,
            fit.predict(),
            fit.t_test(np.eye(fit.k_fe)).tvalue,
            fit.summary().tables[1],
        ]
        return found + ([] if fit.k_vc else [fit.cov_re, fit.bse_re, fit.random_effects_cov, fit.summary()])

    same(script, 1e-5)


def test_a_mixed_model_drops_a_row_that_any_part_lacks(grouped):
    holes = grouped.assign(firm=grouped.firm.where(grouped.z > 1.2), x=grouped.x.where(grouped.gap.notna()))
    fit = smf.mixedlm("y ~ z", holes, "~x", groups="firm", missing="drop").fit()
    close(fit.fe_params, linmod.lmer("y ~ z + (x | firm)", holes).coef)
    assert fit.resid.index.equals(holes.dropna().index)
    with pytest.raises(LinmodError, match="missing='drop'"):
        smf.mixedlm("y ~ z", holes, groups="firm")


def test_a_variance_of_zero_has_no_error(data):
    centred = data.assign(y=data.y - data.groupby("firm").y.transform("mean"))
    with pytest.warns(ConvergenceWarning, match="boundary"):
        fit = smf.mixedlm("y ~ 1", centred, groups="firm").fit()
    close(fit.bse, [centred.y.sem(), np.nan])


def test_repeated_measures(same, data):
    cells = pd.MultiIndex.from_product([range(6), [*"ab"], [1, 2, 3], [*"uv"], range(2)], names=[*"sabcr"])
    frame = cells.to_frame(index=False).assign(y=data.y.to_numpy()[:144])

    def script(lib):
        fit = lib.anova.AnovaRM(frame, "y", "s", ["a", "b", "c"], aggregate_func="mean").fit()
        return fit.anova_table, fit.summary(), lib.anova.AnovaRM(frame, "y", "s", [*"abcr"]).fit().anova_table

    same(script)
    with pytest.raises(LinmodError, match="aggregate_func"):
        sm.stats.AnovaRM(frame, "y", "s", ["a"])


def numbers(fit, rows):
    """What every maximum of a likelihood has, and its model's derivatives away from the maximum."""
    model, away = fit.model, np.ravel(fit.params, "F") * 0.9
    found = [fit.params, fit.bse, fit.pvalues, fit.conf_int(), fit.cov_params(), fit.llf, fit.llnull, fit.aic]
    found += [fit.bic, fit.df_model, fit.df_resid, fit.llr_pvalue, fit.predict(), fit.summary()]
    return [*found, fit.predict(**rows), model.loglike(away), model.score(away), model.hessian(away)]


@pytest.mark.filterwarnings("ignore:as in statsmodels, these are z")
def test_multinomial(same, data):
    def script(lib):
        exog = lib.sm.add_constant(data[["gap", "z"]], prepend=False)
        fit = lib.smf.mnlogit("k ~ x + h", data).fit(disp=0)
        plain = lib.sm.MNLogit(data.firm.to_numpy() // 3, exog.to_numpy(), missing="drop").fit(disp=0)
        effects = fit.get_margeff(dummy=True)
        clustered = fit.model.fit(disp=0, cov_type="cluster", cov_kwds={"groups": data.firm})
        return (
            [numbers(fit, {"exog": data[:3]}), numbers(plain, {"exog": exog.dropna().to_numpy()[:3]})],
            [plain.fittedvalues, fit.predict(which="linear")],
            [fit.pred_table(), fit.resid_misclassified, fit.t_test("y2_x = y3_x").pvalue, clustered.bse],
            [effects.summary_frame(), effects.summary(), plain.get_margeff("mean").margeff_se],
            [lib.sm.MNLogit(y, exog[["z"]]).fit(disp=0).params for y in (data.grade, data.k)],
        )

    same(script, 1e-7)


def test_multinomial_of_indicators(same, data):
    def script(lib):
        exog, each = lib.sm.add_constant(data[["x"]]), pd.get_dummies(data.grade).astype(float)
        fit = lib.sm.MNLogit(each, exog).fit(disp=0)
        plain = lib.sm.MNLogit(each.to_numpy(), exog.to_numpy()).fit(disp=0)
        tables = [table.iloc[:, 1:] for table in fit.summary2().tables[1:]]
        return (
            fit.params,
            fit.summary(),
            each.columns[fit.model.endog].tolist(),
            plain.bse,
            plain.summary(),
            tables,
        )

    same(script, 1e-7)
    each = pd.get_dummies(data.grade).astype(float).mask(data.gap.isna(), axis=0)
    fit = sm.MNLogit(each, data[["z"]], missing="drop").fit(disp=0)
    assert fit.nobs == data.gap.count()
    assert [line.split()[:3] for line in str(fit.summary2()).split("\n") if "Coef." in line] == [
        ["y", "=", "lo"],
        ["y", "=", "mid"],
    ]
    with pytest.raises(LinmodError, match="one 1 in each row"):
        sm.MNLogit(each / 2, data[["z"]])


@pytest.mark.parametrize("gaps", [False, True])
def test_negative_binomial_covariance_is_the_inverse_information(gaps):
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    y = random.negative_binomial(3, 3 / (3 + np.exp(1 + x / 2)))
    x[:500] = np.nan if gaps else x[:500]
    fit = sm.NegativeBinomial(y, sm.add_constant(x + 50), missing="drop").fit(disp=0)
    covariance = np.linalg.inv(-fit.model.hessian(fit.params))
    close(covariance @ fit.model.score(fit.params) / fit.bse, 0, atol=1e-5)
    close(fit.cov_params(), covariance, rtol=1e-5, atol=1e-10)


def test_small_things_that_scripts_read(same, data):
    def script(lib):
        fit, exog = lib.smf.ols("y ~ x + z", data).fit(), lib.sm.add_constant(data[["x"]])
        fit.summary()
        ridge = lib.sm.OLS(data.y, exog).fit_regularized(alpha=0.1, L1_wt=0)
        fits = [fit, lib.smf.quantreg("y ~ x", data).fit()]
        side_by_side = lib.summary2.summary_col(fits).tables[0].loc["R-squared"]
        return (
            fit.diagn,
            fit.predict(data[["x", "z"]].iloc[3]),
            ridge.params,
            ridge.fittedvalues,
            side_by_side,
        )

    same(script)
    with pytest.raises(LinmodError, match="CountModel by itself"):
        sm.Poisson.__base__.from_formula("c ~ x", data)


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_ordered_classes(same, data, link):
    def script(lib):
        ordered = lib.ordinal.OrderedModel
        fit = ordered.from_formula("grade ~ x + h", data, distr=link).fit(method="newton", disp=0)
        plain = ordered(data.firm.to_numpy() // 3, data[["x", "z"]].to_numpy(), data.w.to_numpy(), link)
        plain = plain.fit(method="newton", disp=0)
        return (
            [numbers(fit, {"exog": data[:3]}), plain.params, plain.bse, plain.predict(which="cumprob")],
            [
                fit.resid_prob,
                fit.model.transform_threshold_params(np.asarray(fit.params)),
                fit.pred_table().to_numpy(),
            ],
        )

    same(script, 1e-4)  # statsmodels' derivatives are differences


@pytest.mark.parametrize("make", [smf.mnlogit, OrderedModel.from_formula])
def test_separated_classes_have_no_errors(data, make):
    with pytest.warns(linmod.SeparationWarning):
        fit = make("k ~ I(k * 1.0)", data).fit(disp=0)
    test = fit.t_test(np.eye(fit.params.size))
    assert all(np.isnan(np.asarray(one)).all() for one in (fit.bse, fit.cov_params(), test.pvalue))


def test_zero_inflation(same, data):
    counts = data.assign(c=data.c * (data.z + data.w < 5))

    def script(lib):
        zero, options = (
            lib.sm.add_constant(counts[["z"]], prepend=False),
            {"disp": 0, "gtol": 1e-9, "maxiter": 500},
        )
        fit = lib.sm.ZeroInflatedPoisson.from_formula("c ~ x + h", counts).fit(**options)
        full = lib.sm.ZeroInflatedPoisson(counts.c, lib.sm.add_constant(counts.x), zero, exposure=counts.w)
        full = full.fit(**options)
        kinds = ("mean", "var", "prob-zero", "prob-main", "mean-nonzero")
        return (
            [fit.params, fit.llf, fit.llnull, fit.aic, fit.df_resid, fit.predict(counts[:3]), fit.resid],
            [full.params, full.resid_pearson, full.model.score(np.asarray(full.params) * 0.9)],
            [fit.predict(which="prob"), *(full.predict(which=which) for which in kinds)],
        )

    same(script, 1e-5)


def test_zero_inflations_errors_are_from_its_whole_hessian(data):
    counts = data.assign(c=data.c * (data.z + data.w < 5))
    fit = sm.ZeroInflatedPoisson(counts.c, sm.add_constant(counts.x), sm.add_constant(counts.z)).fit(disp=0)
    close(fit.bse.iloc[[2, 3, 0, 1]], linmod.zero_inflated("c ~ x", counts, "poisson", zero="~ z").se)
    model, params = fit.model, fit.params.to_numpy()
    steps = [(model.score(params + h) - model.score(params - h)) / 2e-6 for h in np.eye(4) * 1e-6]
    close(-np.linalg.inv(steps), fit.cov_params(), 1e-5)


def test_zero_inflations_probabilities_keep_the_exposure(data):
    model = sm.ZeroInflatedPoisson(data.c * data.b, sm.add_constant(data.x), exposure=data.w)
    fit, counts = model.fit(disp=0), np.arange(99)
    with pytest.warns(linmod.LinmodWarning, match="include the exposure"):
        close(fit.predict(which="prob", y_values=counts) @ counts, fit.predict())


def test_several_responses(same, data):
    def script(lib):
        named = lib.sm.MANOVA.from_formula("y + np.log(pos) + gap ~ x + g", data).mv_test()
        plain = lib.sm.MANOVA(data[["y", "pos", "w"]], lib.sm.add_constant(data[["x", "z"]], prepend=False))
        own = plain.mv_test(
            [("both", np.eye(3)[:2], np.array([[1.0, 0], [-1, 1], [0, -1]]), np.ones((2, 2)))]
        )
        tables = [one.summary_frame.astype(float) for one in (named, plain.mv_test(), own)]
        return tables, [own.results["both"][name] for name in "EH"]

    same(script)


FITS = {
    "mnlogit": lambda d: smf.mnlogit("k ~ x", d).fit(disp=0),
    "ordered": lambda d: OrderedModel.from_formula("grade ~ x", d).fit(disp=0),
    "inflated": lambda d: sm.ZeroInflatedPoisson.from_formula("I(c * b) ~ x", d).fit(disp=0),
    "rlm": lambda d: smf.rlm("y ~ x", d).fit(),
    "quantreg": lambda d: smf.quantreg("y ~ x", d).fit(0.3),
    "mixedlm": lambda d: smf.mixedlm("y ~ x", d, "~x", groups="firm").fit(),
    "gls": lambda d: smf.gls("y ~ x", d, sigma=np.eye(len(d)) + 0.1).fit(),
}


@pytest.mark.parametrize("kind", FITS)
def test_each_kind_is_saved_without_its_rows(grouped, kind):
    fit = FITS[kind](grouped)
    before = np.ravel(fit.bse), fit.predict(grouped[:3])
    fit.save(file := io.BytesIO(), remove_data=True)
    assert grouped.x.to_numpy()[:1].tobytes() not in file.getvalue() and b"r149" not in file.getvalue()
    again = sm.load(io.BytesIO(file.getvalue()))
    close(np.ravel(again.bse), before[0])
    close(again.predict(grouped[:3]), before[1])
    assert "x" in str(again.summary())
