"""The same scripts give the same results under statsmodels' imports and ours."""

import numpy as np
import pandas as pd
import pytest

COMMON = """params bse tvalues pvalues llf aic bic df_model df_resid nobs scale fittedvalues use_t cov_type
    k_constant model.exog model.endog model.exog_names model.endog_names model.df_model model.df_resid
    model.k_constant model.data.xnames model.data.ynames model.data.param_names model.data.const_idx"""
LINEAR = """rsquared rsquared_adj fvalue f_pvalue ssr ess centered_tss uncentered_tss mse_model mse_resid
    mse_total resid wresid resid_pearson HC0_se HC1_se HC2_se HC3_se cov_HC0 cov_HC1 cov_HC2 cov_HC3
    condition_number eigenvals normalized_cov_params model.wexog model.wendog model.nobs model.rank"""
GENERALISED = """deviance null_deviance pearson_chi2 llnull bic_llf bic_deviance mu null converged method
    resid_response resid_pearson resid_deviance model.freq_weights model.var_weights model.nobs model.wnobs
    model.offset model.exposure"""
ANSCOMBE = "resid_working resid_anscombe resid_anscombe_scaled resid_anscombe_unscaled"
DISCRETE = "prsquared llnull llr llr_pvalue converged method resid_response resid_pearson"
OLS_INFLUENCE = """hat_matrix_diag resid_studentized resid_studentized_internal resid_studentized_external
    cooks_distance dffits dffits_internal dfbeta dfbetas cov_ratio resid_press ess_press influence
    hat_diag_factor resid_std resid_var sigma2_not_obsi params_not_obsi nobs k_vars resid scale"""
MLE_INFLUENCE = """hat_matrix_diag resid_studentized cooks_distance dfbetas d_params params_one d_fittedvalues
    d_fittedvalues_scaled resid"""
TIGHT = {"tol": 1e-13, "tol_criterion": "params", "maxiter": 300}
FEW_CLUSTERS = pytest.mark.filterwarnings(
    "ignore:.*(these are z tests|the clusters' 11 degrees|the clusters' 8 degrees)"
)
UNIT_WEIGHTS = pytest.mark.filterwarnings("ignore:.*take each to have weight 1")


def members(thing, *lists):
    found = {}
    for name in " ".join(lists).split():
        found[name] = thing
        for part in name.split("."):
            found[name] = getattr(found[name], part)
    return found


def inference(results, *lists):
    width = len(results.params)
    last, two = np.eye(width)[-1], np.eye(width)[-2:]
    separate, joint, wald = (
        results.t_test((two, [0.1, 0.2][-width:])),
        results.f_test(two, None),
        results.wald_test(two),
    )
    return members(results, COMMON, *lists) | {
        "conf_int": [results.conf_int(), results.conf_int(alpha=0.2)],
        "cov_params": results.cov_params(),
        "t_test": members(results.t_test(last), "effect sd tvalue statistic pvalue distribution"),
        "t_tests": [separate.summary_frame(), separate.conf_int(0.1), separate.summary(), separate.pvalue],
        "f_test": members(joint, "fvalue statistic pvalue df_num df_denom"),
        "wald_test": members(wald, "statistic pvalue df_denom distribution"),
        "predict": results.predict(),
        "summary": [results.summary(), results.summary2(), results.summary2().tables[1]],
    }


def predictions(results, new, **options):
    found = results.get_prediction(new, **options)
    return [
        results.predict(new, **options),
        found.summary_frame(),
        found.summary_frame(alpha=0.3),
        found.conf_int(alpha=0.1),
        members(found, "predicted se var_pred"),
    ]


def converged(lib, model, **options):
    """statsmodels' IRLS stops early by default, so it is asked to go on."""
    return model.fit(**options, **({} if "linmod" in lib.sm.__name__ else TIGHT))


@pytest.mark.parametrize(
    "formula",
    ["y ~ x", "y ~ x + g * h + big", "np.log(pos) ~ gap + C(k) + z", "y ~ 0 + x + z", "y ~ 0 + g + x"],
)
def test_least_squares_from_a_formula(same, varied, formula):
    def script(lib):
        results = lib.smf.ols(formula, data=varied).fit()
        influence, new = results.get_influence(), varied.dropna().iloc[::7]
        return inference(results, LINEAR) | {
            "new": predictions(results, new),
            "own": members(results.get_prediction(), "predicted_mean se_mean se_obs var_pred_mean var_resid"),
            "observations": results.get_prediction(new).conf_int(obs=True),
            "influence": [members(influence, OLS_INFLUENCE), influence.summary_frame()],
            "outliers": [results.outlier_test(), results.outlier_test("fdr_bh", order=True, cutoff=0.99)],
            "terms": [
                results.wald_test_terms().table,
                results.wald_test_terms(True).summary_frame().to_numpy(),
            ]
            if "g" in formula.split()
            else None,
            "data": members(results.model.data, "orig_exog orig_endog missing_row_idx"),
            "rows": list(results.model.data.row_labels),
            "options": results.summary(
                "Y", [f"b{j}" for j in range(len(results.params))], "Title", 0.1, True
            ),
        }

    same(script, 1e-8)


@UNIT_WEIGHTS
def test_weighted_least_squares(same, varied):
    def script(lib):
        weights = varied.w.where(varied.z > 1.2)
        results = lib.smf.wls("y ~ gap + g", varied, weights=weights).fit()
        new = varied.dropna().iloc[:9]
        return inference(results, LINEAR, "model.weights") | {
            "new": [predictions(results, new), results.get_prediction(new, weights=new.w).summary_frame()],
            "own": results.get_prediction().summary_frame(),
            "arrays": inference(
                lib.sm.WLS(varied.y.values, varied[["x", "z"]].values, varied.w.values).fit(), LINEAR
            ),
        }

    same(script)


def designs(lib, data):
    columns = data[["x", "z"]]
    yield lib.sm.add_constant(columns)
    yield lib.sm.add_constant(columns, prepend=False)
    yield lib.sm.add_constant(columns.to_numpy())
    yield lib.sm.add_constant(data.x.to_numpy(), prepend=False)
    yield np.column_stack([data.x, np.full(len(data), 2.5), data.z])
    yield lib.sm.add_constant(columns.set_axis([0, 1], axis=1)).rename(columns=str)
    yield pd.get_dummies(data.g, dtype=float).assign(x=data.x)
    yield data.z
    yield data.z.to_numpy()


@pytest.mark.parametrize(("labelled", "cov_type"), [(True, "nonrobust"), (False, "HC2")])
def test_arrays_give_arrays_and_pandas_gives_pandas(same, data, labelled, cov_type):
    def script(lib):
        for exog in designs(lib, data):
            results = lib.sm.OLS(data.y if labelled else data.y.to_numpy(), exog).fit(cov_type=cov_type)
            yield inference(results, LINEAR), predictions(results, exog[:5]), results.get_influence().dfbetas

    same(lambda lib: list(script(lib)))


def test_logit_takes_a_constant_anywhere(same, data):
    def script(lib):
        for exog in designs(lib, data):
            results = lib.sm.Logit(data.b, exog).fit(
                disp=0, start_params=np.zeros(np.size(exog) // len(exog))
            )
            yield (
                inference(results, DISCRETE),
                predictions(results, exog[:5]),
                results.get_margeff().summary_frame(),
            )

    same(lambda lib: list(script(lib)), 1e-7)


def test_other_ways_to_give_data(same, data):
    def script(lib):
        sm, smf, exog = lib.sm, lib.smf, lib.sm.add_constant(data[["gap", "z"]], prepend=False)
        models = [
            sm.OLS(data.y, exog, missing="drop"),
            sm.OLS(data.gap.values, sm.add_constant(data.z.values), "drop"),
            sm.WLS(data.y, exog, weights=data.w.where(data.k > 1), missing="drop"),
            sm.WLS(data.y, exog.fillna(0), weights=2.0),
            sm.OLS(data[["y"]], exog.fillna(0)),
            sm.OLS(data.y.tolist(), exog.fillna(0).values.tolist()),
            sm.OLS(data.y, data[["x", "z"]], hasconst=True),
            sm.OLS(data.y, exog.fillna(0), hasconst=False),
            sm.OLS.from_formula("y ~ x + g", data, subset=data.z > 2),
            sm.formula.ols(formula="y ~ x", data=data, subset=data.index[:40]),
            smf.ols("y ~ x + g", {name: data[name].to_numpy() for name in "xyg"}),
        ]
        fits = [model.fit(method="qr") for model in models]
        return [members(fit, "params bse resid rsquared rsquared_adj fvalue df_model nobs") for fit in fits]

    same(script)


def test_add_constant(same, data):
    def script(lib):
        add = lib.sm.add_constant
        inputs = [
            data.x,
            data.x.rename(None),
            data[["x", "g"]],
            [1, 2, 4],
            np.zeros((3, 2)),
            data[["x"]][:1],
            np.ones(4),
        ]
        return [[add(value), add(value, False), add(value, has_constant="add")] for value in inputs]

    same(script)


def test_a_singular_design_gives_the_shortest_solution(same, data):
    def script(lib):
        exog = pd.get_dummies(data.g, dtype=float).assign(x=data.x, const=1.0)
        fits = [lib.sm.OLS(data.y, exog).fit(), lib.smf.ols("y ~ x + I(2 * x) + z", data).fit(cov_type="HC3")]
        names = "params bse pvalues df_model df_resid rsquared fvalue aic fittedvalues"
        return [members(fit, names) for fit in fits], predictions(fits[0], exog[:4])

    with pytest.warns(UserWarning, match="singular: (top|I.2 . x.) depends on"):
        same(script)


def covariances(data):
    yield from ({"cov_type": name} for name in ("HC0", "HC1", "HC2", "hc3"))
    yield {"cov_type": "HC0", "use_t": True}
    yield {"use_t": False}
    yield {"use_t": True}
    yield {"cov_type": "cluster", "cov_kwds": {"groups": data.firm}}
    yield {"cov_type": "cluster", "cov_kwds": {"groups": data.firm.to_numpy()}, "use_t": True}
    yield {
        "cov_type": "cluster",
        "cov_kwds": {"groups": data.firm, "use_correction": False, "df_correction": False},
    }
    yield {"cov_type": "cluster", "cov_kwds": {"groups": data[["firm", "year"]].to_numpy()}, "use_t": True}
    yield {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}
    yield {"cov_type": "HAC", "cov_kwds": {"maxlags": 1, "use_correction": True, "kernel": "uniform"}}


@FEW_CLUSTERS
@UNIT_WEIGHTS
@pytest.mark.parametrize("model", ["ols", "wls"])
def test_robust_least_squares(same, data, model):
    def script(lib):
        made = getattr(lib.smf, model)("y ~ gap + z", data, **({"weights": data.w} if model == "wls" else {}))
        for options in [*covariances(data.dropna()), {"cov_type": "fixed scale", "cov_kwds": {"scale": 2.0}}]:
            results = made.fit(**options)
            yield inference(results, "fvalue f_pvalue"), results.get_prediction(data.dropna()[:4]).se
            if not (results.use_t and results.cov_type == "cluster"):
                yield predictions(results, data.dropna()[:4])
        later = made.fit().get_robustcov_results("cluster", groups=data.dropna().firm)
        yield members(later, "params bse pvalues fvalue f_pvalue df_resid_inference"), later.conf_int()

    same(lambda lib: list(script(lib)))


def test_autocorrelation_is_followed_across_blocks_of_rows(same):
    x, noise = np.random.default_rng(3).normal(size=(2, 40_000))
    y = x + np.convolve(noise, np.ones(5), "same")
    same(lambda lib: lib.sm.OLS(y, lib.sm.add_constant(x)).fit(cov_type="HAC", cov_kwds={"maxlags": 7}).bse)


@FEW_CLUSTERS
@pytest.mark.filterwarnings("ignore:some variances are negative")
@pytest.mark.parametrize("model", ["logit", "probit", "poisson", "glm"])
def test_robust_maximum_likelihood(same, data, model):
    def script(lib):
        family = {"family": lib.sm.families.Gamma(lib.sm.families.links.Log())} if model == "glm" else {}
        response = {"poisson": "c", "glm": "pos"}.get(model, "b")
        made = getattr(lib.smf, model)(f"{response} ~ x + z", data, **family)
        for options in covariances(data):
            if options.get("cov_type", "").upper() not in ("HC1", "HC2", "HC3"):
                results = converged(lib, made, **options) if family else made.fit(disp=False, **options)
                yield inference(results), results.get_prediction(data[:4]).se

    same(lambda lib: list(script(lib)), 1e-7)


FAMILIES = [
    ("y", "Gaussian", None, {}),
    ("pos", "Gaussian", "Log", {}),
    ("pos", "Gaussian", "InversePower", {}),
    *(("b", "Binomial", link, {}) for link in (None, "Probit", "CLogLog", "Cauchy")),
    ("I(b / 2 + z / 11)", "Binomial", None, {}),
    *(("c", "Poisson", link, {}) for link in (None, "Sqrt")),
    *(("pos", "Gamma", link, {}) for link in (None, "Log", "Identity")),
    *(("pos", "InverseGaussian", link, {}) for link in (None, "Log")),
    ("c", "NegativeBinomial", None, {"alpha": 0.4}),
    ("I(pos * b)", "Tweedie", None, {"var_power": 1.4}),
    ("pos", "Tweedie", None, {"var_power": 2.5}),
    ("pos", "Tweedie", "Power", {"var_power": 1.5, "eql": True}),
]


@pytest.mark.parametrize(("response", "family", "link", "options"), FAMILIES)
@pytest.mark.parametrize("weights", ["", "freq_weights var_weights"])
def test_each_family_and_link(same, data, response, family, link, options, weights):
    def script(lib):
        families = lib.sm.families
        made = getattr(families, family)(link and getattr(families.links, link)(), **options)
        given = {name: data.f if name == "freq_weights" else data.w for name in weights.split()}
        model = lib.smf.glm(f"{response} ~ x + g", data, family=made, **given)
        results = converged(lib, model)
        found = results.get_prediction(data[:6])
        return inference(results, GENERALISED, ANSCOMBE) | {
            "pseudo": [results.pseudo_rsquared(), results.pseudo_rsquared("mcf")],
            "new": [
                results.predict(data[:6]),
                found.se_mean,
                np.sort(found.conf_int()),
                list(found.summary_frame()),
            ],
            "linear": predictions(results, data[:6], which="linear"),
            "robust": converged(lib, model, cov_type="HC0").bse,
            "link": [
                f(np.array([0.2, 0.7]))
                for f in (made.link, made.link.inverse, made.link.deriv, made.variance)
            ],
        }

    same(script, 2e-7)


@pytest.mark.parametrize("options", [{"scale": "X2"}, {"scale": "dev"}, {"scale": 2.0}, {"method": "newton"}])
def test_scale_and_method_of_a_glm(same, data, options):
    def script(lib):
        families = lib.sm.families
        for response, family in (
            ("c", families.Poisson()),
            ("b", families.Binomial(families.links.Probit())),
        ):
            model = lib.sm.GLM(data[response], lib.sm.add_constant(data.x), family)
            results = model.fit(**options, tol=1e-14)
            yield members(results, "params bse pvalues scale llf aic")

    same(lambda lib: list(script(lib)), 1e-7)


def test_successes_and_failures(same, varied):
    def script(lib):
        family, exog = lib.sm.families.Binomial, lib.sm.add_constant(varied[["x"]])
        models = [
            lib.smf.glm("c + k ~ x + h", varied, family=family()),
            lib.smf.glm("c + I(k + 1) ~ x", varied, family=family(), freq_weights=varied.f),
            lib.sm.GLM(varied[["c", "k"]], exog, family()),
            lib.sm.GLM(varied[["c", "k"]].to_numpy(), exog.to_numpy(), family()),
        ]
        return [inference(converged(lib, model), GENERALISED) for model in models]

    same(script, 1e-7)


@pytest.mark.parametrize("formula", ["c ~ x + g", "c ~ 0 + x + z"])
def test_offset_and_exposure(same, varied, formula):
    def script(lib):
        given, new = {"exposure": varied.w, "offset": varied.z / 9}, varied[:5]
        glm = converged(lib, lib.smf.glm(formula, varied, family=lib.sm.families.Poisson(), **given))
        poisson = lib.smf.poisson(formula, varied, **given).fit(disp=0)
        later = {"exposure": new.w.to_numpy(), "offset": new.x.to_numpy()}
        return [
            inference(glm, GENERALISED),
            members(poisson, "params bse llf llnull fittedvalues resid"),
            [predictions(results, new, **later) for results in (glm, poisson)],
            glm.predict(new, exposure=1, offset=0),
            glm.predict(offset=varied.x.to_numpy()),
        ]

    same(script, 1e-6)


@pytest.mark.parametrize(("model", "response"), [("logit", "b"), ("probit", "b"), ("poisson", "c")])
def test_discrete_models(same, varied, model, response):
    def script(lib):
        results = getattr(lib.smf, model)(f"{response} ~ x + h + gap", varied).fit(disp=0)
        own = "resid" if model == "poisson" else "resid_dev resid_generalized"
        effects = [results.get_margeff(at=at) for at in ("overall", "mean", "median", "zero")]
        effects += [results.get_margeff(at, atexog={1: 2.0}) for at in ("overall", "mean")]
        effects += [results.get_margeff(method=method) for method in ("eyex", "dyex", "eydx")]
        effects += [
            results.get_margeff(at, method, dummy=True)
            for at in ("overall", "mean")
            for method in ("dydx", "eydx")
        ]
        influence, new = results.get_influence(), varied.dropna()[:6]
        return inference(results, DISCRETE, own) | {
            "new": [predictions(results, new), predictions(results, new, which="linear")],
            "effects": [
                (e.summary_frame(), e.summary(), members(e, "margeff margeff_se margeff_cov"))
                for e in effects
            ],
            "table": model == "poisson" or [results.pred_table(), results.pred_table(0.3)],
            "retvals": [results.mle_retvals[name] for name in ("converged", "fopt", "warnflag")],
            "influence": [members(influence, MLE_INFLUENCE), influence.summary_frame()],
            "terms": results.wald_test_terms().table,
        }

    same(script, 1e-6)


@pytest.mark.parametrize("observed", [True, False])
def test_influence_and_effects_in_a_glm(same, data, observed):
    def script(lib):
        families, links = lib.sm.families, lib.sm.families.links
        for response, family in (
            ("c", families.Poisson()),
            ("b", families.Binomial(links.Probit())),
            ("pos", families.Gamma(links.Log())),
        ):
            results = converged(lib, lib.smf.glm(f"{response} ~ x + h", data, family=family))
            influence = results.get_influence(observed=observed)
            yield (
                members(influence, MLE_INFLUENCE),
                influence.summary_frame(),
                results.get_hat_matrix_diag(observed),
            )
            yield results.get_margeff().summary_frame()

    same(lambda lib: list(script(lib)), 1e-6)


def test_constraints_as_text(same, data):
    def script(lib):
        results = lib.smf.ols("y ~ x + C(g, Treatment('mid')) + np.log(z)", data).fit()
        texts = [
            "x",
            "x = 1, 2 * np.log(z) - x = 0.5",
            ["x = 0", "Intercept = 3"],
            "C(g, Treatment('mid'))[T.lo] = x",
            "(x = 1), (Intercept = 2)",
            {"x": 1},
        ]
        return [
            (results.t_test(text).summary(), results.f_test(text).pvalue, str(results.f_test(text))[:16])
            for text in texts
        ]

    same(script)


def test_renaming_coefficients_on_the_model(same, data):
    def script(lib):
        model = lib.smf.ols("y ~ x", data)
        model.exog_names[:] = ["a", "slope"]
        return model.fit().params, model.fit().summary()

    same(script)


@pytest.mark.parametrize(
    "formula", ["y ~ x + g + h", "y ~ C(g, Sum) * C(h, Sum) + x * z", "y ~ 0 + g + x", "y ~ g / x"]
)
def test_anova_of_each_type(same, varied, formula):
    def script(lib):
        model, anova = lib.smf.ols(formula, varied), lib.sm.stats.anova_lm
        results = model.fit()
        return [
            anova(results),
            [anova(results, typ=typ, robust=robust) for typ in (2, "III") for robust in (None, "hc3")],
            anova(model.fit(cov_type="HC1"), typ=2),
        ]

    same(script, 1e-8)


def test_anova_with_treatment_contrasts_and_between_models(same, varied):
    def script(lib):
        small, large = (lib.smf.ols(formula, varied).fit() for formula in ("y ~ x", "y ~ x + g * h"))
        tables = [lib.sm.stats.anova_lm(large, typ=typ) for typ in (1, 2)]
        return (
            tables,
            lib.sm.stats.anova_lm(small, large),
            large.compare_f_test(small),
            tuple(large.compare_lr_test(small)),
        )

    same(script, 1e-8)


def test_tukey(same, varied):
    def script(lib):
        tukey = lib.multicomp.pairwise_tukeyhsd
        found = [tukey(varied.y, varied.g), tukey(varied.x.tolist(), varied.f.to_numpy(), alpha=0.1)]
        found.append(lib.multicomp.MultiComparison(varied.pos, varied.g + varied.h).tukeyhsd())
        names = "meandiffs confint pvalues reject std_pairs q_crit groupsunique df_total variance"
        return [
            (members(t, names), t.summary(), str(t), t._results_table.data, t.summary_frame()) for t in found
        ]

    same(script, 1e-7)


def test_diagnostics(same, varied):
    def script(lib):
        results = lib.smf.ols("y ~ x + z + w + h", varied).fit()
        resid, exog, vif = results.resid, results.model.exog, lib.influence.variance_inflation_factor
        return [
            [
                vif(x, j, standardize=s)
                for x in (exog, exog[:, 1:], varied[["z", "w"]])
                for j in (0, 1)
                for s in (True, False)
            ],
            [lib.diagnostic.het_breuschpagan(resid, exog, robust) for robust in (True, False)],
            lib.diagnostic.het_white(resid, exog),
            [
                lib.stattools.durbin_watson(resid),
                lib.sm.stats.jarque_bera(resid),
                lib.sm.stats.omni_normtest(resid),
            ],
            lib.influence.OLSInfluence(results).hat_matrix_diag,
        ]

    same(script)
