"""What scripts and other packages call besides a fit's own numbers, beside statsmodels' answers."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod import LinmodError, LinmodWarning

close = np.testing.assert_allclose
MODELS = {
    "ols": lambda lib, d: lib.sm.OLS(d.y, lib.sm.add_constant(d[["x", "z"]], prepend=False)),
    "gamma": lambda lib, d: lib.smf.glm(
        "pos ~ x + z", d, family=lib.sm.families.Gamma(lib.sm.families.links.Log()), var_weights=d.w
    ),
    "trials": lambda lib, d: lib.smf.glm("c + f ~ x + z", d, family=lib.sm.families.Binomial()),
    "probit": lambda lib, d: lib.smf.probit("b ~ x + z", d, offset=d.w / 9),
    "poisson": lambda lib, d: lib.smf.poisson("c ~ x + z", d, exposure=d.w),
    "geometric": lambda lib, d: lib.smf.negativebinomial("c ~ x + z", d, loglike_method="geometric"),
    "nb2": lambda lib, d: lib.smf.negativebinomial("I(c * f) ~ x + z", d, offset=d.w),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_at_any_parameters(same, data, kind):
    def script(lib):
        model = MODELS[kind](lib, data)
        model.fit(disp=0)  # until then, statsmodels reads alpha as its logarithm
        params = np.array([0.3, 0.2, -0.1, 0.6])[: 3 + (kind == "nb2")]
        found = [model.predict(params), model.predict(params, model.exog[:3]), model.loglike(params)]
        found += [model.score(params)]
        return found + ([] if kind == "ols" else [model.hessian(params), model.score_obs(params)])

    same(script)


def test_the_derivatives_of_least_squares(data):
    model = smf.wls("y ~ x", data, weights=data.w)
    params, steps = np.array([0.3, 0.2]), np.eye(2) * 1e-6
    close(
        model.score(params),
        [(model.loglike(params + h) - model.loglike(params - h)) / 2e-6 for h in steps],
        1e-6,
    )
    close(
        model.hessian(params),
        [(model.score(params + h) - model.score(params - h)) / 2e-6 for h in steps],
        1e-6,
    )


def test_a_covariance_of_the_callers(same, data):
    def script(lib):
        results = lib.smf.ols("y ~ x + g", data).fit()
        own, rows = results.cov_HC3, np.eye(4)[1:]
        return (
            results.t_test(rows, own).summary_frame(),
            results.f_test(rows, own).pvalue,
            results.wald_test("x = 1", cov_p=own, use_f=False).statistic,
            results._results.cov_params(rows, None, None, own, rows[:2]),
            results._results.cov_params(column=[1, 3], scale=2),
            results.wald_test_terms(False, [("both", "x, Intercept")], ["g"]).table.astype(float),
        )

    same(script)


@pytest.mark.parametrize("model", ["wls", "probit"])
def test_panel_and_jackknife_covariances(same, data, model):
    panel = data.assign(unit=np.repeat(np.arange(15), 10), time=np.tile(np.arange(10), 15))
    unit, time = panel.unit.to_numpy(), panel.time.to_numpy()
    asked = [
        ("hac-panel", {"groups": unit, "maxlags": 3}),
        ("hac-panel", {"time": time, "maxlags": 2, "use_correction": "cluster", "df_correction": False}),
        ("hac-groupsum", {"time": time, "maxlags": 2}),
        ("hac-groupsum", {"time": time, "maxlags": 1, "use_correction": "hac"}),
    ]
    if model == "wls":
        asked += [
            ("cluster-jk", {"groups": data.firm}),
            ("cluster-crv3", {"groups": data.firm, "use_correction": False}),
        ]

    def script(lib):
        made = (
            lib.smf.wls("y ~ x", panel, weights=panel.w) if model == "wls" else lib.smf.probit("b ~ x", panel)
        )
        fits = [
            made.fit(cov_type=name, cov_kwds=dict(options), use_t=True, disp=0) for name, options in asked
        ]
        return [(fit.cov_params(), fit.conf_int()) for fit in fits]

    same(script, 1e-7)


def test_a_panel_may_be_in_the_order_of_time(data):
    panel = data.assign(unit=np.repeat(np.arange(15), 10), time=np.tile(np.arange(10), 15))

    def fit(rows, name, key, column):
        return smf.ols("y ~ x", rows).fit(
            cov_type=name, cov_kwds={key: rows[column], "maxlags": 2}, use_t=True
        )

    other = panel.sort_values(["time", "unit"])
    with pytest.warns(LinmodWarning, match="taken together"):
        close(*(fit(rows, "hac-panel", "groups", "unit").pvalues for rows in (panel, other)))
    close(*(fit(rows, "hac-groupsum", "time", "time").pvalues for rows in (panel, other)))


def test_degrees_of_freedom_that_a_script_sets(same, data):
    def script(lib):
        model = lib.smf.ols("y ~ x", data)
        model.df_resid -= 11
        model.df_model += 11
        fits = model.fit(), model.fit(cov_type="HC1")
        return [
            (fit.bse, fit.pvalues, fit.rsquared_adj, fit.aic, fit.info_criteria("aicc")) for fit in fits
        ], fits[0].fvalue

    same(script)


@pytest.mark.parametrize("kind", MODELS)
def test_results_without_their_data(data, kind):
    from types import SimpleNamespace

    results = MODELS[kind](SimpleNamespace(sm=sm, smf=smf), data).fit(disp=0)
    new = results.model.exog[:3]
    extra = {"probit": {"offset": 0}, "poisson": {"exposure": 1}, "nb2": {"offset": 0}}.get(kind, {})
    before = results.summary().tables[1].data, results.llf, results.predict(new, False, **extra)
    assert len(results.fittedvalues) == 150
    results.save(file := io.BytesIO(), remove_data=True)
    assert not any(
        data[name].to_numpy(float)[:2].tobytes() in file.getvalue() for name in ("x", "y", "pos", "w", "c")
    )
    assert b"r149" not in file.getvalue()
    again = sm.load(io.BytesIO(file.getvalue()))
    assert (again.summary().tables[1].data, again.llf, again.model.endog) == (*before[:2], None)
    close(again.predict(new, False, **extra), before[2])
    with pytest.raises(LinmodError, match="remove_data"):
        pickle.loads(file.getvalue()).predict()


def test_tests_of_a_specification(same, data):
    def script(lib):
        results, tests = lib.smf.ols("y ~ x + z + g", data).fit(), lib.diagnostic
        resets = [
            tests.linear_reset(results),
            tests.linear_reset(results, [2, 4], use_f=True, cov_type="HC1"),
            tests.linear_reset(results, 2, "exog"),
        ]
        pairs = [results.t_test_pairwise("g", ["hs", "bonferroni"]).result_frame]
        pairs += [
            lib.smf.logit("b ~ C(k, Sum) + x", data).fit(disp=0).t_test_pairwise("C(k, Sum)").result_frame
        ]
        serial = tests.acorr_breusch_godfrey(results), tests.acorr_breusch_godfrey(results, 2)
        return [(one.statistic, one.pvalue) for one in resets], serial, pairs

    same(script, 1e-7)


def test_columns_of_a_frame_in_a_formula(same, data):
    def script(lib):
        df = data  # noqa: F841
        return lib.smf.ols("""df['y'] ~ np.log(df["a b"]) + C(df['g']) * x""", data).fit().summary()

    same(script)


def test_arguments_by_position(same, data):
    def script(lib):
        x = lib.sm.add_constant(data.x)
        counts = lib.sm.Poisson(data.c, x, None, data.w, "none", False).fit(
            None, "bfgs", 500, 1, 0, None, gtol=1e-10
        )
        binary = lib.sm.Logit(data.b, x, None, True).fit(None, "newton", 35, 1, 0)
        chances = counts.predict(x[:3], True, 2, None, "prob", np.arange(3))
        return chances, binary.predict(x, True, "linear"), counts.get_distribution(x[:2], exposure=2).var()

    same(script, 1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"frac": 0.1, "it": 0}, {"delta": 0.3}, {"return_sorted": False}, {"xvals": [2.0, 0.1, 9.0]}],
    ids=str,
)
def test_lowess(same, data, options):
    same(
        lambda lib: [lib.sm.nonparametric.lowess(data.y, x, **options) for x in (data.gap, data.z.round(1))],
        1e-8,
    )


def test_lowess_is_free_of_origin_and_units(data):
    curve = sm.nonparametric.lowess(data.y, data.x)[:, 1]
    close(sm.nonparametric.lowess(data.y * 1e-9, (data.x + 1e6) * 1e-9)[:, 1], curve * 1e-9, 1e-8)


def test_plots_show_the_same_points(same, data):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    from scipy import stats

    def script(lib):
        results, plots = lib.smf.ols("y ~ x + z", data[:30]).fit(), lib.sm.graphics
        lines = [
            lib.sm.qqplot(results.resid, line=line, fit=line == "s", dist=dist)
            for line, dist in (("s", stats.norm), ("q", stats.logistic), ("r", stats.norm))
        ]
        found = [line.get_xydata() for figure in lines for line in figure.axes[0].lines]
        figures = [
            plots.plot_regress_exog(results, "x"),
            plots.plot_partregress("y", "x", ["z", "g"], data[:30], obs_labels=False),
            plots.plot_partregress_grid(results),
            plots.plot_ccpr_grid(results),
            plots.plot_leverage_resid2(results),
        ]
        found += [
            (ax.get_xlabel(), np.sort(ax.lines[0].get_xydata(), axis=0))
            for figure in figures
            for ax in figure.axes
        ]
        bubbles = plots.influence_plot(results).axes[0]
        found += [np.asarray(bubbles.collections[0].get_offsets()), bubbles.collections[0].get_sizes()]
        found += [[text.get_text() for text in bubbles.texts]]
        pyplot.close("all")
        return found

    same(script)


def test_the_data_sets_are_statsmodels_own():
    assert sm.datasets is pytest.importorskip("statsmodels.datasets")
    from linmod.statsmodels.datasets import longley

    assert isinstance(longley.load().data, pd.DataFrame)


@pytest.mark.parametrize("shape", ["none", "vector", "matrix"])
def test_generalised_least_squares(same, data, shape):
    lags = np.abs(np.subtract.outer(np.arange(150), np.arange(150)))
    sigma = {"none": None, "vector": data.w.to_numpy(), "matrix": 0.6**lags * np.outer(data.w, data.w)}[shape]

    def script(lib):
        model = lib.sm.GLS(data.y, lib.sm.add_constant(data[["x", "z"]], prepend=False), sigma)
        results, named = model.fit(), lib.smf.gls("y ~ x + g", data, sigma=sigma).fit()
        return (
            [results.summary(), results.resid, results.wresid, results.fittedvalues, results.centered_tss],
            [model.wexog, model.loglike([0.1, 0.2, 3]), model.fit(cov_type="HC1").bse, model.sigma],
            [named.summary(), named.get_prediction(data[:3]).conf_int()],
        )

    same(script, 1e-8)


@pytest.mark.filterwarnings("ignore:as in statsmodels, these are z")
def test_negative_binomial(same, data):
    def script(lib):
        model = lib.smf.negativebinomial("I(c * f) ~ x + g", data, exposure=data.w)
        start = model.fit(disp=0).params
        results = model.fit(start, "newton", disp=0)
        clustered = model.fit(start, "newton", disp=0, cov_type="cluster", cov_kwds={"groups": data.firm})
        return (
            [
                results.summary().tables[1],
                results.cov_params(),
                results.aic,
                results.bic,
                results.lnalpha_std_err,
            ],
            [results.resid, results.resid_pearson, results.predict(data[:3], exposure=2), clustered.bse],
            [results.get_prediction(data[:3], exposure=np.ones(3)).se, results.t_test("alpha = 1").pvalue],
        )

    same(script, 1e-6)
    same(lambda lib: lib.smf.negativebinomial("I(c * f) ~ x", data).fit(disp=0, gtol=1e-9).summary())


def test_a_dropped_row_leaves_the_covariance_of_the_others(data):
    sigma, kept = 0.6 ** np.abs(np.subtract.outer(np.arange(150), np.arange(150))), data.gap.notna()
    with pytest.warns(LinmodWarning, match="leave sigma"):
        results = smf.gls("y ~ gap", data, sigma=sigma).fit()
    close(results.bse, smf.gls("y ~ gap", data[kept], sigma=sigma[np.ix_(kept, kept)]).fit().bse)
